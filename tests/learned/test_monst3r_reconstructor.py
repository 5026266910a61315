import weakref
from dataclasses import astuple, replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from comfyui_steerx.benchmarks.alignment import SIZE, all_ways
from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.benchmarks.traced import traced_monst3r
from comfyui_steerx.checks.measures import Errors, errors
from comfyui_steerx.demo.tracer import TracedClip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.learned import DisFlow, Monst3rReconstructor
from comfyui_steerx.reconstruction.learned.pairs import FEW_PAIRS, pair_graph
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.render import render

EVERY = range(13)


@pytest.fixture(scope="module")
def orbit(traced):
    return traced("orbit", 0, width=192, height=128)


def tampered(clip, change, *arguments, **options):
    """A reconstructor whose network's answers go through `change(answer, first frames, second frames)`, in place."""
    reconstructor = traced_monst3r(clip, *arguments, **options)
    decode = reconstructor.network().decode

    def changed(a, b, progress):
        said = decode(a, b, progress)
        change(said, a, b)
        return said

    reconstructor.network().decode = changed
    return reconstructor


@pytest.mark.parametrize("count", [2, 3, 4, 5, 9, 13, 25, 121])
@pytest.mark.parametrize("gaps", [(1,), (1, 3, 9, 27), (1, 5, 9, 13)])
def test_the_graph_neither_wraps_nor_pairs_a_frame_with_itself(count, gaps):
    pairs = pair_graph(count, gaps)
    assert {tuple(sorted(pair)) for pair in pairs} == {(i, i + gap) for gap in gaps for i in range(count - gap)}
    assert {first for first, _ in pairs} == set(range(count))
    assert len(set(pairs)) == len(pairs) <= max(2 * FEW_PAIRS, sum(max(0, count - gap) for gap in gaps) + 1)


def test_noisy_pairs_give_the_cameras_the_depth_and_the_ball(shot):
    clip = shot(ball=True)
    views = traced_monst3r(clip, 0.01).measure(clip.frames, EVERY)
    found = errors(views.cameras, views.depth, clip)
    assert found.turn < 0.8 and found.shift < 0.015 and found.focal < 0.003 and found.depth < 0.012
    assert (views.moving & clip.moving).sum() / (views.moving | clip.moving).sum() > 0.5


def test_nothing_moves_in_a_still_scene(shot):
    clip = shot()
    assert not traced_monst3r(clip, 0.01).measure(clip.frames, EVERY).moving.any()


def test_a_frozen_clip_with_noisy_flow_has_no_mask_and_its_points_hit_pixel_centres(traced):
    def noisy(pictures, pairs, progress):
        return 0.3 * torch.randn(len(pairs), *pictures.shape[2:], 2, generator=torch.Generator().manual_seed(0))

    clip = traced("static", 4, width=192, height=128)
    views = traced_monst3r(clip, flow=noisy).measure(clip.frames, EVERY)
    assert not views.moving.any()
    pixels, _ = views.cameras[12].project(views.cameras[0].unproject(views.depth[:1]).flatten(1, 2))
    assert (pixels.frac() - 0.5).abs().max() < 0.02


def test_exact_pairs_are_reproduced(orbit):
    views = traced_monst3r(orbit).measure(orbit.frames, EVERY)
    assert torch.allclose(views.cameras.intrinsics, orbit.cameras.intrinsics, atol=0.02)
    found = errors(views.cameras, views.depth, orbit)
    assert found.turn < 0.03 and found.shift < 5e-4 and found.depth < 2e-4


def test_pairs_that_disagree_on_the_focal_share_one(orbit):
    dice = torch.Generator().manual_seed(0)

    def zoom(said, a, b):
        said.points[..., 2] *= (0.03 * torch.randn(len(a), 1, 1, generator=dice)).exp()

    views = tampered(orbit, zoom, 0.003).measure(orbit.frames, EVERY)
    found = errors(views.cameras, views.depth, orbit)
    assert found.focal < 0.015 and found.turn < 0.8 and found.shift < 0.015
    assert not views.moving.any()


def test_one_bad_pair_spoils_neither_the_focal_nor_the_path(orbit):
    def spoil(said, a, b):
        said.points[:, (a == 5) & (b == 6)] *= torch.tensor([1.6, 1.6, 1])
        said.points[1, (a == 5) & (b == 6)] += 0.2

    views = tampered(orbit, spoil, 0.003).measure(orbit.frames, EVERY)
    found = errors(views.cameras, views.depth, orbit)
    assert found.focal < 0.003 and found.turn < 0.5 and found.shift < 0.01


