"""What a clip earns besides consistency, in natural log units. Without it a frozen or blurred clip would win."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...reconstruction.frames import evenly
from ...reconstruction.scene import Views
from .travel import parallax

PARALLAX_POWER = 0.8  # the error grows more slowly than this with speed, so slowing down does not pay
AMPLE_PARALLAX = 0.3  # more than this adds little
CRISP = 0.6  # the sharpness of a photograph; more is noise, and earns nothing
STILLNESS_COST = 3.5  # of a tripod shot in which nothing happens: more than the error that a subject adds
CHANGED = 0.1  # a step in colour
LIVELY = 0.003  # the share of the picture that a small subject changes
DRIFT = 7  # a colour that is still found in a window of this side has only drifted


def travel_merit(views: Views, pictures: Tensor) -> Tensor:
    shown = parallax(views, pictures)
    return PARALLAX_POWER * (shown / (1 + shown / AMPLE_PARALLAX)).clamp_min(1e-4).log()


def sharpness_merit(pictures: Tensor) -> Tensor:
    """At most 0. Steps over one pixel of pictures [N, H, W, 3] against those over four: 1 at a hard edge, to 1/4."""
    grey = pictures.mean(3)
    near, far = (
        (grey[:, gap:] - grey[:, :-gap]).square().mean() + (grey[..., gap:] - grey[..., :-gap]).square().mean()
        for gap in (1, 4)
    )
    return (4 * near / (far + 1e-9)).clamp(0.25, CRISP).div(CRISP).log()


def subject_merit(pictures: Tensor) -> Tensor:
    """At most 0, which pictures [N, H, W, 3] earn if something moves in them while the edges round it stand."""
    few = pictures[evenly(len(pictures), 5)].permute(0, 3, 1, 2)
    before, after = few[:-1], few[1:]
    low, high = _colour_range(before, DRIFT)
    changed = (torch.maximum(after - high, low - after).amax(1) > CHANGED).float().mean()

    low, high = _colour_range(before, 3)
    contrast, change = (high - low).amax(1), (after - before).abs().amax(1)
    edges = contrast > CHANGED
    standing = (edges & (change < contrast / 8)).sum() / edges.sum().clamp_min(1)
    return STILLNESS_COST * ((1 - (-changed / LIVELY).exp()) * ((standing - 0.25) / 0.25).clamp(0, 1) - 1)


def _colour_range(images: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The least and the largest values in the window round each pixel of images [N, 3, H, W]."""
    return -max_pool2d(-images, side, 1, side // 2), max_pool2d(images, side, 1, side // 2)
