"""Nodes that draw, save and convert a scene."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..reconstruction.scene import Scene
from . import host
from .base import SCENE, Inputs, Node, integer, socket

SCENE_INPUT = socket(SCENE, "From Reconstruct.")


class Render(Node):
    TITLE = "Render"
    DESCRIPTION = "Draws the scene's splats along the recorded camera path, at the size of its frames."
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = ("IMAGE",)
    RETURN_NAMES = ("images",)
    OUTPUT_TOOLTIPS = ("The views, over black.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "How many views, evenly from the first camera to the last. 0 is as many as were recorded."
        return {"required": {"scene": SCENE_INPUT, "frames": integer(0, 0, 1024, tooltip)}}

    def run(self, scene: Scene, frames: int) -> tuple[Tensor]:
        from ..reconstruction.render import render
        from ..reconstruction.render.path import along

        app = host.current()
        cameras = along(scene.cameras, frames or len(scene.cameras))
        return (render(scene.gaussians.to(app.device()), cameras, app.progress()).colour,)


class SaveScene(Node):
    TITLE = "Save Scene"
    DESCRIPTION = (
        "Saves scene.ply, scene.safetensors, transforms.json and the frames to a new folder in the output folder."
    )
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = ("STRING",)
    RETURN_NAMES = ("folder",)
    OUTPUT_TOOLTIPS = ("The full path of the new folder.",)
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "The folder's name within the output folder. A number is added, so nothing is overwritten."
        return {
            "required": {"scene": SCENE_INPUT, "filename_prefix": socket("STRING", tooltip, default="steerx/scene")}
        }

    def run(self, scene: Scene, filename_prefix: str) -> dict[str, Any]:
        from ..reconstruction.export.folder import is_scene_file, write_folder
        from ..reconstruction.export.staging import staged

        app = host.current()
        folder = app.new_folder(filename_prefix)
        with staged(folder, is_scene_file) as stage:
            write_folder(scene, stage, app.progress())
        return {"ui": {"text": [str(folder)]}, "result": (str(folder),)}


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
        "The middle frame's view, for the viewer to open on.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"scene": SCENE_INPUT}}

    def run(self, scene: Scene) -> tuple[Splat, dict[str, Any]]:
        splats = scene.gaussians
        fields = splats.means, splats.scales, splats.wxyz, splats.opacities[:, None], splats.sh
        return Splat(*(field[None] for field in fields)), camera_info(scene, len(scene.cameras) // 2)


def camera_info(scene: Scene, view: int) -> dict[str, Any]:
    """A view for core's viewer, whose world and cameras are ours with y and z reversed. Its window is square."""
    import roma

    camera, flip = scene.cameras[view], torch.tensor([1.0, -1, -1])
    rotation, position = camera.camera_to_world[0, :3, :3], camera.centres[0]
    vectors = {
        "position": flip * position,
        "target": flip * (position + rotation[:, 2] * scene.depth[view].median()),
        "quaternion": roma.rotmat_to_unitquat(flip[:, None] * rotation * flip),
    }
    fov = math.degrees(2 * math.atan(max(camera.width, camera.height) / 2 / float(camera.intrinsics[0, 1, 1])))
    named = {name: dict(zip("xyzw", vector.tolist(), strict=False)) for name, vector in vectors.items()}
    return {**named, "fov": fov, "zoom": 1.0, "cameraType": "perspective"}
