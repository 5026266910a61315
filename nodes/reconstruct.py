"""Nodes that lift frames to a scene."""

from torch import Tensor

from ..reconstruction.scene import Reconstructor, Scene
from . import host
from .base import RECONSTRUCTOR, SCENE, Inputs, Node, integer, socket

DEPTH_SIZE = 256


class BuiltinReconstructorNode(Node):
    TITLE = "Built-in Reconstructor"
    DESCRIPTION = "Finds cameras and depth by classical geometry. Needs no weights, but the camera has to travel."
    CATEGORY = "SteerX/Reconstruct"
    RETURN_TYPES = (RECONSTRUCTOR,)
    RETURN_NAMES = ("reconstructor",)
    OUTPUT_TOOLTIPS = ("For Reconstruct.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "The longer side of the depth maps, in pixels. Larger is finer and slower."
        return {"required": {"depth_size": integer(DEPTH_SIZE, 64, 2048, tooltip, step=16)}}

    def run(self, depth_size: int = DEPTH_SIZE) -> tuple[Reconstructor]:
        from ..reconstruction.builtin import BuiltinReconstructor

        return (BuiltinReconstructor(depth_size=depth_size),)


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
            "optional": {"reconstructor": socket(RECONSTRUCTOR, "The built-in one, if nothing is connected.")},
        }

    def run(self, images: Tensor, reconstructor: Reconstructor | None = None) -> tuple[Scene]:
        reconstructor = reconstructor or BuiltinReconstructorNode().run()[0]
        return (reconstructor(images[..., :3], host.current().progress()),)
