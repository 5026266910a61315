"""Nodes that lift frames to a scene."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.scene import Reconstructor
from . import host
from .base import RECONSTRUCTOR, SCENE, Inputs, Node, integer, socket

DEPTH_SIZE = 256
RECONSTRUCTOR_INPUT = {"reconstructor": socket(RECONSTRUCTOR, "The built-in one, if nothing is connected.")}
MASK_INPUT = {"mask": socket("MASK", "What else moves: one mask for every frame, or one for all.")}


class ReconstructorNode(Node):
    CATEGORY = "SteerX/Reconstruct"
    RETURN_TYPES = (RECONSTRUCTOR,)
    RETURN_NAMES = ("reconstructor",)
    OUTPUT_TOOLTIPS = ("For Reconstruct, and for the rewards that need a scene.",)


class BuiltinReconstructorNode(ReconstructorNode):
    TITLE = "Built-in Reconstructor"
    DESCRIPTION = "Finds cameras, depth and what moves, with no weights. Only a camera that travels shows depth."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "The longer side of the depth maps, in pixels. Larger is finer and slower."
        motion = "Look for what moves, and keep it out of the still scene. Turn it off if still things are taken out."
        return {
            "required": {"depth_size": integer(DEPTH_SIZE, 64, 2048, tooltip, step=16)},
            "optional": {"find_motion": socket("BOOLEAN", motion, default=True)},
        }

    def run(self, depth_size: int = DEPTH_SIZE, find_motion: bool = True) -> tuple[Reconstructor]:
        from ..reconstruction.builtin import BuiltinReconstructor

        return (BuiltinReconstructor(depth_size, find_motion),)


def or_builtin(reconstructor: Reconstructor | None) -> Reconstructor:
    return reconstructor or BuiltinReconstructorNode().run()[0]


class Reconstruct(Node):
    TITLE = "Reconstruct"
    DESCRIPTION = "Lifts the frames of a clip to a scene: a camera and a depth map for each, and Gaussian splats."
    CATEGORY = "SteerX/Reconstruct"
    RETURN_TYPES = (SCENE,)
    RETURN_NAMES = ("scene",)
    OUTPUT_TOOLTIPS = ("For Render, Save Scene and Scene to Splat.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {"images": socket("IMAGE", "The frames of one shot, in order.")},
            "optional": RECONSTRUCTOR_INPUT | MASK_INPUT,
        }

    def run(self, images: Tensor, reconstructor: Reconstructor | None = None, mask: Tensor | None = None) -> Any:
        from ..reconstruction.caveats import caveats, notice

        lift: Any = or_builtin(reconstructor)
        if mask is not None:
            if not hasattr(lift, "mask"):
                raise SteerXError(
                    "This reconstructor takes a still scene and no mask: use the built-in one or MonST3R."
                )
            lift = replace(lift, mask=mask)
        scene = lift(images[..., :3], host.current().progress())
        return {"ui": host.current().show(notice(scene)) if caveats(scene) else {}, "result": (scene,)}
