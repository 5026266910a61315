"""How far a reconstruction's camera goes, and how much depth that shows."""

import math

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize

from ...reconstruction.cameras import LEAST_TRAVEL, Cameras
from ...reconstruction.scene import Views

GRID = 24  # parallax is measured on this many cells a side, which averages out the noise of depth
FAINT = 0.005  # parallax is averaged in logs above this, and linearly below


def scene_depth(views: Views) -> Tensor:
    """The geometric mean of the quartiles. A median would jump between a subject and the wall behind it."""
    sample = views.depth[:, ::4, ::4]
    return sample.nanquantile(sample.new_tensor([0.25, 0.75])).prod().sqrt()


def travels(cameras: Cameras, depth: Tensor) -> bool:
    """Whether the camera leaves its place, in a scene at `depth`. One that stands, turns or zooms does not."""
    centres = cameras.centres
    return bool((centres.amax(0) - centres.amin(0)).norm() > LEAST_TRAVEL * depth)


def parallax(views: Views, pictures: Tensor) -> Tensor:
    """The image motion that no flat scene would give, as a share of the picture's size, over the whole clip.

    It is taken between views half the clip apart, so a camera gains nothing by shaking. It counts where depth can
    be known: where the reconstructor is confident, and pictures [N, H, W, 3] have detail along both axes.
    """
    cameras, count = views.cameras, len(views.cameras)
    across, down = (adaptive_avg_pool2d(pictures.mean(3).diff(dim=dim).abs(), GRID) for dim in (2, 1))
    weights = normalize((across.minimum(down) * adaptive_avg_pool2d(views.confidence, GRID)).flatten(1) + 1e-9, p=1)
    nearness = adaptive_avg_pool2d(1 / views.depth.clamp_min(scene_depth(views) / 4), GRID)  # [N, G, G]

    centres, gap = cameras.centres, count // 2
    rays = normalize(cameras.unproject(torch.ones_like(nearness)) - centres[:, None, None], dim=3).flatten(1, 2)
    others = [view + gap if view + gap < count else view - gap for view in range(count)]
    sideways = torch.linalg.cross(rays, (centres[others] - centres)[:, None]).norm(dim=2)  # [N, G * G]
    focal = cameras.intrinsics[:, :1, 0] / math.sqrt(cameras.width * cameras.height)
    shifts = focal * sideways * _relief(nearness.flatten(1), weights) * (count - 1) / gap
    return ((shifts + FAINT).log() * weights).sum(1).mean().exp() - FAINT  # so that a few floaters add little


def _relief(nearness: Tensor, weights: Tensor) -> Tensor:
    """How far each cell's nearness [N, G * G] lies from that of the plane that most cells are near."""
    ramp = torch.linspace(-1, 1, GRID, device=nearness.device)
    design = torch.cartesian_prod(ramp, ramp, ramp[-1:])  # [G * G, 3]; a plane's nearness is linear in the picture
    relief = torch.zeros_like(nearness)
    for _ in range(4):
        weighted = (design * (weights / (relief + 0.05 * nearness.mean()))[..., None]).mT
        plane = torch.linalg.solve_ex(weighted @ design, weighted @ nearness[..., None]).result
        relief = (nearness - (design @ plane)[..., 0]).abs()
    return relief
