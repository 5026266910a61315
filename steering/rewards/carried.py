"""Dyn-MEt3R's comparison: each view against what depth and the cameras carry over to it from other views.

Each pixel looks itself up in its sources, which leaves no holes between points.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ...reconstruction.progress import Progress, each
from ...reconstruction.scene import Views
from .comparison import HIDDEN, Comparison, depth_at, shrunk, unlikeness

Sources = Sequence[list[int]]


@dataclass(frozen=True)
class Sightings:
    """Where the pixels of one view lie in its S sources."""

    sources: list[int]
    places: Tensor  # [S, h, w, 2], from -1 to 1 over the picture
    weights: Tensor  # [S, h, w], 0 where the source does not show the pixel's surface

    def carried(self, maps: Tensor, mode: str) -> Tensor:
        """The sources' values [S, C, h, w] at those places, from all the views' maps [N, C, H, W]."""
        places = self.places.to(maps.device)
        return grid_sample(maps[self.sources].float(), places, mode, padding_mode="border", align_corners=False)

    def mean(self, values: Tensor) -> Tensor:
        """Values [..., S, h, w] averaged over the sources that show each pixel."""
        return (self.weights * values).sum(-3) / self.weights.sum(0).clamp_min(1e-6)


def carry_pictures(views: Views, pictures: Tensor, sources: Sources, progress: Progress) -> Tensor:
    """Each of pictures [N, H, W, 3] in its sources' colours. What moves, or is not seen by them, keeps its own."""
    size, colours = (pictures.shape[1], pictures.shape[2]), pictures.permute(0, 3, 1, 2).contiguous()
    stands, drawn = 1 - shrunk(_moving(views), size), torch.empty_like(colours)
    for view, found in enumerate(_sightings(views, size, sources, progress)):
        theirs = found.mean(found.carried(colours, "bicubic").transpose(0, 1))
        drawn[view] = colours[view].lerp(theirs.clamp(0, 1), found.weights.amax(0) * stands[view])
    return drawn.permute(0, 2, 3, 1)


def compare_carried(views: Views, own: Tensor, drawn: Tensor, sources: Sources, progress: Progress) -> Comparison:
    """Compare the views' features [N, C, h, w] with their sources' features, and with those of the carried pictures.

    The first is the paper's error. It is blind to slips well under a network's patch, which the second sees.
    """
    errors, shares = [], []
    for view, found in enumerate(_sightings(views, (own.shape[2], own.shape[3]), sources, progress)):
        carried, redrawn = (
            unlikeness(own[view, None], other).to(found.weights.device)
            for other in (found.carried(own, "bilinear"), drawn[view, None])
        )
        errors.append(found.mean(carried + redrawn) / 2)
        shares.append(found.weights.amax(0))
    return Comparison(torch.stack(errors), torch.stack(shares))


def _sightings(views: Views, size: tuple[int, int], sources: Sources, progress: Progress) -> Iterator[Sightings]:
    points, moving = views.cameras.unproject(depth_at(views, size)), _moving(views)
    cameras, stands = views.cameras.resized(2, 2), 1 - shrunk(moving, size)
    for view, others in enumerate(each(sources, progress)):
        pixels, distance = cameras[others].project(points[view].flatten(0, 1))
        places, distance = (pixels - 1).nan_to_num(2).clamp(-2, 2).view(-1, *size, 2), distance.view(-1, *size)
        surfaces = torch.stack([views.depth[others], moving[others]], 1)
        depth, moves = grid_sample(surfaces, places, "nearest", align_corners=False).unbind(1)
        visible = (places.abs().amax(3) < 1) & (distance > 0) & (depth > HIDDEN * distance)
        yield Sightings(others, places, visible * (1 - moves * stands[view]))  # a subject hides what stands behind it


def _moving(views: Views) -> Tensor:  # [N, h, w], bool
    return torch.zeros_like(views.depth, dtype=torch.bool) if views.moving is None else views.moving