@pytest.mark.parametrize("count", [2, 3, 12, 121])
def test_accuracy_holds_for_odd_even_short_and_long_clips(traced, count):
    clip = traced("orbit", 1, frames=count, width=96, height=64, speed=0.3 if count < 4 else 1.0)
    views = traced_monst3r(clip, 0.005, samples=256).measure(clip.frames, range(count))
    found = errors(views.cameras, views.depth, clip)
    assert found.turn < 0.8 and found.shift < 0.015 and found.depth < 0.008


def test_a_large_subject_does_not_carry_off_a_still_camera(traced):
    room = traced("static", 4, width=192, height=128)
    frames, depth, moving = room.frames.clone(), room.depth.clone(), room.moving.clone()
    skin = torch.rand(28, 36, 3, generator=torch.Generator().manual_seed(0)).repeat_interleave(4, 0)
    for index in EVERY:
        place = (index, slice(8, 120), slice(3 * index, 3 * index + 144))  # two thirds of the picture
        frames[place], depth[place], moving[place] = skin.repeat_interleave(4, 1), 0.8 * room.depth.min(), True
    clip = TracedClip(frames, room.cameras, depth, moving)
    views = traced_monst3r(clip, 0.005).measure(frames, EVERY)
    found = errors(views.cameras, views.depth, clip)
    assert found.turn < 0.3 and found.shift < 0.01
    assert (views.moving & moving).sum() / (views.moving | moving).sum() > 0.85


def test_the_fast_alignment_is_as_near_the_true_cameras_as_the_slow_twin(traced):
    clip = traced("slide", 1, frames=7, width=144, height=96)
    runs = [all_ways(clip, traced_monst3r(clip, 0.01, seed, size=SIZE)) for seed in range(3)]
    found = [[astuple(errors(views.cameras.resized(144, 96), views.depth, clip)) for views, _ in run] for run in runs]
    slow, *fast_ways = (Errors(*way) for way in torch.tensor(found).mean(0).tolist())
    assert slow.turn < 1 and slow.depth < 0.01
    for fast in fast_ways:
        assert fast.turn < slow.turn + 0.1 and fast.shift < slow.shift + 0.005 and fast.depth < 0.012


def test_the_ball_leaves_no_trail_in_the_upright_still_layer(traced):
    clip = traced("slide", 1, width=192, height=128, ball=True)
    scene = traced_monst3r(clip)(clip.frames)
    assert torch.allclose(scene.cameras.world_to_camera[:, :3, 1], -clip.cameras.world_to_camera[:, :3, 1], atol=0.02)
    shown = [3, 6, 9]
    drawn, ball = render(scene.gaussians, scene.cameras[shown]), clip.moving[shown]
    assert (drawn.depth[ball] < 1.05 * scene.depth[shown][ball]).float().mean() < 0.03
    assert drawn.alpha[ball].mean() > 0.95
    assert (drawn.colour - clip.frames[shown])[~ball].abs().median() < 0.01  # the ball's shadow moves too


@pytest.mark.parametrize("count", [1, 13])
def test_a_users_mask_of_any_size_joins_the_flows(traced, count):
    clip, wanted = traced("slide", 1, width=192, height=128, ball=True), [0, 2, 3, 4, 7]
    mask, expected = torch.zeros(count, 16, 16), torch.zeros(5, 128, 192, dtype=torch.bool)
    mask[min(3, count - 1), :4] = 1
    expected[slice(None) if count == 1 else 2, :32] = True
    plain, masked = (traced_monst3r(clip, mask=given).measure(clip.frames, wanted).moving for given in (None, mask))
    assert masked[expected].all() and plain.any()
    assert (masked != (plain | expected)).float().mean() < 0.002


def test_a_mask_over_everything_leaves_the_cameras_but_no_scene(orbit):
    reconstructor = traced_monst3r(orbit, mask=torch.ones(1, 8, 8), size=96)
    views = reconstructor.measure(orbit.frames, EVERY)
    assert views.moving.all() and errors(views.cameras, views.depth, orbit).turn < 0.2
    with pytest.raises(SteerXError, match="Every pixel"):
        reconstructor(orbit.frames)


def test_bad_settings_are_refused_before_the_network_is_asked_for(orbit):
    for options in ({"gaps": (2, 3)}, {"gaps": (1, 0)}, {"samples": 3}, {"size": 8}, {"mask": torch.ones(5, 8, 8)}):
        with pytest.raises(SteerXError):
            Monst3rReconstructor(None, **options)(orbit.frames)
    with pytest.raises(SteerXError, match="at least 2 frames"):
        Monst3rReconstructor(None)(orbit.frames[:1])


