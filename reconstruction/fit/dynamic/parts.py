"""A moving thing, as the start hands it to the fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise

from torch import Tensor

from ...scene import Gaussians
from ...skinning import Motions, rotated
from .bones import Bones


@dataclass(frozen=True)
class Part:
    """Surfels with bones of their own, at rest as they stand in one frame."""

    surfels: Gaussians
    bones: Bones
    motions: Motions  # [N, B]
    frame: int

    def resting(self) -> Part:
        return replace(self, motions=self.motions[[self.frame] * len(self.motions.wxyz)])

    def scaled(self, factor: float, eyes: Tensor) -> Part:
        """A part `factor` times as large and as far from each of the eyes [N, 3], to which it looks the same."""
        eye, wxyz = eyes[self.frame], self.motions.wxyz
        return Part(
            replace(self.surfels, means=eye.lerp(self.surfels.means, factor), scales=factor * self.surfels.scales),
            replace(self.bones, centres=eye.lerp(self.bones.centres, factor), scales=factor * self.bones.scales),
            Motions(wxyz, (eyes[:, None] - rotated(wxyz, eye)).lerp(self.motions.translations, factor)),
            self.frame,
        )


def outward(rest: int, frames: int) -> list[tuple[int, int]]:
    """Steps (from, to) that reach every frame from `rest`: on to the last, and then back to the first."""
    return [*pairwise(range(rest, frames)), *pairwise(range(rest, -1, -1))]
