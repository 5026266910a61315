from functools import cache

import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.features import Dinov2Features
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.weights.loading import load_dinov2
from comfyui_steerx.reconstruction.weights.table import DINOV2


@pytest.fixture(scope="session")
def dinov2(published):
    return Dinov2Features(OnDevice(load_dinov2(published(DINOV2), torch.float32)))


@pytest.fixture(scope="session")
def shot():
    """Traces a move, once, in 9 frames of one room unless told."""
    return cache(lambda move="orbit", seed=7, **options: traced_clip(move, seed, **{"frames": 9, **options}))
