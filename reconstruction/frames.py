"""Frames are RGB tensors [T, H, W, 3]: uint8, or floats from 0 to 1 as in ComfyUI's IMAGE."""

import torch
from torch import Tensor

from .errors import SteerXError


def check_clip(frames: Tensor, least: int = 2) -> None:
    """Refuse anything but `least` or more frames."""
    if frames.ndim != 4 or frames.shape[3] != 3 or 0 in frames.shape[1:]:
        raise SteerXError(f"Frames must be RGB images [T, H, W, 3], not {list(frames.shape)}.")
    if len(frames) < least:
        raise SteerXError(f"This needs a clip of at least {least} frame{'s' * (least > 1)}, not {len(frames)}.")


def as_bytes(frames: Tensor) -> Tensor:
    """The frames as contiguous uint8 on the CPU, with any leading dimensions."""
    if frames.dtype != torch.uint8:
        frames = frames.float().mul(255).round_().clamp_(0, 255).to(torch.uint8)
    return frames.cpu().contiguous()


def evenly(total: int, count: int) -> list[int]:
    """At most `count` distinct indices spread over `total` frames, the first and the last included."""
    return torch.linspace(0, total - 1, min(count, total)).round().long().tolist()
