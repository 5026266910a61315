"""Leaving out, before they are projected, the Gaussians that a view cannot show."""

import math

import torch

from ..cameras import Cameras
from ..scene import Gaussians
from .projection import BLUR, FAINTEST, GUARD_BAND

WIDEST = math.sqrt(-2 * math.log(FAINTEST))  # the standard deviations that an opaque Gaussian reaches
WORTH = 0.7  # where over this share is left, picking it out costs more than it saves


def culled(gaussians: Gaussians, camera: Cameras) -> Gaussians:
    """Gaussians with the same picture: at least all whose spheres touch the four sides of the view."""
    lens, pose = camera.intrinsics[0].to(gaussians.means), camera.world_to_camera[0, :3].to(gaussians.means)
    focal, principal, size = lens.diagonal()[:2], lens[:2, 2], lens.new_tensor([camera.width, camera.height])
    edges = torch.cat([principal, size - principal]) + WIDEST * math.sqrt(BLUR)  # in pixels from the axis
    sides = (edges / focal.repeat(2))[:, None] * pose[2] + torch.cat([pose[:2], -pose[:2]])  # [4, 4], positive within
    steepest = ((edges.abs() + GUARD_BAND * size.repeat(2)) / focal.repeat(2)).max()
    radii = gaussians.scales @ (WIDEST * (1 + steepest**2).sqrt()).repeat(3)  # or more
    ids = (torch.addmm(sides[:, 3:], sides[:, :3], gaussians.means.T).amin(0) + radii > 0).nonzero()[:, 0]
    if len(ids) > WORTH * len(gaussians):
        return gaussians
    return Gaussians(*(part.index_select(0, ids) for part in vars(gaussians).values()))
