"""Who goes on from a checkpoint."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .resamplers import Resampler


@dataclass(frozen=True)
class Offspring:
    parent: int
    renoise: float | None = None  # None is the parent itself; the others are forks, as `Host.fork` makes them

    @property
    def move(self) -> str:
        return "keep" if self.renoise is None else "renoise" if self.renoise else "copy"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    size: int  # how many particles leave it
    select: Callable[[Tensor, int, torch.Generator], list[Offspring]]  # from log weights [K] and `size`


def resample(
    resampler: Resampler, renoise: float, log_weights: Tensor, size: int, generator: torch.Generator
) -> list[Offspring]:
    """The paper's step: every particle is replaced by a fork of one drawn by weight."""
    if not log_weights.isfinite().any():
        return [Offspring(parent) for parent in range(size)]
    return [Offspring(parent, renoise) for parent in resampler(log_weights, generator).tolist()]


def beam(keep: int, renoise: float, log_weights: Tensor, size: int, generator: torch.Generator) -> list[Offspring]:
    """The best go on untouched, and their forks fill the other places. A tie goes to the earlier particle."""
    scored = int(log_weights.isfinite().sum())
    best = log_weights.argsort(descending=True, stable=True)[: max(1, min(keep, scored))].tolist()
    return [Offspring(best[i % len(best)], None if i < len(best) else renoise) for i in range(size)]
