"""Camera paths to render along."""

from dataclasses import replace

import roma
import torch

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
