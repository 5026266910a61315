"""The node that brings a folder of clips into a workflow."""

from pathlib import Path
from typing import Any

from ..reconstruction.errors import SteerXError
from . import host
from .base import Inputs, Node, socket
from .places import places

MOST_CLIPS = 200


class LoadClips(Node):
    TITLE = "Load Clips"
    DESCRIPTION = "Lists the videos and the folders of images in a folder. Each is read only when a node uses it."
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("VIDEO",)
    RETURN_NAMES = ("clips",)
    OUTPUT_IS_LIST = (True,)
    OUTPUT_TOOLTIPS = ("A list, by name. Score Clips ranks it, and other nodes run once for each clip.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "Within the input folder: a folder of clips, a folder of one clip's images, or a video file."
        return {"required": {"path": socket("STRING", tooltip, default="clips")}}

    @classmethod
    def IS_CHANGED(cls, path: str | None = None) -> str:
        """`path` is missing where it comes from a link, and then nothing tells whether the files are the same."""
        try:
            files = [file for clip in find_clips(path) for file in files_of(clip)] if path is not None else []
            return repr([(str(file), file.stat().st_mtime_ns, file.stat().st_size) for file in files])
        except (SteerXError, OSError):  # which `run` reports
            return ""

    def run(self, path: str) -> tuple[list[Any]]:
        return ([host.current().video(clip) for clip in find_clips(path)],)


def find_clips(name: str) -> list[Path]:
    """Nothing outside the input folder is read, and a link may not lead out of it."""
    from ..reconstruction.collection import clips_in

    root = host.current().input_root().resolve()

    def check_inside(paths: list[Path]) -> None:
        if not paths or not all(path.resolve().is_relative_to(root) for path in paths):
            raise SteerXError(f"path {name!r}, or a link in it, leads outside the input folder")

    check_inside(found := places(name.strip(), [root]))
    if not found[0].exists():
        raise SteerXError(
            f"there is no {name!r} in the input folder: put your clips in {found[0]}, or change path, which is read "
            'from inside that folder: "clips", not "input/clips"'
        )
    clips = clips_in(found[0])
    check_inside([*clips, *(file for clip in clips for file in files_of(clip))])
    if len(clips) > MOST_CLIPS:
        raise SteerXError(f"{name!r} holds {len(clips)} clips, and the limit is {MOST_CLIPS}")
    if not files_of(clips[0]):
        raise SteerXError(f"{name!r} is empty: put your clips in {found[0]}")
    return clips


def files_of(clip: Path) -> list[Path]:
    from ..reconstruction.collection import visible_in

    return visible_in(clip) if clip.is_dir() else [clip]
