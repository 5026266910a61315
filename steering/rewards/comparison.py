"""What both MEt3R rewards find: how unlike each view is to what the other views say of it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ...reconstruction.maps import resized
from ...reconstruction.scene import Views

HIDDEN = 0.85  # a surface at less than this share of a point's depth hides it


@dataclass(frozen=True)
class Comparison:
    """N views at the size of the feature maps, in time order."""

    error: Tensor  # [N, h, w], from 0 to about 1; meaningless where nothing is seen
    seen: Tensor  # [N, h, w], from 0 to 1: how far other views show the pixel's surface


def unlikeness(first: Tensor, second: Tensor) -> Tensor:
    """The error [N, h, w] between feature maps [N, C, h, w]. Features that are zero or not finite match nothing."""
    first, second = first.float(), second.float()
    lengths = (first.square().sum(1) * second.square().sum(1)).sqrt()
    return 1 - (torch.linalg.vecdot(first, second, dim=1) / lengths).nan_to_num(0, 0, 0).clamp(0, 1)


def with_colours(comparison: Comparison, pictures: Tensor, drawn: Tensor) -> Comparison:
    """Add how far pictures [N, H, W, 3] differ from their redrawn copies: features overlook grain and flicker."""
    _, height, width = comparison.error.shape
    return Comparison(comparison.error + shrunk((drawn - pictures).abs().mean(3), (height, width)), comparison.seen)


def shrunk(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Masks or shares [N, H, W] as shares [N, h, w]."""
    return resized(maps.float(), size, "area")


def depth_at(views: Views, size: tuple[int, int]) -> Tensor:
    """Depth [N, h, w] at another size, with nothing made up between a near surface and a far one."""
    smooth, blocky = (resized(views.depth, size, mode) for mode in ("bilinear", "nearest-exact"))
    return torch.where((smooth / blocky - 1).abs() < 0.03, smooth, blocky)
