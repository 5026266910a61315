"""What a strategy gives the loop to run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from .potentials import Potential, importance
from .selection import Checkpoint


@dataclass(frozen=True)
class Plan:
    starts: int
    checkpoints: tuple[Checkpoint, ...] = ()
    potential: Potential = importance
    lambda_: float = 1.0
    in_spreads: bool = False
    # Of a plan that is still open: shown the first particle's `movement` at each step so far, until it gives a plan.
    decide: Callable[[list[Tensor]], Plan | None] | None = None

    def cost(self, last: int) -> tuple[int, int]:
        """Model calls (steps, summed over particles) and reward calls, where the last step is `last`."""
        sizes = [self.starts, *(checkpoint.size for checkpoint in self.checkpoints)]
        steps = [-1, *(checkpoint.step for checkpoint in self.checkpoints), last]
        model_calls = sum(size * (end - start) for size, start, end in zip(sizes, steps, steps[1:], strict=False))
        return model_calls, sum(size for size in sizes if size > 1)
