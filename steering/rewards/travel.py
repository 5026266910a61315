"""How far a reconstruction's camera goes, and how much depth that shows."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from ...reconstruction.cameras import Cameras
from ...reconstruction.scene import Views

LEAST_TRAVEL = 0.02  # as a share of the scene's depth
GRID = 16  # parallax is measured on this many cells a side, which averages out the noise of depth


def scene_depth(views: Views) -> Tensor:
    return views.depth[:, ::4, ::4].nanmedian()


def travels(cameras: Cameras, depth: Tensor) -> bool:
    """Whether the camera leaves its place, in a scene at `depth`. One that stands, turns or zooms does not."""
    centres = cameras.centres
    return bool((centres.amax(0) - centres.amin(0)).norm() > LEAST_TRAVEL * depth)


def parallax(views: Views) -> Tensor:
    """The image motion that no flat scene would give, as a share of the picture's size, over the whole clip.

    It is taken between views half the clip apart, so a camera gains nothing by shaking.
    """
    cameras, count = views.cameras, len(views.cameras)
    nearness = adaptive_avg_pool2d(1 / views.depth.clamp_min(scene_depth(views) / 4), GRID)  # [N, G, G]
    ramp = normalize(torch.linspace(-1, 1, GRID, device=nearness.device), dim=0)
    across, down = (nearness.mean(1) @ ramp)[:, None, None] * ramp, (nearness.mean(2) @ ramp)[:, None, None] * ramp
    relief = nearness - nearness.mean((1, 2), keepdim=True) - across - down.mT  # a plane's nearness is linear

    centres, gap = cameras.centres, count // 2
    rays = normalize(cameras.unproject(torch.ones_like(nearness)) - centres[:, None, None], dim=3)
    others = [view + gap if view + gap < count else view - gap for view in range(count)]
    sideways = torch.linalg.cross(rays, (centres[others] - centres)[:, None, None]).norm(dim=3)
    focal = cameras.intrinsics[:, 0, 0] / math.sqrt(cameras.width * cameras.height)
    return ((sideways * relief.abs()).mean((1, 2)) * focal).mean() * (count - 1) / gap
