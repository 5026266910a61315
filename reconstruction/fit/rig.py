"""Cameras while they are being fitted."""

from dataclasses import replace

import roma
import torch
from torch import Tensor

from ..cameras import Cameras
from .loop import Adam, owned

RATE = 0.15  # in pixels of image motion
START = 0.05  # the share of the fit in which the splats settle first


class Rig:
    """A `Learner` of a small turn and shift for each camera."""

    def __init__(
        self, cameras: Cameras, distance: float, device: torch.device, *, travels: bool = True, rate: float = RATE
    ) -> None:
        """The scene lies at `distance`. A camera that has not travelled only turns."""
        poses, intrinsics = owned(cameras.world_to_camera, device), owned(cameras.intrinsics, device)
        self.start = replace(cameras, world_to_camera=poses, intrinsics=intrinsics)
        self.units = poses.new_tensor([1.0] * 3 + [distance * travels] * 3) / intrinsics[:, 0, 0].mean()
        self.nudges = [poses.new_zeros(6).requires_grad_() for _ in poses]  # apart, so each moves only in its own turn
        self.adam = Adam(self.nudges, rate, start=START)

    def __getitem__(self, view: int) -> Cameras:
        return self._nudged(self.start[view], self.nudges[view][None])

    def step(self, done: float) -> None:
        self.adam.step(done)

    def result(self, width: int, height: int) -> Cameras:
        """On the CPU, without gradients, for images of this size."""
        cameras = self._nudged(self.start, torch.stack(self.nudges).detach()).resized(width, height)
        return replace(cameras, world_to_camera=cameras.world_to_camera.cpu(), intrinsics=cameras.intrinsics.cpu())

    def _nudged(self, cameras: Cameras, nudges: Tensor) -> Cameras:
        turn, shift = (nudges * self.units).split(3, 1)
        rows = torch.cat([roma.rotvec_to_rotmat(turn), shift[..., None]], 2) @ cameras.world_to_camera
        return replace(cameras, world_to_camera=torch.cat([rows, cameras.world_to_camera[:, 3:]], 1))
