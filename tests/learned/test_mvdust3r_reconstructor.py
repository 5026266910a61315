from dataclasses import replace

import pytest
import roma
import torch

from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.benchmarks.traced import traced_mvdust3r
from comfyui_steerx.checks.measures import errors
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.frames import evenly
from comfyui_steerx.reconstruction.learned import MvDust3rReconstructor, between
from comfyui_steerx.reconstruction.learned.mvdust3r import view_order
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.render import render

KEYS = evenly(13, 8)


def tampered(clip, change, **options):
    """A reconstructor whose network's exact answer goes through `change(answer, images)`."""
    reconstructor = traced_mvdust3r(clip, **options)
    reconstructor.network().register_forward_hook(lambda _, inputs, said: change(said, inputs[0]))
    return reconstructor


def test_noisy_points_give_every_frame_its_camera_and_depth(shot):
    clip = shot()
    views = traced_mvdust3r(clip, 0.01).measure(clip.frames, range(13))
    found = errors(views.cameras, views.depth, clip)
    assert found.turn < 0.8 and found.shift < 0.015 and found.focal < 0.003 and found.depth < 0.015
    assert (views.confidence.flatten(1).median(1).values > 0.3).all()


def test_exact_points_land_on_their_own_pixels_centres(shot):
    clip = shot()
    views = traced_mvdust3r(clip).measure(clip.frames, KEYS)
    points = views.splats.means.view(8, -1, 3)
    pixels, depth = views.cameras.project(points)
    height, width = clip.depth.shape[1:]
    centres = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1) + 0.5
    assert (pixels - centres).abs().max() < 0.02
    assert torch.allclose(depth, views.depth.flatten(1), rtol=1e-4)
    assert torch.allclose(views.splats.colours, clip.frames[KEYS].flatten(0, 2), atol=1e-5)


@pytest.mark.parametrize(
    ("count", "order"),
    [(4, [0, 3, 2, 1]), (8, [0, 3, 6, 1, 4, 5, 2, 7]), (12, [0, 4, 7, 10, 1, 5, 6, 2, 8, 9, 3, 11])],
)
def test_the_references_are_spread_over_the_clip(count, order):
    assert view_order(count) == order


@pytest.mark.parametrize("count", [4, 7, 8, 12, 13])
def test_results_return_to_time_order(traced, count):
    clip, keys, shown = traced("orbit", 0, width=192, height=128), evenly(13, count), []

    def label(said, images):
        shown.extend(reconstructor.network().oracle.recognise(images))
        return replace(said, confidence=(2.0 + torch.tensor(shown))[:, None, None].expand_as(said.confidence))

    reconstructor = tampered(clip, label, views=count, size=64)
    views = reconstructor.measure(clip.frames, keys)
    assert shown == [keys[view] for view in view_order(count)]
    assert torch.allclose(views.confidence[:, 0, 0], 1 - 1 / (2.0 + torch.tensor(keys)))
    assert errors(views.cameras, views.depth, clip, keys).turn < 0.3


def test_scales_are_clamped_as_in_training(traced):
    clip = traced("orbit", 0, width=192, height=128)
    scale = torch.tensor([-1.0, 0.002, 0.02])
    splats = tampered(clip, lambda said, _: replace(said, scale=scale.expand_as(said.scale))).measure(clip.frames, KEYS)
    assert torch.allclose(splats.splats.scales, torch.tensor([1e-4, 0.002, 0.004]))


@pytest.mark.parametrize(("width", "height"), [(192, 128), (104, 168)])
def test_the_scene_is_upright_and_looks_like_the_frames_between_its_keys(traced, psnr, width, height):
    clip = traced("orbit", 0, width=width, height=height)
    scene = traced_mvdust3r(clip)(clip.frames)
    assert torch.allclose(scene.cameras.world_to_camera[:, :3, 1], -clip.cameras.world_to_camera[:, :3, 1], atol=0.02)
    drawn = render(scene.gaussians, scene.cameras[[1, 6]])
    splats = traced_mvdust3r(clip).measure(clip.frames, KEYS).splats  # in the first camera's frame, at some scale
    truth = replace(clip.cameras, world_to_camera=clip.cameras.world_to_camera @ clip.cameras.camera_to_world[0])
    truth.world_to_camera[:, :3, 3] *= splats.means[0, 2] / clip.depth[0, 0, 0]
    ideal = render(splats, truth[[1, 6]])
    assert psnr(drawn.colour, clip.frames[[1, 6]]) > psnr(ideal.colour, clip.frames[[1, 6]]) - 0.5 > 20
    true_depth = clip.depth[[1, 6]] * splats.means[0, 2] / clip.depth[0, 0, 0]
    assert (drawn.depth / scene.depth[[1, 6]] - ideal.depth / true_depth).abs().median() < 0.005


