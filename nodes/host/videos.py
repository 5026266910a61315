"""Clips as ComfyUI's VIDEO."""

from fractions import Fraction
from pathlib import Path
from typing import Any

from comfy_api.input import VideoInput
from comfy_api.input_impl import VideoFromComponents, VideoFromFile
from comfy_api.util import VideoComponents
from torch import Tensor

from .plain_video import FPS, PlainVideo


class Pictures(PlainVideo, VideoInput):
    """Frames, a folder of images, or an animated WebP: what ComfyUI cannot open as a video file."""

    def get_components(self) -> VideoComponents:
        return VideoComponents(images=super().get_components().images, frame_rate=Fraction(FPS))

    def save_to(self, *arguments: Any, **options: Any) -> None:
        VideoFromComponents(self.get_components()).save_to(*arguments, **options)

    def as_trimmed(self, *arguments: Any, **options: Any) -> VideoInput | None:
        return VideoFromComponents(self.get_components()).as_trimmed(*arguments, **options)


def video_of(source: Path | Tensor) -> VideoInput:
    if isinstance(source, Path) and source.is_file() and source.suffix.lower() != ".webp":
        return VideoFromFile(str(source))
    return Pictures(source)
