"""From what a reconstructor measured in every frame to an upright scene."""

from __future__ import annotations

import numpy as np
import roma
import torch
from torch import Tensor

from ..cameras import Cameras
from ..errors import SteerXError
from ..frames import as_bytes, evenly
from ..masked import ALL_MOVING, still_splats
from ..planes import find_planes
from ..progress import Progress
from ..scene import Gaussians, Scene, Views
from ..upright import stand_upright
from .pointmaps import Grid

KEYFRAMES = 12
PLANE_SLACK = 0.02  # the share of its distance by which a point may miss a floor or a wall


def lift(frames: Tensor, views: Views, progress: Progress, splats: Gaussians | None = None) -> Scene:
    """The scene of frames [T, H, W, 3] with a view each. Without `splats`, it gets Gaussians from the still depth."""
    images, given = as_bytes(frames), views.cameras
    measured = Cameras(_owned(given.world_to_camera), _owned(given.intrinsics), given.width, given.height)
    depth, confidence = views.depth.cpu(), _owned(views.confidence)
    moving = None if views.moving is None else _owned(views.moving)
    still = torch.ones_like(depth, dtype=torch.bool) if moving is None else ~moving
    candidates = [frame for frame in range(len(depth)) if still[frame].any()]
    if not candidates:
        raise SteerXError(ALL_MOVING)
    keys = [candidates[index] for index in evenly(len(candidates), KEYFRAMES)]

    normals = _normals(measured[keys], depth[keys], still[keys] & (confidence[keys] > 0))
    cameras, upright = stand_upright(measured, depth, normals)
    if splats is None:
        splats = still_splats(images[keys], cameras[keys], upright[keys], confidence[keys], ~still[keys], progress)
    else:
        splats = _carried(splats.to(depth.device), measured[0], cameras[0], float(upright[0, 0, 0] / depth[0, 0, 0]))
    progress(1)
    return Scene(images, cameras, upright, confidence, splats, moving)


def _owned(values: Tensor) -> Tensor:
    """A copy on the CPU. Views are made in inference mode, and fitting could take no gradient through them."""
    return values.to("cpu", copy=True)


def _normals(cameras: Cameras, depth: Tensor, sound: Tensor) -> Tensor:
    """The normals [F, 3] of the floors and walls."""
    grid = Grid.of(depth.shape[2], depth.shape[1], 400, depth.device)
    points, sound = grid.pick(cameras.unproject(depth)), grid.pick(sound)
    unit, centres = depth[:, ::4, ::4].median(), cameras.centres[:, None].expand_as(points)
    points, centres = (3 * places[sound].double() / unit for places in (points, centres))  # the size planes expect
    planes = find_planes(points.numpy(), centres.numpy(), np.full(len(points), PLANE_SLACK))
    return torch.from_numpy(np.array([plane.normal for plane in planes if plane.bounding], np.float32).reshape(-1, 3))


def _carried(splats: Gaussians, before: Cameras, after: Cameras, scale: float) -> Gaussians:
    """The splats in the world where the camera `before` has become `after`, and lengths are `scale` times larger."""
    to_camera, to_world = before.world_to_camera[0], after.camera_to_world[0]
    rotation = to_world[:3, :3] @ to_camera[:3, :3]
    means = scale * (splats.means @ rotation.T + to_world[:3, :3] @ to_camera[:3, 3]) + to_world[:3, 3]
    xyzw = roma.quat_wxyz_to_xyzw(splats.wxyz)
    turned = roma.quat_product(roma.rotmat_to_unitquat(rotation).expand_as(xyzw), xyzw)
    return Gaussians(means, scale * splats.scales, roma.quat_xyzw_to_wxyz(turned), splats.opacities, splats.colours)
