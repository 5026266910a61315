"""The world frame that splat viewers expect: up is -y, the content is at the origin, and the cameras face +z."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .cameras import Cameras

TYPICAL_DEPTH = 3.0
STEEPEST = 0.5  # the cosine of the most that a camera is believed to look up or down
LEVEL, PLUMB = 0.87, 0.26  # cosines with the cameras' down: over the first a plane is a floor, under the second a wall


def stand_upright(cameras: Cameras, depth: Tensor, normals: Tensor) -> tuple[Cameras, Tensor]:
    """The same cameras and depth maps [N, h, w] in that frame, given the normals [F, 3] of any floors and walls."""
    middle = cameras[len(cameras) // 2].camera_to_world[0]
    down = gravity(cameras, normals)
    right = normalize(middle[:3, 0] - down * (middle[:3, 0] @ down), dim=0)
    sparse = depth[:, 2::4, 2::4] if min(depth.shape[1:]) > 4 else depth
    scale = TYPICAL_DEPTH / sparse.median()

    new_to_old = torch.eye(4)
    new_to_old[:3, :3] = torch.stack([right, down, torch.linalg.cross(right, down)], 1)
    new_to_old[:3, 3] = cameras.unproject(sparse).flatten(0, 2).median(0).values
    world_to_camera = cameras.world_to_camera @ new_to_old
    world_to_camera[:, :3, 3] *= scale
    return replace(cameras, world_to_camera=world_to_camera), depth * scale


def gravity(cameras: Cameras, normals: Tensor) -> Tensor:
    """Down [3]. Cameras are held level, so it is square to their x axes, as it is to walls; a floor faces it."""
    rights, downs = cameras.world_to_camera[:, 0, :3], cameras.world_to_camera[:, 1, :3]
    rough = normalize(downs.mean(0) + 1e-3 * downs[len(downs) // 2], dim=0)  # in a barrel roll the downs cancel

    def away_from(axis: Tensor) -> Tensor:
        return torch.eye(3) - torch.outer(axis, axis)

    slopes = (normals @ rough).abs()
    yaw = rights @ torch.linalg.cross(rights[len(rights) // 2], rough)  # only a camera that turns shows its pitch
    misfit = rights.T @ rights / len(rights) + (1e-4 + 0.002 * torch.exp(-yaw.var(correction=0) / 0.005)) * away_from(
        rough
    )
    misfit += 5 * sum(away_from(normal) for normal in normals[slopes > LEVEL][:1])
    misfit += 0.1 * normals[slopes < PLUMB].T @ normals[slopes < PLUMB]
    down = torch.linalg.eigh(misfit).eigenvectors[:, 0]
    agreement = down @ rough
    return down * agreement.sign() if agreement.abs() > STEEPEST else rough  # a camera that rolls is not level
