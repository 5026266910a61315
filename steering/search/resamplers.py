"""Resamplers take log weights [K] and give ancestor indices [K]. A weight of zero is never drawn."""

from collections.abc import Callable

import torch
from torch import Tensor

Resampler = Callable[[Tensor, torch.Generator], Tensor]


def multinomial(log_weights: Tensor, generator: torch.Generator) -> Tensor:
    """K independent draws."""
    return inverse_cdf(log_weights, torch.rand(len(log_weights), generator=generator).sort().values)


def systematic(log_weights: Tensor, generator: torch.Generator) -> Tensor:
    """Particle i gets floor or ceil of K * w_i offspring."""
    count = len(log_weights)
    offsets = torch.arange(count, dtype=torch.float64) + torch.rand((), generator=generator)
    return inverse_cdf(log_weights, offsets / count)


def inverse_cdf(log_weights: Tensor, quantiles: Tensor) -> Tensor:
    cdf = log_weights.double().softmax(0).cumsum(0)
    return torch.searchsorted(cdf / cdf[-1], quantiles.double(), right=True)


RESAMPLERS: dict[str, Resampler] = {"multinomial": multinomial, "systematic": systematic}
