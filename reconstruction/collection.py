"""The clips that a folder holds."""

from contextlib import suppress
from pathlib import Path

from PIL import Image

from .clips import IMAGE_SUFFIXES

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".gif")


def clips_in(path: Path) -> list[Path]:
    """A folder's videos and folders of images, by name. A file is itself one clip, as is a folder mostly of images."""
    children = visible_in(path)
    clips = [child for child in children if _is_video(child) or sum(map(_is_image, visible_in(child))) > 1]
    return clips if clips and sum(map(_is_image, set(children) - set(clips))) <= len(clips) else [path]


def visible_in(folder: Path) -> list[Path]:
    """Nothing for a file, or for a folder that cannot be listed: reading it as a clip tells why."""
    with suppress(OSError):
        return sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    return []


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _is_video(file: Path) -> bool:
    if file.suffix.lower() != ".webp":
        return file.suffix.lower() in VIDEO_SUFFIXES
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        return bool(getattr(image, "is_animated", False))
    return False
