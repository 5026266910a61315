"""Several rewards as one."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ...reconstruction.errors import SteerXError
from ...reconstruction.maps import resized
from ...reconstruction.progress import Progress, portion, silent
from .score import Reward, Score


@dataclass(frozen=True)
class Combine:
    """A weighted sum. A part of weight 0 is not run, and one of negative weight gives no verdict or error map."""

    parts: tuple[tuple[Reward, float], ...]

    def __post_init__(self) -> None:
        weights = [weight for _, weight in self.parts]
        if not all(map(math.isfinite, weights)) or not any(weights):
            raise SteerXError(f"Combine needs finite weights, at least one of which is not 0, and got {weights}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        parts = [(reward, weight) for reward, weight in self.parts if weight]
        scores = [
            (reward(frames, portion(progress, index / len(parts), (index + 1) / len(parts))), weight)
            for index, (reward, weight) in enumerate(parts)
        ]
        wanted = [score for score, weight in scores if weight > 0]
        return Score(
            value=sum(weight * score.value for score, weight in scores),
            verdict=next((score.verdict for score in wanted if score.verdict != "ok"), "ok"),
            error_map=_worst([score.error_map for score in wanted if score.error_map is not None]),
            curve=_summed(scores, len(frames)),
            wants_travel=all(score.wants_travel for score in wanted),
        )


def _worst(maps: list[Tensor]) -> Tensor | None:
    """The largest error [T, h, w] that any of the maps shows, at the finest of their sizes."""
    if not maps:
        return None
    size = max((errors.shape[1:] for errors in maps), key=math.prod)
    return torch.stack([resized(errors.float().cpu(), size) for errors in maps]).amax(0)


def _summed(scores: list[tuple[Score, float]], count: int) -> Tensor | None:
    """The weighted sum [T] of the curves. A part that has none counts with its value in every frame."""
    if all(score.curve is None for score, _ in scores):
        return None
    total = torch.zeros(count)
    for score, weight in scores:
        total += weight * (score.value if score.curve is None else score.curve.cpu())
    return total
