"""From a model's name to a feature extractor or a reconstructor that is ready to use, for nodes and command alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .progress import Progress, portion, silent
from .scene import Reconstructor
from .weights import table

if TYPE_CHECKING:
    from .features import Features

FEATURES = {"dinov2-small": (table.DINOV2,), "dino-featup": (table.FEATUP, table.DINO)}
MVDUST3R = {"s1": table.MVDUST3R_S1, "s2": table.MVDUST3R_S2}
DEPTH_ANYTHING = {"base": table.DEPTH_ANYTHING_BASE, "small": table.DEPTH_ANYTHING_SMALL}
FLOWS = ("dis", "raft")


@dataclass(frozen=True)
class Shelf:
    """Each method imports its own libraries, so that a missing one stops no other."""

    folders: Sequence[Path]  # to look in; downloads go into the first
    dtype: torch.dtype
    place: Callable[[Any], Any]  # a network on the CPU, to that network as a `Placed`
    progress: Progress = silent

    def path(self, entry: table.Weights) -> Path:
        from .weights.fetching import locate

        return locate(entry, self.folders, portion(self.progress, 0, 0.8))

    def features(self, name: str) -> Features:
        from .features import Dinov2Features, FeatUpFeatures
        from .weights.loading import load_dinov2, load_featup, needs_dino

        path = self.path(FEATURES[name][0])
        if name == "dinov2-small":
            return Dinov2Features(self.place(load_dinov2(path, self.dtype)))
        dino = self.path(table.DINO) if needs_dino(path) else None
        return FeatUpFeatures(self.place(load_featup(path, dino, self.dtype)))

    def mvdust3r(self, checkpoint: str = "s1", **settings: int) -> Reconstructor:
        from .learned import MvDust3rReconstructor
        from .weights.loading import load_mvdust3r

        network = load_mvdust3r(self.path(MVDUST3R[checkpoint]), self.dtype, portion(self.progress, 0.8, 1))
        return MvDust3rReconstructor(self.place(network), **settings)

    def monst3r(
        self, flow: str = "dis", sam2: bool = False, mask: Tensor | None = None, **settings: Any
    ) -> Reconstructor:
        from .learned import Monst3rReconstructor
        from .weights.loading import load_monst3r

        motion = self.motion_finders(flow, sam2)
        network = load_monst3r(self.path(table.MONST3R), self.dtype, portion(self.progress, 0.8, 1))
        return Monst3rReconstructor(self.place(network), *motion, mask=mask, **settings)

    def motion_finders(self, flow: str, sam2: bool) -> tuple[Any, Any]:
        """The flow, and SAM 2 or None, for a reconstructor that masks what moves."""
        from .learned import DisFlow, RaftFlow
        from .weights.loading import load_raft, load_sam2

        return (
            RaftFlow(self.place(load_raft(self.path(table.RAFT)))) if flow == "raft" else DisFlow(),
            self.place(load_sam2(self.path(table.SAM2), self.dtype)) if sam2 else None,
        )