def test_no_work_is_done_twice_and_the_network_is_done_before_the_flow(traced):
    clip, log = traced("orbit", 1, frames=121, width=96, height=64, speed=1.0), []
    plain = tampered(clip, lambda _, a, b: log.extend(("pair", *ends) for ends in torch.stack([a, b], 1).tolist()))
    encode = plain.network().encode

    def encoded(images, progress):
        tokens = encode(images, progress)
        log.extend(("frame", frame) for frame in tokens.tolist())
        return tokens

    def flow(pictures, pairs, progress):
        log.extend(("flow", *pair) for pair in pairs)
        return DisFlow()(pictures, pairs, progress)

    plain.network().encode = encoded
    replace(plain, flow=flow, samples=64).measure(clip.frames, range(0, 121, 5))
    kinds = [entry[0] for entry in log]
    assert len(set(log)) == len(log)
    assert (kinds.count("frame"), kinds.count("pair"), kinds[-48:]) == (25, 62, ["flow"] * 48)


class Memory(TorchDispatchMode):
    """The bytes of the tensors made under it: now, and at most."""

    def __init__(self):
        super().__init__()
        self.sizes, self.now, self.peak = {}, 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = {id(leaf.untyped_storage()) for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)}
        result = function(*args, **(kwargs or {}))
        for leaf in tree_leaves(result):
            if (
                isinstance(leaf, torch.Tensor)
                and id(storage := leaf.untyped_storage()) not in given | self.sizes.keys()
            ):
                self.sizes[id(storage)] = storage.nbytes()
                self.now += storage.nbytes()
                weakref.finalize(storage, self.free, id(storage))
        self.peak = max(self.peak, self.now)
        return result

    def free(self, key):
        self.now -= self.sizes.pop(key)


def test_memory_grows_only_by_a_few_maps_a_frame_and_none_is_kept(traced):
    clip = traced("orbit", 1, frames=121, width=96, height=64, speed=1.0)
    reconstructor, peaks = traced_monst3r(clip, size=192, samples=64), []
    for count in (9, 121):
        with Memory() as memory:
            reconstructor.measure(clip.frames, range(count))
        peaks.append(memory.peak)
        assert memory.now == 0
    one_map = 192 * 128 * 4
    assert peaks[0] > 18 * one_map  # so the count sees the work
    assert (peaks[1] - peaks[0]) / 112 < 8 * one_map  # a frame's three pairs are 24 maps


def test_it_is_deterministic_and_can_be_cancelled(orbit):
    reconstructor, shares, state = traced_monst3r(orbit, 0.01, size=64), [], torch.get_rng_state()
    first, second = reconstructor(orbit.frames[:5], shares.append), reconstructor(orbit.frames[:5])
    assert torch.equal(first.depth, second.depth) and torch.equal(first.gaussians.means, second.gaussians.means)
    assert torch.equal(state, torch.get_rng_state())
    steps = torch.tensor([0, *shares]).diff()
    assert steps.min() > -1e-6 and shares[-1] == pytest.approx(1)

    def cancel(done):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reconstructor(orbit.frames[:5], cancel)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 0.0, 1e30, -1.0])
@pytest.mark.parametrize("part", ["a patch", "one frame", "second sides", "confidence"])
def test_broken_answers_end_well(orbit, sound_or_refused, part, value):
    def spoil(said, a, b):
        if part == "a patch":
            said.points[:, :, :6] = value
        elif part == "one frame":
            said.points[0, a == 2] = said.points[1, b == 2] = value
        else:
            (said.points[1] if part == "second sides" else said.confidence).fill_(value)

    scene = sound_or_refused(tampered(orbit, spoil, size=48, samples=256), orbit.frames[:5])
    if part == "a patch":
        assert errors(scene.cameras, scene.depth, orbit, slice(5)).turn < 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(2, 40, 70), (6, 70, 40)])
def test_a_random_network_ends_well(sound_or_refused, shape, dtype):
    network = synthetic(Monst3r, Monst3rConfig(64, 1, 64, 4, (8, 8, 8, 8), 16), dtype)
    frames = torch.rand(*shape, 3, generator=torch.Generator().manual_seed(0))
    sound_or_refused(Monst3rReconstructor(OnDevice(network), size=64), frames)


@pytest.mark.parametrize("seed", range(4))
def test_wild_points_that_pass_for_a_camera_end_well(orbit, sound_or_refused, seed):
    dice = torch.Generator().manual_seed(seed)

    def spoil(said, a, b):
        said.points[0] *= (seed * torch.randn(*said.points.shape[1:4], 1, generator=dice)).exp()
        said.points[1] = torch.randn(said.points.shape[1:], generator=dice) ** (1 + 2 * seed)

    sound_or_refused(tampered(orbit, spoil, size=48, samples=256), orbit.frames[:5])
