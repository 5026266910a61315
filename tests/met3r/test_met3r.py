"""The MEt3R rewards on the ray tracer's own geometry, so that each fault can be planted alone."""

import math
from dataclasses import dataclass, replace
from functools import partial

import cv2
import pytest
import torch
from torch.nn.functional import avg_pool2d, interpolate

from comfyui_steerx.benchmarks.traced import bent, traced_monst3r, traced_mvdust3r
from comfyui_steerx.checks.warps import frozen, warped
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.scene import Views
from comfyui_steerx.steering.rewards.carried import carry_pictures
from comfyui_steerx.steering.rewards.grading import LOWEST
from comfyui_steerx.steering.rewards.held_out import render_held_out
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r
from comfyui_steerx.tests.clips import each_frame, noise

both = pytest.mark.parametrize("kind", [GsMet3r, DynMet3r])


@dataclass(frozen=True)
class Truth:
    """A reconstructor that gives a traced clip's geometry, whatever the frames."""

    clip: object
    masks: bool = False
    confidence: torch.Tensor | None = None

    def measure(self, frames, wanted, progress=silent):
        clip, rows = self.clip, list(wanted)
        confidence = torch.ones_like(clip.depth) if self.confidence is None else self.confidence
        progress(1)
        return Views(clip.cameras[rows], clip.depth[rows], confidence[rows], clip.moving[rows] if self.masks else None)


def details(frames, size, progress=silent):
    """Features with no weights: each place's colour, and how it differs from those round it."""
    colours = interpolate(frames.permute(0, 3, 1, 2), size, mode="area")
    progress(1)
    return torch.cat([colours - 0.3, 10 * (colours - avg_pool2d(colours, 3, 1, 1, count_include_pad=False))], 1)


def score(kind, clip, frames=None, features=details, **truth):
    return kind(Truth(clip, **truth), features)(clip.frames if frames is None else frames)


def retimed(clip, order):
    return type(clip)(*(part[order] for part in vars(clip).values()))


def assert_sound(result, count):
    assert math.isfinite(result.value) and result.value >= LOWEST
    assert result.curve.shape == (count,) and result.curve.isfinite().all()
    assert len(result.error_map) == count and ((result.error_map >= 0) & (result.error_map <= 1)).all()


