"""From a comparison to a score in natural log units, such that hiding pixels from the comparison does not pay."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...reconstruction.scene import DOUBTFUL, Views
from .comparison import Comparison, shrunk
from .score import Score
from .timeline import over_time

LOWEST = -7.0  # the value of a clip without parallax, and of views that do not overlap
NOISE = 0.02  # of the features: no error counts as smaller
ENOUGH_OVERLAP = 0.6  # the share of a view that others must show; with less its value fades to LOWEST
SUBJECT = 0.15  # the share of a view that may be masked as moving before the mask stops excusing it
MASKED_COST = 0.5  # of masking a whole view
HALF_BROKEN = 0.3  # the error that shows as 0.5 in the error map


def graded(comparison: Comparison, views: Views, merit: Tensor, indices: Sequence[int], count: int) -> Score:
    """The score of `count` frames, from the views of those at `indices` and the merit of the clip."""
    errors = view_errors(comparison, views)
    shortfall = (1 - comparison.seen.mean((1, 2)) / ENOUGH_OVERLAP).clamp_min(0).square()
    # The value takes the log of the mean error: a mean of logs would pay for repeating a few frames.
    errors, shortfall = (torch.cat([values, values.mean()[None]]) for values in (errors, shortfall))
    above = ((merit - errors.log() - LOWEST) * (1 - shortfall)).nan_to_num(0, 0, 0).clamp_min(0)
    values = LOWEST + above.cpu()
    broken = (comparison.seen * (1 - 1 / (1 + (comparison.error / HALF_BROKEN) ** 2))).cpu()
    return Score(float(values[-1]), "ok", over_time(broken, indices, count), over_time(values[:-1], indices, count))


def without_parallax(count: int) -> Score:
    return Score(LOWEST, "no_parallax", torch.zeros(count, 1, 1), torch.full((count,), LOWEST))


def beyond_repair(count: int) -> Score:
    return Score(LOWEST, "too_dynamic", torch.ones(count, 1, 1), torch.full((count,), LOWEST))


def view_errors(comparison: Comparison, views: Views) -> Tensor:
    """Each view's error [N], over the pixels that other views show."""
    error, (_, height, width) = comparison.error, comparison.error.shape
    sample = views.confidence[:, ::4, ::4].flatten()
    sure = views.confidence >= sample.kthvalue(1 + int(DOUBTFUL * len(sample))).values
    weights = comparison.seen * shrunk(sure, (height, width))
    moving = torch.zeros_like(error) if views.moving is None else shrunk(views.moving, (height, width))

    # A mask only caps an error, above that of what stands still, and the cap lifts as the mask grows.
    masked = moving.mean((1, 2))
    cap = (_mean(error, weights * (1 - moving)) + NOISE) * (2 + (masked / SUBJECT) ** 4)
    charged = _mean(error.lerp(error.minimum(cap[:, None, None]), moving), weights)
    return (charged + NOISE) * (MASKED_COST * masked).exp()


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted means [N] of maps [N, h, w]; 1 where nothing has weight."""
    return ((values * weights).sum((1, 2)) + 1e-6) / (weights.sum((1, 2)) + 1e-6)
