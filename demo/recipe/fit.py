"""The training loop that both networks share."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor, nn

from .muon import Muon
from .speed import mixed_precision

WARM_UP_STEPS, DECAY_SHARE, SAVE_SECONDS = 100, 0.7, 30

Schedule = Iterable[float]
"""For each step, the share of training that is done before it."""


def by_steps(steps: int) -> Iterator[float]:
    return (step / steps for step in range(steps))


def by_clock(seconds: float) -> Iterator[float]:
    """The clock starts after two steps, which compile the kernels."""
    yield from (0.0, 0.0)
    start = time.monotonic()
    while (done := (time.monotonic() - start) / seconds) < 1:
        yield done


def fit(
    model: nn.Module,
    optimiser: Muon,
    loss_at: Callable[[int, float], Tensor],
    peak_rate: float,
    schedule: Schedule,
    path: Path,
) -> None:
    """Minimise `loss_at(step, done)`: warm the rate up, hold it, then decay it, saving as it goes."""
    device, saved = next(model.parameters()).device, time.monotonic()
    for step, done in enumerate(schedule):
        with mixed_precision(device):
            loss = loss_at(step, done)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step(peak_rate * min((step + 1) / WARM_UP_STEPS, 1, (1 - done) / DECAY_SHARE + 0.01))
        model.zero_grad()
        if time.monotonic() - saved > SAVE_SECONDS:
            print(f"step {step} at {done:.2f}: loss {loss.item():.4f}", flush=True)
            _save(model, path)
            saved = time.monotonic()
    _save(model, path)


def _save(model: nn.Module, path: Path) -> None:
    partial = path.with_suffix(".tmp")
    save_file({name: value.half().contiguous() for name, value in model.state_dict().items()}, partial)
    partial.replace(path)
