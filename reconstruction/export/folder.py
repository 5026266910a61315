"""The folder that a scene is saved as."""

import json
from pathlib import Path
from typing import Any

import torch

from ..cameras import Cameras
from ..progress import Progress, silent
from ..scene import Scene
from .pictures import FRAME_NAME, frame_name, write_frames
from .ply import write_ply
from .scene_file import write_scene

SCENE, SPLAT, TRANSFORMS, IMAGES = "scene.safetensors", "scene.ply", "transforms.json", "images"


def is_scene_file(path: Path) -> bool:
    """Whether `write_folder` writes this path, which is relative to its folder."""
    frame = path.parent == Path(IMAGES) and FRAME_NAME.fullmatch(path.name)
    return bool(frame) or str(path) in (SCENE, SPLAT, TRANSFORMS)


def write_folder(scene: Scene, folder: Path, progress: Progress = silent) -> None:
    write_frames(scene.images, folder / IMAGES, progress)
    write_scene(scene, folder / SCENE)
    write_ply(scene.gaussians, folder / SPLAT)
    (folder / TRANSFORMS).write_text(json.dumps(transforms(scene.cameras), indent=1))


def transforms(cameras: Cameras) -> dict[str, Any]:
    """Nerfstudio's format: camera-to-world in OpenGL's camera axes, in the same world as the splat."""

    def lens(intrinsics: list[list[float]]) -> dict[str, float]:
        return {"fl_x": intrinsics[0][0], "fl_y": intrinsics[1][1], "cx": intrinsics[0][2], "cy": intrinsics[1][2]}

    poses = cameras.camera_to_world * torch.tensor([1, -1, -1, 1])
    lenses = [lens(intrinsics) for intrinsics in cameras.intrinsics.tolist()]
    shared = all(other == lenses[0] for other in lenses)
    frames = [
        {"file_path": f"{IMAGES}/{frame_name(index)}", "transform_matrix": pose, **({} if shared else lenses[index])}
        for index, pose in enumerate(poses.tolist())
    ]
    common = {"camera_model": "OPENCV", "w": cameras.width, "h": cameras.height, **(lenses[0] if shared else {})}
    return {**common, "frames": frames}
