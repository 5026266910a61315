"""Dyn-MEt3R's comparison: each view's features against those that depth and the cameras carry over from others."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ...reconstruction.progress import Progress, each
from ...reconstruction.scene import Views
from .comparison import HIDDEN, Comparison, depth_at, shrunk, unlikeness


def compare_carried(views: Views, maps: Tensor, sources: Sequence[Sequence[int]], progress: Progress) -> Comparison:
    """Compare feature maps [N, C, h, w]. Each pixel looks itself up in its `sources`, which leaves no holes."""
    height, width = maps.shape[2:]
    home, views = views.depth.device, _on(maps.device, views)
    points = views.cameras.unproject(depth_at(views, (height, width)))  # [N, h, w, 3]
    moving = torch.zeros_like(views.depth) if views.moving is None else views.moving.float()
    surfaces, stands = torch.stack([views.depth, moving], 1), 1 - shrunk(moving, (height, width))
    cameras, errors, shares = views.cameras.resized(2, 2), [], []
    for view, others in enumerate(each([list(others) for others in sources], progress)):
        pixels, distance = cameras[others].project(points[view].flatten(0, 1))
        places = (pixels - 1).nan_to_num(2).clamp(-2, 2).view(-1, height, width, 2)  # from -1 to 1 over the picture
        distance = distance.view(-1, height, width)
        depth, moves = grid_sample(surfaces[others], places, "nearest", align_corners=False).unbind(1)
        visible = (places.abs().amax(3) < 1) & (distance > 0) & (depth > HIDDEN * distance)
        weights = visible * (1 - moves * stands[view])  # [S, h, w]; a subject hides what stands behind it
        carried = grid_sample(maps[others].float(), places, padding_mode="border", align_corners=False)
        errors.append((weights * unlikeness(maps[view, None], carried)).sum(0) / weights.sum(0).clamp_min(1e-6))
        shares.append(weights.amax(0))
    return Comparison(torch.stack(errors).to(home), torch.stack(shares).to(home))


def _on(device: torch.device, views: Views) -> Views:
    poses, intrinsics = views.cameras.world_to_camera.to(device), views.cameras.intrinsics.to(device)
    cameras = replace(views.cameras, world_to_camera=poses, intrinsics=intrinsics)
    moving = None if views.moving is None else views.moving.to(device)
    return Views(cameras, views.depth.to(device), views.confidence.to(device), moving)