def test_splats_turn_with_the_world(traced):
    clip = traced("orbit", 0, width=192, height=128)
    scene = traced_mvdust3r(clip)(clip.frames)  # the stand-in's splats share the first camera's axes
    axes = roma.unitquat_to_rotmat(roma.quat_wxyz_to_xyzw(scene.gaussians.wxyz))
    assert torch.allclose(axes, scene.cameras.camera_to_world[0, :3, :3], atol=1e-3)


def test_two_wanted_frames_borrow_others_but_three_frames_are_too_few(traced):
    clip = traced("orbit", 0, width=192, height=128)
    reconstructor = traced_mvdust3r(clip)
    views = reconstructor.measure(clip.frames, [3, 9])
    assert errors(views.cameras, views.depth, clip, [3, 9]).turn < 0.05
    assert torch.allclose(views.splats.means, views.cameras.unproject(views.depth).flatten(0, 2), atol=1e-3)
    with pytest.raises(SteerXError, match="at least 4 frames"):
        reconstructor(clip.frames[:3])
    with pytest.raises(SteerXError, match="at least 4 views"):
        replace(reconstructor, views=3)


def test_a_view_that_fits_no_camera_is_named(traced):
    def scramble(said, _):
        said.points[2] = torch.randn(said.points.shape[1:], generator=torch.Generator().manual_seed(0))

    clip = traced("orbit", 0, width=192, height=128)
    with pytest.raises(SteerXError, match=f"frame {KEYS[6]} fit no camera"):
        tampered(clip, scramble).measure(clip.frames, KEYS)


@pytest.mark.parametrize("factors", [(0, 0, 1), (-1, -1, 1), (1, 1, -1), (1, 1, 0), (torch.nan, 1, 1)])
def test_points_without_a_focal_length_are_refused(traced, factors):
    clip = traced("orbit", 0, width=192, height=128)
    with pytest.raises(SteerXError, match="fit no camera"):
        tampered(clip, lambda said, _: replace(said, points=said.points * torch.tensor(factors)), size=64)(clip.frames)


def test_a_frame_that_the_flow_cannot_place_is_interpolated_and_marked_as_a_guess(traced, monkeypatch):
    clip = traced("orbit", 0, width=192, height=128)
    monkeypatch.setattr(between, "locate", lambda *_: None)
    views = traced_mvdust3r(clip).measure(clip.frames, range(13))
    assert views.confidence.flatten(1).any(1).nonzero()[:, 0].tolist() == KEYS
    assert errors(views.cameras, views.depth, clip).turn < 0.5


def test_patches_of_nan_leave_a_sound_scene(traced, sound_or_refused):
    def spoil(said, _):
        for index, values in enumerate((said.points, said.confidence, said.opacity)):
            values[:, 4 * index : 4 * index + 4] = torch.nan
        return replace(said, wxyz=said.wxyz * torch.nan, scale=said.scale * torch.nan)

    clip = traced("orbit", 0, width=192, height=128)
    scene = sound_or_refused(tampered(clip, spoil, size=96), clip.frames)
    assert errors(scene.cameras, scene.depth, clip).turn < 0.5
    assert not scene.confidence[KEYS, :8].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(4, 40, 70), (9, 70, 40)])
def test_a_random_network_ends_well(sound_or_refused, shape, dtype):
    network = synthetic(MvDust3r, MvDust3rConfig(64, 1, 64, 1, 8), dtype)
    frames = torch.rand(*shape, 3, generator=torch.Generator().manual_seed(0))
    sound_or_refused(MvDust3rReconstructor(OnDevice(network), size=64), frames)
