"""Pictures of Gaussians and surfels: `draw` for fitting, and `render` for looking."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..cameras import Cameras
from ..progress import Progress, each, silent
from ..scene import Gaussians
from . import accelerated, compositing
from .culling import culled
from .projection import Splats, project, rotations_of


@dataclass(frozen=True)
class Picture:
    """One view on the Gaussians' device, with gradients to the Gaussians, the channels and the camera."""

    channels: Tensor  # [H, W, C], over zero and not clamped
    depth: Tensor  # [H, W], the mean z-depth of the centres of what is drawn, and 0 where nothing is
    alpha: Tensor  # [H, W]
    normals: Tensor | None  # [H, W, 3], in the world, facing the camera, and times alpha
    splats: Splats  # what densification watches


@dataclass(frozen=True)
class Rendering:
    """On the CPU."""

    colour: Tensor  # [N, H, W, 3], over black
    depth: Tensor  # [N, H, W], as in Picture
    alpha: Tensor  # [N, H, W]


def draw(
    gaussians: Gaussians,
    camera: Cameras,
    channels: Tensor | None = None,
    *,
    surfels: bool = False,
    normals: bool = False,
) -> Picture:
    """One camera's picture of any `channels` [G, C], or else of the colours.

    A normal is a Gaussian's third axis. As `surfels` they have no extent along it, and each ray meets them exactly.
    """
    rotations = rotations_of(gaussians.wxyz)
    splats = project(gaussians, rotations, camera, surfels)
    parts = [gaussians.colours if channels is None else channels, splats.depth[:, None]]
    parts.append(torch.ones_like(parts[1]))
    if normals:
        normal, towards = rotations[:, 2].T, camera.centres.to(rotations) - gaussians.means
        parts.append(torch.where((normal * towards).sum(1, keepdim=True) > 0, normal, -normal))
    backend = (
        accelerated if rotations.dtype == torch.float32 and accelerated.available(rotations.device) else compositing
    )
    image = backend.composite(splats, torch.cat(parts, 1), camera.width, camera.height)
    channels, depth, alpha, *facing = image.split([part.shape[1] for part in parts], 2)
    return Picture(channels, (depth / alpha.clamp_min(1e-8))[..., 0], alpha[..., 0], next(iter(facing), None), splats)


@torch.no_grad()
def render(gaussians: Gaussians, cameras: Cameras, progress: Progress = silent) -> Rendering:
    """Draw every view, on the Gaussians' device."""
    views = torch.empty(len(cameras), cameras.height, cameras.width, 5, dtype=gaussians.means.dtype)
    for index in each(range(len(cameras)), progress):
        picture = draw(culled(gaussians, cameras[index]), cameras[index])
        views[index] = torch.dstack([picture.channels.clamp(0, 1), picture.depth, picture.alpha.clamp(0, 1)])
    return Rendering(views[..., :3], views[..., 3], views[..., 4])
