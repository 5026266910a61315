"""Nodes that lift frames to a scene."""

from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import portion
from ..reconstruction.scene import Reconstructor
from . import host
from .base import RECONSTRUCTOR, SCENE, Inputs, Node, integer, socket
from .frames import frames_of, rgb_of

DEPTH_SIZE = 256
LATEST_FRAME = 1_000_000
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
        first, last = "The first frame to lift, counted from 0.", "The last frame to lift, or -1 for the clip's last."
        return {
            "required": {},
            "optional": {
                "images": socket("IMAGE", "The frames of one shot, in order. Connect these or a video."),
                **RECONSTRUCTOR_INPUT,
                **MASK_INPUT,
                "first_frame": integer(0, 0, LATEST_FRAME, first),
                "last_frame": integer(-1, -1, LATEST_FRAME, last),
                "video": socket("VIDEO", "A clip in place of the images, as from Load Video."),
            },
        }

    def run(
        self,
        images: Tensor | None = None,
        reconstructor: Reconstructor | None = None,
        mask: Tensor | None = None,
        first_frame: int = 0,
        last_frame: int = -1,
        video: Any = None,
    ) -> Any:
        from ..reconstruction.caveats import notice
        from ..reconstruction.lift import lift_clip

        if (images is None) == (video is None):
            raise SteerXError("Connect either images or a video.")
        if 0 <= last_frame < first_frame:
            raise SteerXError(f"last_frame, {last_frame}, lies before first_frame, {first_frame}.")
        part, progress = slice(first_frame, last_frame + 1 or None), host.current().progress()
        frames = frames_of(video, part, portion(progress, 0, 0.05)) if images is None else rgb_of(images, part)
        scene = lift_clip(frames, or_builtin(reconstructor), portion(progress, 0.05, 1), mask=mask, part=part)
        # Also where nothing is amiss, since ComfyUI leaves the last run's picture on a node that shows none.
        return {"ui": host.current().show(notice(scene)), "result": (scene,)}
