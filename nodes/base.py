"""What the nodes share: their own socket types, and the way that inputs are declared."""

from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
import torch

from ..reconstruction.errors import explained

REWARD, RECONSTRUCTOR, SCENE = "STEERX_REWARD", "STEERX_RECONSTRUCTOR", "STEERX_SCENE"
REPORT, SETTINGS, FEATURES = "STEERX_REPORT", "STEERX_SETTINGS", "STEERX_FEATURES"
STAGES = "STEERX_STAGES"

Input = tuple[str | list[str], dict[str, Any]]
Inputs = dict[str, dict[str, Input]]


class Node:
    """A schema and a call, `run`. Libraries beyond torch are imported in `run`, so a missing one stops only it."""

    TITLE: ClassVar[str]
    FUNCTION = "execute"
    run: Callable[..., Any]

    def execute(self, **inputs: Any) -> Any:
        with explained():
            return self.run(**inputs)


def socket(kind: str, tooltip: str, **options: Any) -> Input:
    return kind, {"tooltip": tooltip, **options}


def integer(default: int, least: int, most: int, tooltip: str, **options: Any) -> Input:
    return socket("INT", tooltip, default=default, min=least, max=most, **options)


def number(default: float, least: float, most: float, step: float, tooltip: str, **options: Any) -> Input:
    return socket("FLOAT", tooltip, default=default, min=least, max=most, step=step, **options)


def choice(options: Iterable[str], tooltip: str) -> Input:
    """The first option is the default."""
    names = list(options)
    return names, {"tooltip": tooltip, "default": names[0]}


def as_image(picture: Any) -> torch.Tensor:
    """A PIL picture as an IMAGE of one frame."""
    return torch.from_numpy(np.array(picture))[None] / 255
