"""Nodes that save a scene, and load it again."""

from pathlib import Path
from typing import Any

from ..reconstruction.errors import SteerXError
from ..reconstruction.export.formats import FORMATS, SCENE_FILE
from ..reconstruction.scene import Scene
from . import host
from .base import SCENE, Inputs, Node, socket
from .places import places
from .scene import SCENE_INPUT

FIRST_SAVED = "steerx/scene_00001"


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
            "required": {"scene": SCENE_INPUT, "filename_prefix": socket("STRING", tooltip, default="steerx/scene")},
            "optional": {name: socket("BOOLEAN", kind.purpose, default=False) for name, kind in FORMATS.items()},
        }

    def run(self, scene: Scene, filename_prefix: str, **formats: bool) -> dict[str, Any]:
        from ..reconstruction.export.folder import is_scene_file, write_folder
        from ..reconstruction.export.staging import staged

        app = host.current()
        folder = app.new_folder(filename_prefix)
        with staged(folder, is_scene_file) as stage:
            write_folder(scene, stage, app.progress(), [name for name, wanted in formats.items() if wanted])
        return {"ui": {"text": [str(folder)]}, "result": (str(folder),)}


class LoadScene(Node):
    TITLE = "Load Scene"
    DESCRIPTION = "Opens a scene that Save Scene or the steerx command wrote, from the input or the output folder."
    CATEGORY = "SteerX/Scene"
    RETURN_TYPES = (SCENE,)
    RETURN_NAMES = ("scene",)
    OUTPUT_TOOLTIPS = ("For any node that takes a scene.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "A scene's folder or its .safetensors file, within the input folder or else the output folder."
        return {"required": {"path": socket("STRING", tooltip, default=FIRST_SAVED)}}

    @classmethod
    def IS_CHANGED(cls, path: str | None = None) -> str:
        """`path` is missing where it comes from a link."""
        try:
            status = find_scene(path or "").stat()
        except (SteerXError, OSError):  # which `run` reports
            return ""
        return f"{status.st_mtime_ns} {status.st_size}"

    def run(self, path: str) -> tuple[Scene]:
        from ..reconstruction.export.scene_file import read_scene

        return (read_scene(find_scene(path)),)


def find_scene(name: str) -> Path:
    """Nothing outside the two folders is opened or even looked at, and a link may not lead out of them."""
    app = host.current()
    roots = [root.resolve() for root in (app.input_root(), app.output_root())]
    if not (inside := places(name.strip(), roots)):
        raise SteerXError(f"path {name!r} leads outside the input and output folders")
    for place in inside:
        file = (place / SCENE_FILE if place.is_dir() else place).resolve()
        if any(map(file.is_relative_to, roots)) and file.is_file():
            return file
    raise SteerXError(
        f"there is no scene at {name!r} in the input or the output folder: give a path in one, such as {FIRST_SAVED}"
    )
