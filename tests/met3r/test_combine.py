import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.rewards.camera_motion import CameraMotion
from comfyui_steerx.steering.rewards.combine import Combine
from comfyui_steerx.steering.rewards.rigidity import Rigidity
from comfyui_steerx.steering.rewards.score import Score

FRAMES = torch.zeros(2, 8, 8, 3)


def giving(*fields, **named):
    return lambda frames, progress: progress(1) or Score(*fields, **named)


def test_values_and_curves_are_weighted_sums():
    done = []
    result = Combine(((giving(2, curve=torch.tensor([1.0, 3])), 0.5), (giving(10), 2), (None, 0)))(FRAMES, done.append)
    assert (result.value, result.curve.tolist(), result.error_map) == (21, [20.5, 21.5], None)
    assert done == [0.5, 1]
    assert Combine(((giving(1), 1),))(FRAMES).curve is None


def test_the_worst_error_and_verdict_show_unless_their_weight_is_negative():
    coarse = giving(0, "no_parallax", torch.tensor([0.5, 0]).view(2, 1, 1))
    fine = giving(0, "ok", torch.tensor([[[0, 1.0]], [[0.25, 0]]]))
    result, against = (Combine(((fine, 1), (coarse, weight)))(FRAMES) for weight in (1, -1))
    assert (result.verdict, result.error_map.tolist()) == ("no_parallax", [[[0.5, 1]], [[0.25, 0]]])
    assert (against.verdict, against.error_map.tolist()) == ("ok", [[[0, 1]], [[0.25, 0]]])


def test_equal_weights_let_camera_motion_choose_the_side_of_a_rigid_clip(shot):
    for side, wanted in (("left", -1), ("right", 1)):
        reward = Combine(((Rigidity(), 1), (CameraMotion("orbit", side), 1)))
        assert (
            reward(shot(side=wanted, travel=1.0).frames).value > reward(shot(side=-wanted, travel=1.0).frames).value + 1
        )


@pytest.mark.parametrize("weights", [(), (0, 0), (1, float("nan"))])
def test_useless_weights_are_refused(weights):
    with pytest.raises(SteerXError, match="weights"):
        Combine(tuple((giving(0), weight) for weight in weights))
