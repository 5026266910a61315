"""The one loop of gradient steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch
from torch import Tensor

from ..progress import Progress, each

LAST_RATE = 0.03  # the share of each learning rate that is left at the end


class Learner(Protocol):
    def step(self, done: float) -> None:
        """Follow the gradients and clear them, when the share `done` of the fit is over."""


@contextmanager
def learning() -> Iterator[None]:
    """Gradients, even inside ComfyUI's inference mode. Make all that a fit uses in here, with `owned`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def owned(values: Tensor, device: torch.device) -> Tensor:
    """A copy that gradients can pass, which they cannot where a tensor was made in inference mode."""
    return values.detach().to(device, copy=True, memory_format=torch.contiguous_format)


class Adam:
    """Adam on one group of tensors, at a rate that falls along the fit."""

    def __init__(self, tensors: Sequence[Tensor], rate: float, *, start: float = 0.0, eps: float = 1e-15) -> None:
        """Nothing moves until the share `start` of the fit is over."""
        self.optimiser, self.rate, self.start = torch.optim.Adam(tensors, rate, (0.9, 0.99), eps), rate, start

    def step(self, done: float) -> None:
        self.optimiser.param_groups[0]["lr"] = self.rate * LAST_RATE ** (done**2)
        if done >= self.start:
            self.optimiser.step()
        self.optimiser.zero_grad()


def optimise(
    loss: Callable[[int, float], Tensor], learners: Sequence[Learner], views: int, steps: int, progress: Progress
) -> None:
    """Lower `loss(view, done)`, a view a step. Every view has its turn before any has another, in a seeded order."""
    generator = torch.Generator().manual_seed(0)
    turns: list[int] = []
    for step in each(range(steps), progress):
        turns = turns or torch.randperm(views, generator=generator).tolist()
        loss(turns.pop(), step / steps).backward()
        for learner in learners:
            learner.step(step / steps)
