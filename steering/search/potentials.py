"""Potentials are log G = lambda * f(reward, ancestry). These are the f."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Ancestry:
    """What each particle inherits from the checkpoints along its line. Every field is [K]."""

    latest: Tensor  # the last reward, and 0 before the first
    best: Tensor  # the highest reward
    log_product: Tensor  # the sum of the log potentials that it was resampled by

    @staticmethod
    def empty(count: int) -> Ancestry:
        zeros = torch.zeros(count, dtype=torch.float64)
        return Ancestry(zeros, zeros - torch.inf, zeros)

    def after(self, rewards: Tensor, log_potentials: Tensor) -> Ancestry:
        """With one more checkpoint. A reward that failed leaves no trace."""
        scored = rewards.isfinite()
        return Ancestry(
            rewards.where(scored, self.latest),
            rewards.maximum(self.best).where(scored, self.best),
            self.log_product + log_potentials.where(scored, 0),
        )

    def __getitem__(self, parents: list[int]) -> Ancestry:
        return Ancestry(self.latest[parents], self.best[parents], self.log_product[parents])


Potential = Callable[[Tensor, Ancestry], Tensor]


def best_so_far(rewards: Tensor, ancestry: Ancestry) -> Tensor:
    return rewards.maximum(ancestry.best)


def difference(rewards: Tensor, ancestry: Ancestry) -> Tensor:
    return rewards - ancestry.latest


def importance(rewards: Tensor, ancestry: Ancestry) -> Tensor:
    return rewards


POTENTIALS: dict[str, Potential] = {"max": best_so_far, "diff": difference, "is": importance}


def spread(checkpoints: list[Tensor]) -> float:
    """The rewards' standard deviation between particles, pooled over checkpoints; 1 while they have not differed."""
    groups = [rewards[rewards.isfinite()] for rewards in checkpoints]
    groups = [group for group in groups if len(group) > 1]
    squares = sum(float((group - group[0]).var()) * (len(group) - 1) for group in groups)
    return (squares / sum(len(group) - 1 for group in groups)) ** 0.5 if squares else 1.0
