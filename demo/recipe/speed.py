"""What makes training fast on a GPU. On a CPU the same code runs as it is written, in float32."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch


@cache
def fused(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    return torch.compile(function, dynamic=False) if device.type == "cuda" else function


def mixed_precision(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")