@both
def test_a_rigid_clip_outranks_its_frozen_slowed_blurred_noisy_and_warped_copies(kind, shot, dinov2):
    clip = shot()
    frames, run = as_bytes(clip.frames), partial(score, kind, features=dinov2)
    copies = {
        "frozen": run(retimed(clip, [0] * 9)),
        "repeated": run(retimed(clip, [index // 4 for index in range(9)])),
        "quarter speed": run(shot(speed=0.25)),
        "blurred": run(clip, each_frame(frames, lambda frame: cv2.GaussianBlur(frame, (0, 0), 1.5))),
        "noisy": run(clip, clip.frames + (noise(*frames.shape) / 255 - 0.5) / 10),
        "warped": run(clip, warped(frames, "ripple", 0.5)),
    }
    value = run(clip).value
    assert {name: copy.value - value for name, copy in copies.items() if copy.value >= value} == {}
    assert (copies["frozen"].value, copies["frozen"].verdict) == (LOWEST, "no_parallax")


@both
@pytest.mark.parametrize("move", ["static", "pan"])
def test_no_parallax_is_a_verdict_and_costs_no_features(kind, shot, move):
    for reconstructor in (Truth(shot(move)), BuiltinReconstructor(), traced_monst3r(shot(move), 0.01, size=96)):
        result = kind(reconstructor, None)(shot(move).frames)
        assert (result.value, result.verdict) == (LOWEST, "no_parallax")
        assert_sound(result, 9)


@both
@pytest.mark.parametrize("make", [traced_mvdust3r, traced_monst3r])
def test_any_reconstructor_serves_and_bent_geometry_loses(kind, make, shot):
    values = [kind(make(bent(shot(), amount, 0), 0.003), details)(shot().frames).value for amount in (0, 0.08, 0.2)]
    assert values[0] > values[1] > values[2] > LOWEST


@both
def test_pictures_keep_their_shape_and_are_shrunk_without_aliasing(kind, shot):
    shown = []
    stripes = (torch.arange(903) % 2).float()[:, None].expand(9, 602, 903, 3)
    score(kind, shot(), stripes, lambda frames, size, progress: shown.append(frames) or details(frames, size))
    pictures, _ = shown[0].chunk(2)  # and their redrawn copies
    assert pictures.shape[1:3] == (149, 224)
    assert (pictures[:, :, 2:-2] - 0.5).abs().max() < 0.02


@pytest.mark.parametrize("draw", [lambda *given: render_held_out(*given)[0], carry_pictures])
@pytest.mark.parametrize("move", ["orbit", "static"])
def test_drawn_views_are_not_half_a_pixel_off(shot, draw, move):
    clip = shot(move)
    beside = [[other for other in (view - 1, view + 1) if 0 <= other < 9] for view in range(9)]
    drawn = draw(Truth(clip).measure(None, range(9)), clip.frames, beside, silent)

    def miss(rows, columns):
        shifted = clip.frames.lerp(clip.frames.roll((rows, columns), (1, 2)), 0.5)
        return (drawn - shifted)[:, 2:-2, 2:-2].abs().mean()

    assert miss(0, 0) < 0.01
    assert miss(1, 1) / miss(-1, -1) == pytest.approx(1, abs=0.25)
    assert miss(1, -1) / miss(-1, 1) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("kind", [partial(GsMet3r, views=9), DynMet3r])
@pytest.mark.parametrize("frame", [2, 6])
def test_a_view_cannot_vouch_for_itself_and_the_evidence_says_where_and_when(kind, shot, frame):
    frames = shot().frames.clone()
    frames[frame, 40:90, 120:170] = 1 - frames[frame, 40:90, 120:170]
    result, sound = score(kind, shot(), frames), score(kind, shot())
    assert (result.curve - sound.curve).argmin() == frame
    errors = interpolate(result.error_map[None], (128, 192))[0, frame]
    assert errors[45:85, 125:165].mean() > 0.6 and errors[:, :100].mean() < 0.1


@both
def test_doubtful_pixels_are_dropped_from_their_own_view(kind, shot):
    clip, patch = shot(frames=8), (slice(40, 90), slice(60, 110))
    frames = clip.frames.clone()
    frames[2][patch] = 1 - frames[2][patch]
    curves = []
    for doubted in (2, 6):  # the two that the official code swaps
        confidence = torch.ones_like(clip.depth)
        confidence[doubted][patch] = 0.1
        curves.append(score(kind, clip, frames, confidence=confidence).curve)
    assert curves[0][2] > curves[1][2] + 0.5


@both
def test_views_that_do_not_overlap_cannot_win(kind, shot):
    poses = shot().cameras.world_to_camera.clone()
    poses[:, 0, 3] += 100 * torch.arange(9)
    apart = score(kind, replace(shot(), cameras=replace(shot().cameras, world_to_camera=poses)))
    assert apart.value == pytest.approx(LOWEST, abs=0.01)
    assert score(kind, shot(), noise(9, 128, 192, 3)).value > apart.value + 1
    assert_sound(apart, 9)


@both
def test_what_one_view_hides_from_another_is_no_error(kind, shot):
    """A card before a wall, each of one colour: all that changes is which part of the wall is hidden."""
    clip = shot("slide", frames=2)
    poses = torch.eye(4).repeat(2, 1, 1)
    poses[1, 0, 3] = 48 / 170
    card = torch.zeros(2, 128, 192, dtype=torch.bool)
    card[0, :, 48:96] = card[1, :, 96:144] = True
    frames = torch.where(card[..., None], torch.tensor([1.0, 0, 0]), torch.tensor([0, 0, 1.0]))
    depth, cameras = torch.where(card, 1.0, 4.0), replace(clip.cameras, world_to_camera=poses)
    errors = score(kind, replace(clip, frames=frames, depth=depth, cameras=cameras)).error_map
    assert errors[0, :, 30:36].max() < 0.01 and errors[1, :, 19:25].max() < 0.01
    wrong = score(kind, replace(clip, frames=frames, depth=torch.full_like(depth, 4), cameras=cameras)).error_map
    assert wrong[0, :, 30:36].min() > 0.5


@pytest.mark.parametrize("share", [0.1, 0.3, 0.6, 1])
def test_warping_does_not_escape_by_being_masked_as_motion(shot, share):
    frames, part = as_bytes(shot().frames), (torch.arange(192) - 95.5).abs() < 96 * share
    melted = torch.where(part[:, None], warped(frames, "ripple", 3), frames)
    masked = score(DynMet3r, replace(shot(), moving=part.expand(9, 128, 192)), melted, masks=True)
    assert masked.value < score(DynMet3r, shot(), frames).value - share
    assert_sound(masked, 9)


def test_a_flying_ball_costs_less_than_a_slight_warp(shot, dinov2):
    clip = shot(ball=True)
    flying = DynMet3r(traced_monst3r(clip, 0.003), dinov2)(clip.frames).value
    rigid = DynMet3r(traced_monst3r(shot(), 0.003), dinov2)
    assert clip.moving.float().mean() > 0.01
    assert flying > rigid(shot().frames).value - 0.2
    assert flying > rigid(warped(as_bytes(shot().frames), "ripple", 0.5)).value


def test_a_mask_excuses_a_subject(shot):
    assert score(DynMet3r, shot(ball=True), masks=True).value > score(DynMet3r, shot(ball=True)).value + 0.05


@pytest.mark.parametrize("masks", [False, True])
def test_a_tripod_shot_with_a_subject_outranks_frozen_drifting_and_travelling_ones(shot, dinov2, masks):
    clip = shot("static", ball=True)
    frames = as_bytes(clip.frames)
    reward = DynMet3r(Truth(clip, True) if masks else BuiltinReconstructor(), dinov2, 5, "still")
    values = [reward(copy).value for copy in (frames, warped(frames, "drift", 0.3), warped(frames, "drift", 1))]
    assert values[0] > values[1] > values[2]
    assert values[0] > reward(warped(frames, "ripple", 0.5)).value
    assert values[0] - 1 > reward(frozen(frames)).value > reward(shot("pan").frames).value


@both
@pytest.mark.parametrize("count", [2, 3, 4, 10, 30])
def test_any_number_of_frames_gets_evidence_for_each(kind, shot, count):
    clip = shot(frames=count, width=64, height=96, speed=0.5)
    result = kind(Truth(clip), details, size=96)(clip.frames)
    assert_sound(result, count)
    assert result.value > kind(Truth(clip), details, size=96)(warped(as_bytes(clip.frames), "melt", 3)).value
    assert result.curve.mean() == pytest.approx(result.value, abs=0.1)


@pytest.mark.parametrize("kind", [GsMet3r, DynMet3r, partial(DynMet3r, camera="still")])
@pytest.mark.parametrize("fault", ["black", "nan frames", "nan features", "nan depth", "all moving", "no confidence"])
def test_it_is_never_nan(kind, shot, fault):
    clip = shot(frames=4, width=64, height=96, speed=0.5)
    result = {
        "black": lambda: score(kind, clip, clip.frames * 0),
        "nan frames": lambda: score(kind, clip, clip.frames * torch.nan),
        "nan features": lambda: score(kind, clip, features=lambda *given: details(*given) * torch.nan),
        "nan depth": lambda: score(kind, replace(clip, depth=clip.depth.where(clip.depth < 6, torch.nan))),
        "all moving": lambda: score(kind, replace(clip, moving=clip.depth > 0), masks=True),
        "no confidence": lambda: score(kind, clip, confidence=clip.depth * 0),
    }[fault]()
    assert_sound(result, 4)


@both
def test_it_is_the_same_for_bytes_and_floats_and_leaves_the_global_seed(kind, shot):
    frames, state = as_bytes(shot().frames), torch.get_rng_state()
    with torch.inference_mode():
        inside = score(kind, shot(), frames / 255)
    assert score(kind, shot(), frames).value == inside.value
    assert torch.equal(state, torch.get_rng_state())


@both
def test_progress_rises_to_one_and_cancels(kind, shot):
    def cancel(done):
        if done > 0.7:
            raise InterruptedError

    reward, done = kind(Truth(shot()), details), []
    reward(shot().frames, done.append)
    assert done == sorted(done) and done[-1] == pytest.approx(1) and len(done) > 8
    with pytest.raises(InterruptedError):
        reward(shot().frames, cancel)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: GsMet3r(None, None, 1), "2 views"),
        (lambda: DynMet3r(None, None, 1), "2 frames"),
        (lambda: DynMet3r(None, None, camera="panning"), "'panning'"),
        (lambda: DynMet3r(None, None, stride=0), "stride"),
        (lambda: GsMet3r(None, None)(torch.zeros(1, 32, 32, 3)), "2 frames"),
        (lambda: DynMet3r(None, None)(torch.zeros(32, 32, 3)), "RGB"),
    ],
)
def test_bad_input_is_refused(build, words):
    with pytest.raises(SteerXError, match=words):
        build()
