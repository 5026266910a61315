import pytest
import torch

from comfyui_steerx.benchmarks.traced import traced_mvdust3r
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.steering.rewards.camera_motion import CameraMotion

SIDES = {"left": -1, "right": 1, "either": 1}
MOVES = [(move, side) for move in ("orbit", "slide") for side in ("left", "right")]
MOVES += [("forward", "either"), ("backward", "either")]
OTHERS = [("pan", "left"), ("pan", "right"), ("static", "either")]


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize(("move", "side"), MOVES + OTHERS)
def test_only_the_move_that_was_made_is_rewarded(shot, move, side, learned):
    clip = shot(move, side=SIDES[side], travel=1.0)
    reconstructor = traced_mvdust3r(clip, 0.01, size=96) if learned else None
    for asked in MOVES:
        value = CameraMotion(*asked, reconstructor=reconstructor)(as_bytes(clip.frames)).value
        assert value > -0.1 if asked == (move, side) else value < -0.6, asked


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("move", ["orbit", "slide"])
def test_either_side_will_do(shot, move, side):
    clip = shot(move, side=side, travel=1.0)
    assert CameraMotion(move, "either", reconstructor=traced_mvdust3r(clip, size=96))(clip.frames).value == 0


def test_the_value_rises_with_the_degrees_and_is_flat_from_the_least_amount(shot):
    clips = [shot(travel=degrees / 32) for degrees in (6, 12, 18, 30, 40)]
    results = [CameraMotion("orbit", "left", 24, traced_mvdust3r(clip, size=96))(clip.frames) for clip in clips]
    assert [result.value for result in results] == pytest.approx([-0.75, -0.5, -0.25, 0, 0], abs=0.01)
    assert results[2].curve == pytest.approx(torch.linspace(-1, -0.25, 9), abs=0.01)


def test_a_slide_is_measured_in_the_scenes_depth(shot):
    clip = shot("slide", travel=1.0)
    depth = (clip.depth.quantile(0.25) * clip.depth.quantile(0.75)).sqrt()
    share = float((clip.cameras.centres[-1] - clip.cameras.centres[0]).norm() / depth)
    reward = CameraMotion("slide", "left", 2 * share, traced_mvdust3r(clip, size=96))
    assert reward(clip.frames).value == pytest.approx(-0.5, abs=0.03)


def test_going_there_and_back_is_no_move(shot):
    frames = shot(travel=1.0).frames
    assert CameraMotion("orbit", "either")(torch.cat([frames, frames.flip(0)[1:]])).value < -0.9


def test_a_standing_camera_gets_its_verdict(shot):
    result = CameraMotion()(shot("static").frames)
    assert (result.value, result.verdict, result.curve.tolist()) == (-1, "no_parallax", [-1] * 9)


@pytest.mark.parametrize("options", [{"move": "dolly"}, {"side": "up"}, {"least": 0}, {"least": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(SteerXError, match=next(iter(options))):
        CameraMotion(**options)
