"""Clips for the rewards' tests, and ways to spoil them."""

import math
from functools import cache

import cv2
import numpy as np
import torch

from comfyui_steerx.benchmarks.rigidity import FIRST_SEED
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.frames import as_bytes

TRACED = ["orbit", "slide", "forward", "backward", "pan", "static"]


@cache
def traced(move, seed=FIRST_SEED, **options):
    return as_bytes(traced_clip(move, seed, **options).frames)


def wave(turn):
    return np.sin(2 * np.pi * turn)


def bump(u, v):
    return 12 * np.exp(-((u - 0.5) ** 2 + (v - 0.5) ** 2) / 0.06)


WARPS = {  # shifts (x, y) at the place (u, v) and the time t, all from 0 to 1
    "ripple": lambda u, v, t: (wave(1.5 * v + t), wave(1.5 * u + t + 0.2)),
    "sway": lambda u, v, t: (wave(1.5 * v + 2 * t), 0),  # along the epipolar lines of a slide
    "melt": lambda u, v, t: (0, 3 * t * wave(2 * u) * wave(v)),
    "swell": lambda u, v, t: (bump(u, v) * wave(t) * (u - 0.5), bump(u, v) * wave(t) * (v - 0.5)),
    "drift": lambda u, v, t: (3 * t, t),
    "wobble": lambda u, v, t: (wave(3 * t), wave(2 * t)),
    "jitter": lambda u, v, t: (np.cos(16 * np.pi * t), 0),  # to and fro with each of 17 frames
}


def warped(frames, kind, percent):
    count, height, width, _ = frames.shape
    y, x = np.mgrid[:height, :width]
    size, result = percent / 100 * math.sqrt(height * width), []
    for index, frame in enumerate(frames.numpy()):
        dx, dy = WARPS[kind](x / width, y / height, index / (count - 1))
        places = np.stack([x + size * dx, y + size * dy], 2).astype(np.float32)
        result.append(cv2.remap(frame, places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT))
    return torch.from_numpy(np.stack(result))


def frozen(frames):
    return frames[:1].expand_as(frames)


def each_frame(frames, change):
    return torch.from_numpy(np.stack([change(frame) for frame in frames.numpy()]))


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
