"""Nodes that draw, show and convert a scene."""

import uuid
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..reconstruction.flight import PATHS, Flight, frame_at
from ..reconstruction.limits import check_made_size
from ..reconstruction.scene import Scene
from . import host
from .base import SCENE, Input, Inputs, Node, choice, integer, number, socket

SCENE_INPUT = socket(SCENE, "From Reconstruct, Fit Splats, Fit 4D or Load Scene.")


def moment_input(purpose: str) -> Input:
    return number(Flight.moment, 0, 1, 0.01, f"From the first frame (0) to the last (1): {purpose}.")


class Render(Node):
    TITLE = "Render"
    DESCRIPTION = "Draws the scene at the size of its frames: along the recorded path, on an orbit, or from one place."
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = ("IMAGE", "IMAGE", "MASK")
    RETURN_NAMES = ("images", "depth", "unseen")
    OUTPUT_TOOLTIPS = (
        "The views, over black.",
        "Inverse depth, near white and far black, on one scale for the whole scene.",
        "1 in holes, and on surfaces that were in no frame. For inpainting.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        frames = "How many views, evenly from the start to the end. 0 is as many as were recorded."
        return {
            "required": {"scene": SCENE_INPUT, "frames": integer(Flight.frames, 0, 1024, frames)},
            "optional": {
                "path": choice(PATHS, "The clip's own camera, a swing around what it saw at the moment, or that view."),
                "degrees": number(Flight.degrees, -360, 360, 5, "An orbit's whole sweep. Positive goes to the right."),
                "freeze": socket("BOOLEAN", "Stop a 4D scene's time at the moment.", default=Flight.freeze),
                "moment": moment_input("the view of an orbit or a fixed camera, and the time that is frozen"),
            },
        }

    def run(self, scene: Scene, frames: int, **widgets: Any) -> tuple[Tensor, Tensor, Tensor]:
        from ..reconstruction.render.film import film

        app, flight = host.current(), Flight(frames, **widgets)
        size = frames or len(scene.cameras), scene.cameras.height, scene.cameras.width
        check_made_size(*size[::-1])
        images, depth, unseen = torch.empty(*size, 3), torch.empty(*size, 1), torch.empty(size)
        for index, shot in enumerate(film(scene, flight, app.device(), app.progress())):
            images[index], depth[index], unseen[index] = shot.colour, shot.depth[..., None], shot.unseen
        return images, depth.expand_as(images), unseen  # grey is stored once, as by core's Convert Mask to Image


class Preview(Node):
    TITLE = "Preview"
    DESCRIPTION = "Shows the scene on the node. Drag to orbit, right-drag to pan, scroll to zoom, and play its time."
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = ()
    OUTPUT_TOOLTIPS = ()
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"scene": SCENE_INPUT, "fps": number(16, 1, 120, 1, "Recorded frames played a second.")}}

    def run(self, scene: Scene, fps: float) -> dict[str, Any]:
        """`fps` is read by the viewer, in web/."""
        from ..reconstruction.export.preview import write_preview
        from ..reconstruction.export.staging import staged

        app = host.current()
        folder = app.temp_root() / f"steerx_{uuid.uuid4().hex}"
        with staged(folder, is_result=lambda path: False) as stage:
            write_preview(scene, stage, app.progress())
        return {"ui": {"steerx_preview": [folder.name]}, "result": ()}


@dataclass(frozen=True)
class Splat:
    """The fields of core's SPLAT, as a batch of one. Its axes are the pack's own."""

    positions: Tensor  # [1, G, 3]
    scales: Tensor  # [1, G, 3]
    rotations: Tensor  # [1, G, 4], wxyz
    opacities: Tensor  # [1, G, 1]
    sh: Tensor  # [1, G, 1, 3]
    counts: Tensor | None = None


class SceneToSplat(Node):
    TITLE = "Scene to Splat"
    DESCRIPTION = "Gives the scene's Gaussians to the splat nodes and the viewer of recent ComfyUI versions."
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = ("SPLAT", "LOAD3D_CAMERA")
    RETURN_NAMES = ("splat", "camera_info")
    OUTPUT_TOOLTIPS = (
        "For Create 3D File (from Splat), and then Preview Splat.",
        "That frame's view, for the viewer to open on.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        moment = moment_input("the view, and the time of a 4D scene")
        return {"required": {"scene": SCENE_INPUT}, "optional": {"moment": moment}}

    def run(self, scene: Scene, moment: float = Flight.moment) -> tuple[Splat, dict[str, Any]]:
        from ..reconstruction.export.y_up import camera_info
        from ..reconstruction.render.path import pivot
        from ..reconstruction.skinning import at

        frame = frame_at(moment, len(scene.cameras))
        splats, camera = at(scene, frame), scene.cameras[frame]
        fields = splats.means, splats.scales, splats.wxyz, splats.opacities[:, None], splats.sh
        return Splat(*(field[None] for field in fields)), camera_info(camera, pivot(camera, scene.depth[frame]))
