"""At which steps to look. Steps count from 0."""

import math
from collections.abc import Callable, Iterable, Sequence

FORMED = 0.95  # at a higher noise level a prediction shows too little to judge


def between(low: float, high: float, count: int) -> list[float]:
    return [low + (high - low) * i / max(count - 1, 1) for i in range(count)]


SCHEDULES: dict[str, Callable[[int], list[float]]] = {
    "early": lambda count: between(0.2, 0.4, count),
    "linear": lambda count: [i / (count + 1) for i in range(1, count + 1)],
    "later": lambda count: between(0.6, 0.8, count),
}


def scheduled(name: str, count: int, noise_levels: Sequence[float]) -> list[int]:
    """The paper's steps, floor(f (T - 1)), each put off until there is something to judge."""
    last = len(noise_levels) - 1
    return when_formed((math.floor(fraction * last + 1e-9) for fraction in SCHEDULES[name](count)), noise_levels)


def when_formed(wanted: Iterable[int], noise_levels: Sequence[float]) -> list[int]:
    """Each wanted step moved to the first free one from there on that has formed. None is the last step."""
    free = (step for step, level in enumerate(noise_levels[:-1]) if level <= FORMED)
    found = (next((step for step in free if step >= earliest), None) for earliest in wanted)
    return [step for step in found if step is not None]
