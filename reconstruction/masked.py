"""What every reconstructor does with masks of what moves: take a user's, and splat the scene without it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from .cameras import Cameras
from .errors import SteerXError
from .holes import filled
from .maps import resized
from .progress import Progress, each, portion
from .scene import Gaussians
from .splatting import splat_views

MARGIN = 0.012  # in longer sides: the rim of a moving thing, whose colour and depth bleed into the background
UNFIT_MASK = "The mask must be one image or one for each of {} frames, not {}."
ALL_MOVING = "Every pixel is masked as moving, so there is no still scene to lift."


def given_masks(mask: Tensor | None, frames: Tensor, used: Sequence[int], width: int, height: int) -> Tensor:
    """A user's mask [T, H, W] or [1, H, W] of any size as bool [N, height, width] for the frames used; or empty."""
    if mask is None:
        return torch.zeros(1, height, width, dtype=torch.bool).expand(len(used), -1, -1)
    mask = mask[None] if mask.ndim == 2 else mask
    if mask.ndim != 3 or len(mask) not in (1, len(frames)) or 0 in mask.shape:
        raise SteerXError(UNFIT_MASK.format(len(frames), list(mask.shape)))
    rows = (mask[index, None, None].float() for index in (used if len(mask) > 1 else [0]))
    masks = [interpolate(row, (height, width), mode="bilinear", antialias=True)[0] > 0.5 for row in rows]
    return torch.cat(masks).expand(len(used), -1, -1)


def still_splats(
    images: Tensor, cameras: Cameras, depth: Tensor, confidence: Tensor, moving: Tensor, progress: Progress
) -> Gaussians:
    """What moves is painted over with the background beside it, a guess that any view of the real one replaces."""
    reach = max(1, round(MARGIN * max(depth.shape[1:])))
    backdrops = []
    for view in each(range(len(depth)), portion(progress, 0, 0.1)):
        wide = max_pool2d(moving[view, None].float(), 2 * reach + 1, 1, reach)[0] > 0
        holes = moving[view] if wide.all() else wide
        large = resized(holes.float(), images.shape[1:3]) > 0
        backdrops.append((filled(images[view], large), filled(depth[view], holes), confidence[view] * ~holes))
    images, depth, confidence = (torch.stack(maps) for maps in zip(*backdrops, strict=True))
    return splat_views(images, cameras, depth, confidence, range(len(depth)), portion(progress, 0.1, 1))
