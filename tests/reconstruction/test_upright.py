"""Planted similarities are undone, by `stand_upright` and by `path_error`."""

from dataclasses import replace

import pytest
import roma
import torch

from comfyui_steerx.checks.measures import path_error
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.upright import gravity, stand_upright

ROTATION = roma.rotvec_to_rotmat(torch.tensor([0.7, -2.0, 1.1]))


@pytest.mark.parametrize(("move", "floor_known"), [("orbit", False), ("slide", True)])
def test_a_tumbled_room_stands_up_again(move, floor_known):
    clip = traced_clip(move, 0, frames=5, width=96, height=64)
    tumble = torch.eye(4)
    tumble[:3, :3], tumble[:3, 3] = ROTATION, torch.tensor([5.0, -3, 8])
    tumbled = replace(clip.cameras, world_to_camera=clip.cameras.world_to_camera @ tumble)
    cameras, depth = stand_upright(tumbled, clip.depth, ROTATION[1:2] if floor_known else torch.empty(0, 3))

    points = cameras.unproject(depth)
    floor = points[clip.cameras.unproject(clip.depth)[..., 1].abs() < 1e-3]
    assert floor[:, 1].std() < 0.03
    assert (cameras.centres[:, 1] < floor[:, 1].min()).all()
    assert torch.linalg.det(cameras.world_to_camera).tolist() == pytest.approx([1] * 5, abs=1e-4)
    assert path_error(cameras.centres, clip.cameras.centres) < 1e-4


def test_a_camera_that_rolls_keeps_its_mean_down():
    cameras = traced_clip("forward", 0, frames=5, width=48, height=32).cameras
    rolls = torch.eye(4).repeat(5, 1, 1)
    rolls[:, :3, :3] = roma.rotvec_to_rotmat(torch.linspace(-0.4, 0.4, 5)[:, None] * torch.tensor([0, 0, 1]))
    down = gravity(replace(cameras, world_to_camera=rolls @ cameras.world_to_camera), torch.empty(0, 3))
    assert down @ cameras.world_to_camera[2, 1, :3] > 0.999


def test_path_error_is_the_rms_miss_over_the_length():
    truth = torch.tensor([[0.0, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 0]])
    bent = truth + torch.tensor([0, 0.01, 0]) * torch.tensor([[1], [-1], [-1], [1]])
    assert path_error(7 * bent @ ROTATION + 2, truth) == pytest.approx(0.01 / 3, rel=0.01)
