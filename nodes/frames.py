"""ComfyUI's IMAGE and VIDEO as frames."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.frames import WHOLE, check_part, check_size
from ..reconstruction.progress import Progress, silent
from .host.plain_video import PlainVideo


def rgb_of(images: Tensor, part: slice = WHOLE) -> Tensor:
    """An IMAGE that is grey, RGB or either with alpha, as a view [T, H, W, 3]. Alpha is dropped."""
    images = images[..., None] if images.ndim == 3 and images.shape[2] > 4 else images
    if images.ndim != 4 or images.shape[3] > 4 or 0 in images.shape:
        raise SteerXError(f"Frames must be grey, RGB or RGBA images [T, H, W, C], not {list(images.shape)}.")
    check_part(part, len(images))
    images = images[part]
    check_size(len(images), images.shape[2], images.shape[1])
    if images.is_floating_point() and images.amax().isnan():
        raise SteerXError("The frames hold NaN, as from a VAE that does not fit or that runs in too low a precision.")
    return images[..., :3] if images.shape[3] >= 3 else images[..., :1].expand(-1, -1, -1, 3)


def frames_of(video: Any, part: slice = WHOLE, progress: Progress = silent) -> Tensor:
    """A VIDEO as frames [T, H, W, 3]: uint8 from a file, just as the command reads it, and otherwise as they are."""
    from ..reconstruction.clips import read_clip, read_video

    if isinstance(video, PlainVideo) and isinstance(video.source, Path):
        return read_clip(video.source, part, progress).frames
    # Any other kind holds its frames already, and would compress them if it were asked for a file.
    if type(video).__name__ != "VideoFromFile":
        return rgb_of(video.get_components().images, part)
    source = video.get_stream_source()
    source = Path(source) if isinstance(source, str) else source
    trim = video.get_active_trim_window() if hasattr(video, "get_active_trim_window") else (0, 0)  # not in 0.3.75
    if isinstance(source, Path) and not any(trim):
        return read_clip(source, part, progress).frames
    return read_video(source, part, progress, trim).frames
