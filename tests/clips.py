"""Clips for the rewards' tests."""

from functools import cache

import numpy as np
import torch

from comfyui_steerx.benchmarks.rigidity import FIRST_SEED
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.frames import as_bytes

TRACED = ["orbit", "slide", "forward", "backward", "pan", "static"]


@cache
def traced(move, seed=FIRST_SEED, **options):
    return as_bytes(traced_clip(move, seed, **options).frames)


def each_frame(frames, change):
    return torch.from_numpy(np.stack([change(frame) for frame in frames.numpy()]))


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
