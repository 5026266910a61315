"""Nodes for the reconstructors that run a network."""

from typing import Any

from torch import Tensor

from ..reconstruction import shelf
from ..reconstruction.scene import Reconstructor
from ..reconstruction.weights import table
from . import host
from .base import Inputs, RunsFirst, choice, integer, socket
from .reconstruct import MASK_INPUT, ReconstructorNode

MOTION_INPUTS = {
    "flow": choice(shelf.FLOWS, f"The optical flow that finds what moves. dis needs no weights. {table.RAFT.terms}"),
    "sam2": socket("BOOLEAN", f"Complete the masks of what moves with SAM 2. {table.SAM2.terms}", default=False),
}
SIZE_TOOLTIP = "The longer side, in pixels, at which the network sees the frames."


class MvDust3r(RunsFirst, ReconstructorNode):
    TITLE = "MV-DUSt3R+ Reconstructor"
    DESCRIPTION = f"The paper's reconstructor for still scenes. {table.MVDUST3R_S1.terms}"

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        terms = " ".join(entry.terms for entry in shelf.MVDUST3R.values())
        return {
            "required": {
                "checkpoint": choice(shelf.MVDUST3R, f"The paper uses s1. Downloaded on first use. {terms}"),
                "views": integer(
                    8, 4, 24, "The most frames that the network sees. The others are placed between them."
                ),
                "size": integer(224, 32, 1024, f"{SIZE_TOOLTIP} It was trained at 224.", step=16),
            }
        }

    def run(self, **settings: Any) -> tuple[Reconstructor]:
        return (host.current().shelf().mvdust3r(**settings),)


class Monst3r(RunsFirst, ReconstructorNode):
    TITLE = "MonST3R Reconstructor"
    DESCRIPTION = f"The paper's reconstructor for scenes in which things move. {table.MONST3R.terms}"

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        size = integer(512, 32, 1024, f"{SIZE_TOOLTIP} It was trained at 512. {table.MONST3R.terms}", step=16)
        return {"required": {"size": size, **MOTION_INPUTS}, "optional": MASK_INPUT}

    def run(self, **settings: Any) -> tuple[Reconstructor]:
        return (host.current().shelf().monst3r(**settings),)


class DepthAnything(RunsFirst, ReconstructorNode):
    TITLE = "Depth Anything 3 Reconstructor"
    DESCRIPTION = f"Runs the Depth Anything 3 of recent ComfyUI versions. {table.DEPTH_ANYTHING_BASE.terms}"

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        terms = " ".join(entry.terms for entry in shelf.DEPTH_ANYTHING.values())
        model = choice(shelf.DEPTH_ANYTHING, f"From models/geometry_estimation; downloaded on first use. {terms}")
        size = integer(504, 140, 1400, SIZE_TOOLTIP, step=14)
        return {"required": {"model": model, "size": size, **MOTION_INPUTS}, "optional": MASK_INPUT}

    def run(self, model: str, size: int, flow: str, sam2: bool, mask: Tensor | None = None) -> tuple[Reconstructor]:
        from ..reconstruction.learned import DepthAnythingReconstructor
        from .host import depth_anything

        models = host.current().shelf()
        infer = depth_anything.load(shelf.DEPTH_ANYTHING[model], models)
        return (DepthAnythingReconstructor(infer, *models.motion_finders(flow, sam2), mask=mask, size=size),)
