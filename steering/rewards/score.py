"""What a reward is, and what it gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

from torch import Tensor

from ...reconstruction.progress import Progress, silent

Verdict = Literal["ok", "no_parallax", "cut", "too_dynamic", "low_texture"]


def serves(verdict: Verdict, wants_travel: bool) -> bool:
    """Whether a clip with this verdict is what was asked for."""
    return verdict == "ok" or (verdict == "no_parallax" and not wants_travel)


@dataclass(frozen=True)
class Score:
    value: float  # higher is better
    verdict: Verdict = "ok"
    error_map: Tensor | None = None  # [T, h, w], coarse, over the whole frame: 0 is sound and 1 is broken geometry
    curve: Tensor | None = None  # [T], how good each frame is, in the units of the value
    wants_travel: bool = True  # False if a still camera was asked for, so that no_parallax is no fault


class Reward(Protocol):
    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        """Judge frames [T, H, W, 3]. The same frames always give the same score."""
