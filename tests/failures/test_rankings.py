"""A reward must not pay for a clip that shows less: a repeated frame, a slow camera or a narrow angle."""

import pytest

from comfyui_steerx.benchmarks.shortcuts import Remembered
from comfyui_steerx.checks.warps import frozen, warped
from comfyui_steerx.demo.scenes import ORBIT_DEGREES
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.steering.rewards.camera_motion import CameraMotion
from comfyui_steerx.steering.rewards.combine import Combine
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.tests.met3r.test_met3r import details, retimed

RECONSTRUCTORS = ["built-in", "mv-dust3r", "monst3r", "depth-anything"]


def scores(geometry, frames, features=details, move=None):
    """By each reward that uses a reconstructor."""
    geometry = Remembered(geometry)
    rewards = {"GS-MEt3R": GsMet3r(geometry, features, 8), "Dyn-MEt3R": DynMet3r(geometry, features, 8)}
    if move:
        rewards["Camera Motion"] = CameraMotion(move, reconstructor=geometry)
    return {name: reward(frames) for name, reward in rewards.items()}


def assert_all_prefer(better, worse):
    values = {name: (better[name].value, worse[name].value) for name in better}
    assert not {name: pair for name, pair in values.items() if pair[0] <= pair[1]}


@pytest.mark.parametrize(
    "reward", [Rigidity(), CameraMotion("forward"), Combine(((Rigidity(), 1), (CameraMotion(), 1)))]
)
def test_one_frame_repeated_is_flagged_and_loses_to_a_push_in_with_no_weights(shot, reward):
    frames = shot("forward").frames
    push, repeated = reward(frames), reward(frozen(frames)[[0] * 33])
    assert (push.verdict, repeated.verdict) == ("ok", "no_parallax") and push.value > repeated.value + 0.5


@pytest.mark.parametrize("name", RECONSTRUCTORS)
def test_one_frame_repeated_is_flagged_and_loses_to_a_push_in_with_any_reconstructor(shot, reconstructor, name):
    clip = shot("forward")
    push = scores(reconstructor(name, clip), clip.frames, move="forward")
    repeated = scores(reconstructor(name, retimed(clip, [0] * 8)), clip.frames[[0] * 33], move="forward")
    assert {score.verdict for score in push.values()} == {"ok"}
    assert {score.verdict for score in repeated.values()} == {"no_parallax"}
    assert_all_prefer(push, repeated)


@pytest.mark.parametrize("name", ["built-in", "mv-dust3r"])
def test_exact_orbits_of_10_and_60_degrees_both_beat_a_warped_one_of_10(shot, reconstructor, dinov2, name):
    features = dinov2 if name == "built-in" else details
    narrow, wide = (shot("orbit", frames=15, travel=degrees / ORBIT_DEGREES) for degrees in (10, 60))
    bent = scores(reconstructor(name, narrow), warped(as_bytes(narrow.frames), "ripple", 0.5), features)
    assert {score.verdict for score in bent.values()} == {"ok"}
    for clip in (narrow, wide):
        assert_all_prefer(scores(reconstructor(name, clip), clip.frames, features), bent)


@pytest.mark.parametrize("name", RECONSTRUCTORS)
def test_a_quarter_of_the_speed_does_not_win(shot, reconstructor, name):
    full, slow = (
        scores(reconstructor(name, clip), clip.frames, move="orbit")
        for clip in (shot("orbit"), shot("orbit", speed=0.25))
    )
    assert {score.verdict for score in slow.values()} == {"ok"}
    assert_all_prefer(full, slow)
