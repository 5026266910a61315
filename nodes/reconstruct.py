"""Nodes that lift frames to a scene."""

from torch import Tensor

from ..reconstruction.scene import Reconstructor, Scene
from . import host
from .base import RECONSTRUCTOR, SCENE, Inputs, Node, integer, socket

DEPTH_SIZE = 256
RECONSTRUCTOR_INPUT = {"reconstructor": socket(RECONSTRUCTOR, "The built-in one, if nothing is connected.")}


class ReconstructorNode(Node):
    CATEGORY = "SteerX/Reconstruct"
    RETURN_TYPES = (RECONSTRUCTOR,)
    RETURN_NAMES = ("reconstructor",)
    OUTPUT_TOOLTIPS = ("For Reconstruct, and for the rewards that need a scene.",)


class BuiltinReconstructorNode(ReconstructorNode):
    TITLE = "Built-in Reconstructor"
    DESCRIPTION = "Finds cameras and depth by classical geometry. Needs no weights, but the camera has to travel."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "The longer side of the depth maps, in pixels. Larger is finer and slower."
        return {"required": {"depth_size": integer(DEPTH_SIZE, 64, 2048, tooltip, step=16)}}

    def run(self, depth_size: int = DEPTH_SIZE) -> tuple[Reconstructor]:
        from ..reconstruction.builtin import BuiltinReconstructor

        return (BuiltinReconstructor(depth_size=depth_size),)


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
            "optional": RECONSTRUCTOR_INPUT,
        }

    def run(self, images: Tensor, reconstructor: Reconstructor | None = None) -> tuple[Scene]:
        return (or_builtin(reconstructor)(images[..., :3], host.current().progress()),)
