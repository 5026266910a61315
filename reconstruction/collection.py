"""The clips that a folder holds."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from PIL import Image

from .clips import IMAGE_FORMATS, IMAGE_SUFFIXES

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".wmv", ".flv"),
    *(".ogv", ".3gp", ".mxf", ".gif"),
)
SCORE_FILE = re.compile(r"ranking\.png|\d{2,}_[^/]*\.(errors\.mp4|curve\.png)")  # what `steerx score` writes
MOST_STRAYS, MOST_ALIKE = 8, 2  # pictures that may lie among clips: in all, and with names that differ only in numbers


def clips_in(path: Path) -> list[Path]:
    """A folder's videos and folders of images, by name. A file is itself one clip, and so is a folder of frames."""
    videos, images = _videos_and_images(path)
    if _are_frames(images):  # one video is taken to be their source, and folders to be their masks or depth
        return [path, *videos] if len(videos) > 1 else [path]
    return sorted([*videos, *filter(_is_folder_of_frames, visible_in(path))]) or [path]


def visible_in(folder: Path) -> list[Path]:
    """Nothing for a file, or for a folder that cannot be listed: reading it as a clip tells why."""
    with suppress(OSError):
        return sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    return []


def _videos_and_images(folder: Path) -> tuple[list[Path], list[Path]]:
    """An image with a video's name is its poster, and is left out."""
    files = [file for file in visible_in(folder) if not SCORE_FILE.fullmatch(file.name)]
    videos = list(filter(_is_video, files))
    taken = {video.stem for video in videos}
    return videos, [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES and file.stem not in taken]


def _are_frames(images: list[Path]) -> bool:
    series = Counter(re.sub(r"\d+", "", image.stem) for image in images)
    return len(images) > MOST_STRAYS or max(series.values(), default=0) > MOST_ALIKE


def _is_folder_of_frames(folder: Path) -> bool:
    videos, images = _videos_and_images(folder)
    return _are_frames(images) if videos else len(images) > 1


def _is_video(file: Path) -> bool:
    if file.suffix.lower() != ".webp":
        return file.suffix.lower() in VIDEO_SUFFIXES
    with suppress(OSError, Image.DecompressionBombError), Image.open(file, formats=IMAGE_FORMATS) as image:
        return bool(getattr(image, "is_animated", False))
    return False
