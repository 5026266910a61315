"""Pinhole cameras. The axes are OpenCV's (x right, y down, z forward), and pixel centres lie at +0.5."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

LEAST_TRAVEL = 0.02  # as a share of the distance to the scene: a camera that goes less far shows no depth


@dataclass(frozen=True)
class Cameras:
    """N views of one image size."""

    world_to_camera: Tensor  # [N, 4, 4]
    intrinsics: Tensor  # [N, 3, 3], in pixels of width x height
    width: int
    height: int

    def __len__(self) -> int:
        return len(self.world_to_camera)

    def __getitem__(self, index: int | slice | list[int]) -> Cameras:
        """Some of the views; a single index gives N = 1."""
        rows = [index] if isinstance(index, int) else index
        return replace(self, world_to_camera=self.world_to_camera[rows], intrinsics=self.intrinsics[rows])

    def to(self, device: torch.device) -> Cameras:
        return replace(self, world_to_camera=self.world_to_camera.to(device), intrinsics=self.intrinsics.to(device))

    @property
    def camera_to_world(self) -> Tensor:  # [N, 4, 4]
        return torch.linalg.inv(self.world_to_camera)

    @property
    def centres(self) -> Tensor:  # [N, 3]
        return self.camera_to_world[:, :3, 3]

    def resized(self, width: int, height: int) -> Cameras:
        """The same views, for images resized to `width` x `height`."""
        scale = self.intrinsics.new_tensor([width / self.width, height / self.height, 1])
        return Cameras(self.world_to_camera, self.intrinsics * scale[:, None], width, height)

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """World points [P, 3] or [N, P, 3] as pixels [N, P, 2] and z-depths [N, P]."""
        local = points @ self.world_to_camera[:, :3, :3].mT + self.world_to_camera[:, None, :3, 3]
        depth = local[..., 2]
        return (local @ self.intrinsics[:, :2].mT) / depth[..., None], depth

    def unproject(self, depth: Tensor) -> Tensor:
        """World points [N, h, w, 3] of z-depth maps [N, h, w], which may be smaller than the images."""
        count, height, width = depth.shape
        v, u = torch.meshgrid(*(torch.arange(n).to(depth) + 0.5 for n in (height, width)), indexing="ij")
        pixels = torch.stack([u, v, torch.ones_like(u)], -1).flatten(0, 1)  # [h * w, 3]
        pose = self.camera_to_world
        rays = pixels @ (pose[:, :3, :3] @ torch.linalg.inv(self.resized(width, height).intrinsics)).mT
        return (rays * depth.reshape(count, -1, 1) + pose[:, None, :3, 3]).view(count, height, width, 3)
