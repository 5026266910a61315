"""Ways to spoil a clip's geometry by a known amount."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor


def wave(turn: Any) -> Any:
    return np.sin(2 * np.pi * turn)


def bump(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    return 12 * np.exp(-((u - 0.5) ** 2 + (v - 0.5) ** 2) / 0.06)


# Shifts (x, y) at the place (u, v) and the time t, all from 0 to 1.
WARPS: dict[str, Callable[[np.ndarray, np.ndarray, float], tuple[Any, Any]]] = {
    "ripple": lambda u, v, t: (wave(1.5 * v + t), wave(1.5 * u + t + 0.2)),
    "sway": lambda u, v, t: (wave(1.5 * v + 2 * t), 0),  # along the epipolar lines of a slide
    "melt": lambda u, v, t: (0, 3 * t * wave(2 * u) * wave(v)),
    "swell": lambda u, v, t: (bump(u, v) * wave(t) * (u - 0.5), bump(u, v) * wave(t) * (v - 0.5)),
    "drift": lambda u, v, t: (3 * t, t),
    "wobble": lambda u, v, t: (wave(3 * t), wave(2 * t)),
    "jitter": lambda u, v, t: (np.cos(16 * np.pi * t), 0),  # to and fro with each of 17 frames
}


def warped(frames: Tensor, kind: str, percent: float) -> Tensor:
    """Frames [T, H, W, 3] in which a shift of 1 is that `percent` of the picture's side."""
    count, height, width, _ = frames.shape
    y, x = np.mgrid[:height, :width]
    size, result = percent / 100 * math.sqrt(height * width), []
    for index, frame in enumerate(frames.numpy()):
        dx, dy = WARPS[kind](x / width, y / height, index / (count - 1))
        across, down = (x + size * dx).astype(np.float32), (y + size * dy).astype(np.float32)
        result.append(cv2.remap(frame, across, down, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT))
    return torch.from_numpy(np.stack(result))


def frozen(frames: Tensor) -> Tensor:
    return frames[:1].expand_as(frames)
