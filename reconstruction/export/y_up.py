"""Cameras for glTF, three.js and ComfyUI's viewers, whose world and camera axes are ours with y and z reversed."""

import math
from typing import Any

import roma
import torch
from torch import Tensor

from ..cameras import Cameras

FLIP = torch.tensor([1.0, -1, -1])


def poses(cameras: Cameras) -> tuple[Tensor, Tensor]:
    """Positions [N, 3], and camera-to-world rotations as xyzw [N, 4]."""
    return FLIP * cameras.centres, roma.rotmat_to_unitquat(FLIP[:, None] * cameras.camera_to_world[:, :3, :3] * FLIP)


def vertical_fov(cameras: Cameras, height: int) -> Tensor:
    """The angles [N] that `height` rows of pixels span, in radians."""
    return 2 * torch.atan(height / 2 / cameras.intrinsics[:, 1, 1])


def camera_info(camera: Cameras, target: Tensor) -> dict[str, Any]:
    """One view that orbits `target` [3], as ComfyUI's LOAD3D_CAMERA. The angle is that of a square window around it."""
    (position,), (xyzw,) = poses(camera)
    vectors = {"position": position, "target": FLIP * target, "quaternion": xyzw}
    named = {name: dict(zip("xyzw", vector.tolist(), strict=False)) for name, vector in vectors.items()}
    fov = math.degrees(vertical_fov(camera, max(camera.width, camera.height)))
    return {**named, "fov": fov, "zoom": 1.0, "cameraType": "perspective"}
