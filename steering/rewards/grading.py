"""From a comparison to a score, in natural log units, with the guards that stop a useless clip from winning."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...reconstruction.scene import Views
from .comparison import Comparison, shrunk
from .score import Score, Verdict
from .timeline import over_time

LOWEST = -6.0  # the value of a clip without parallax, and of a view that no other one overlaps
NOISE = 0.01  # of the features: no error counts as smaller
DOUBTFUL = 0.03  # the least confident share of the pixels, which is left out as in the paper
ENOUGH_OVERLAP = 0.6  # with less of a view seen by others, the shortfall counts as wholly wrong
SUBJECT = 0.15  # the share of a view that may be masked as moving before the mask stops excusing it
MASKED_COST = 1.0  # of masking a whole view
HALF_BROKEN = 0.25  # the error that shows as 0.5 in the error map


def view_errors(comparison: Comparison, views: Views) -> Tensor:
    """Each view's error [N], from 0 to 1."""
    error, size = comparison.error, (comparison.error.shape[1], comparison.error.shape[2])
    sample = views.confidence[:, ::2, ::2].flatten()
    weights = comparison.seen * shrunk(
        views.confidence >= sample.kthvalue(1 + int(DOUBTFUL * len(sample))).values, size
    )
    moving = torch.zeros_like(error) if views.moving is None else shrunk(views.moving, size)

    # A mask only caps an error, above that of what stands still, and the cap lifts as the mask grows.
    masked = moving.mean((1, 2))
    cap = (_mean(error, weights * (1 - moving)) + NOISE) * (2 + (masked / SUBJECT) ** 4)
    charged = _mean(error.lerp(error.minimum(cap[:, None, None]), moving), weights)
    shortfall = (1 - comparison.seen.mean((1, 2)) / ENOUGH_OVERLAP).clamp_min(0)
    return ((charged + NOISE) * (MASKED_COST * masked).exp()).lerp(torch.ones_like(charged), shortfall**2)


def graded(
    errors: Tensor, merit: Tensor, comparison: Comparison, indices: Sequence[int], count: int, verdict: Verdict
) -> Score:
    """The score of `count` frames, from the errors [N] of the views at `indices` and the clip's merit."""
    curve = (merit - errors.log()).nan_to_num(LOWEST).clamp_min(LOWEST).cpu()
    broken = (comparison.seen * (1 - 1 / (1 + (comparison.error / HALF_BROKEN) ** 2))).cpu()
    return Score(float(curve.mean()), verdict, over_time(broken, indices, count), over_time(curve, indices, count))


def without_parallax(count: int) -> Score:
    return Score(LOWEST, "no_parallax", torch.zeros(count, 1, 1), torch.full((count,), LOWEST))


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """The weighted means [N] of maps [N, h, w]; 1 where nothing has weight."""
    return ((values * weights).sum((1, 2)) + 1e-6) / (weights.sum((1, 2)) + 1e-6)
