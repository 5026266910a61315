"""Camera paths to render along."""

from dataclasses import replace

import roma
import torch
from torch import Tensor

from ..cameras import Cameras


def along(cameras: Cameras, count: int) -> Cameras:
    """`count` views evenly spaced in time along the recorded path, its first and last included."""
    times = torch.linspace(0, len(cameras) - 1, count, dtype=torch.float64)
    before, after = times.floor().long(), times.ceil().long()
    pose = cameras.camera_to_world
    share = (times - before).to(pose)[:, None]  # [count, 1]

    start, end = pose[before], pose[after]
    turn = roma.rotmat_to_rotvec(start[:, :3, :3].mT @ end[:, :3, :3])
    between = start.lerp(end, share[..., None])
    between[:, :3, :3] = start[:, :3, :3] @ roma.rotvec_to_rotmat(share * turn)
    intrinsics = cameras.intrinsics[before].lerp(cameras.intrinsics[after], share[..., None])
    return replace(cameras, world_to_camera=torch.linalg.inv(between), intrinsics=intrinsics)


def orbit(camera: Cameras, centre: Tensor, degrees: float, count: int) -> Cameras:
    """`count` views that swing about the upright through `centre` [3], from left to right with `camera` midway."""
    angles = torch.linspace(-degrees / 2, degrees / 2, count) if count > 1 else torch.zeros(1)
    turn = torch.eye(4).repeat(count, 1, 1)  # of the world, which is the reverse of the camera's
    turn[:, :3, :3] = roma.rotvec_to_rotmat(angles.deg2rad()[:, None] * torch.tensor([0.0, 1, 0]))
    turn[:, :3, 3] = centre - turn[:, :3, :3] @ centre
    return replace(camera[[0] * count], world_to_camera=camera.world_to_camera @ turn)


def pivot(camera: Cameras, depth: Tensor) -> Tensor:
    """What one view looks at [3]: the point on its axis at the median of the middle of its depth map [h, w]."""
    height, width = depth.shape
    distance = depth[height // 4 : height - height // 4, width // 4 : width - width // 4].median()
    return camera.centres[0] + distance * camera.world_to_camera[0, 2, :3]
