"""Frames are RGB tensors [T, H, W, 3]: uint8, or floats from 0 to 1 as in ComfyUI's IMAGE."""

from pathlib import Path

import torch
from torch import Tensor

from .errors import SteerXError

MOST_FRAMES, LONGEST_SIDE = 10_000, 8192
MOST_PIXELS = 2_500_000_000  # in a whole clip: 1,200 frames of 1920 x 1080, or 7.5 GB
WHOLE = slice(0, None)  # a part of a clip has a start, and a stop unless it runs to the end


def check_clip(frames: Tensor, least: int = 2) -> None:
    """Refuse anything but `least` or more frames."""
    if frames.ndim != 4 or frames.shape[3] != 3 or 0 in frames.shape[1:]:
        raise SteerXError(f"Frames must be RGB images [T, H, W, 3], not {list(frames.shape)}.")
    if len(frames) < least:
        raise SteerXError(f"This needs a clip of at least {least} frame{'s' * (least > 1)}, not {len(frames)}.")


def check_size(count: int, width: int, height: int, name: Path | str = "The clip") -> None:
    """Refuse a clip that is past the limits."""
    if max(width, height) > LONGEST_SIDE:
        raise SteerXError(f"{name} is too large at {width} x {height}: the limit is {LONGEST_SIDE} pixels a side")
    most = min(MOST_FRAMES, MOST_PIXELS // (width * height))
    if count > most:
        raise SteerXError(f"{name} is too long: the limit is {most} frames at {width} x {height}; trim or shrink it")


def check_part(part: slice, total: int) -> None:
    """Refuse a part that a clip of `total` frames does not have."""
    furthest = max(part.start, (part.stop or 0) - 1)
    if furthest >= total:
        raise SteerXError(f"There is no frame {furthest}: the clip has the frames 0 to {total - 1}.")


def as_bytes(frames: Tensor) -> Tensor:
    """The frames as contiguous uint8 on the CPU, with any leading dimensions."""
    if frames.dtype != torch.uint8 and frames.ndim == 4:  # one at a time, or the floats would be held twice
        converted = torch.empty(frames.shape, dtype=torch.uint8)
        for index, frame in enumerate(frames):
            converted[index] = as_bytes(frame)
        return converted
    if frames.dtype != torch.uint8:
        frames = frames.float().mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return frames.cpu().contiguous()


def evenly(total: int, count: int) -> list[int]:
    """At most `count` distinct indices spread over `total` frames, the first and the last included."""
    return torch.linspace(0, total - 1, min(count, total)).round().long().tolist()
