"""Pictures of Gaussians."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..cameras import Cameras
from ..progress import Progress, each, silent
from ..scene import Gaussians
from .compositing import composite
from .projection import axes_of, project


@dataclass(frozen=True)
class Rendering:
    """On the CPU."""

    colour: Tensor  # [N, H, W, 3], over black
    depth: Tensor  # [N, H, W], the mean z-depth of what is drawn, and 0 where nothing is
    alpha: Tensor  # [N, H, W]


def render(gaussians: Gaussians, cameras: Cameras, progress: Progress = silent) -> Rendering:
    """Draw every view, on the Gaussians' device."""
    axes = axes_of(gaussians)
    views = torch.empty(len(cameras), cameras.height, cameras.width, 5, dtype=axes.dtype)
    for index in each(range(len(cameras)), progress):
        splats = project(gaussians, axes, cameras[index])
        depth = splats.depth[:, None]
        channels = torch.cat([gaussians.colours[splats.ids], depth, torch.ones_like(depth)], 1)
        views[index] = composite(splats, channels, cameras.width, cameras.height)
    alpha = views[..., 4]
    return Rendering(views[..., :3].clamp(0, 1), views[..., 3] / alpha.clamp_min(1e-8), alpha.clamp(0, 1))
