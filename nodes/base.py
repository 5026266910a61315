"""What the nodes share: their own socket types, and the way that inputs are declared."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch

from ..reconstruction.errors import SteerXError, explained

REWARD, RECONSTRUCTOR, SCENE = "STEERX_REWARD", "STEERX_RECONSTRUCTOR", "STEERX_SCENE"
REPORT, SETTINGS, FEATURES = "STEERX_REPORT", "STEERX_SETTINGS", "STEERX_FEATURES"
STAGES = "STEERX_STAGES"

Input = tuple[str | list[str], dict[str, Any]]
Inputs = dict[str, dict[str, Input]]


class Node:
    """A schema and a call, `run`. Libraries beyond torch are imported in `run`, so a missing one stops only it."""

    TITLE: ClassVar[str]
    FUNCTION = "execute"
    INPUT_IS_LIST = False
    INPUT_TYPES: Callable[[], Inputs]
    run: Callable[..., Any]

    def execute(self, **inputs: Any) -> Any:
        # ComfyUI unloads every model when it sees the GPU's own error, which the next job needs it to do.
        with explained(f"SteerX {self.TITLE}", passing=(torch.cuda.OutOfMemoryError,)):
            for group in self.INPUT_TYPES().values():
                for name in group.keys() & inputs.keys():
                    for value in inputs[name] if self.INPUT_IS_LIST else [inputs[name]]:
                        check_widget(name, value, group[name])
            return self.run(**inputs)


class RunsFirst(Node):
    """For a node that may lack its weights. ComfyUI runs coroutines first, so it fails before any sampler starts."""

    FUNCTION = "execute_first"

    async def execute_first(self, **inputs: Any) -> Any:
        return self.execute(**inputs)


def check_widget(name: str, value: Any, declared: Input) -> None:
    """ComfyUI checks what is typed into a widget, but not what a link brings to it."""
    kind, options = declared
    if isinstance(kind, list) and value not in kind:
        raise SteerXError(f"{name} cannot be {value!r}: choose one from its list")
    if kind == "STRING" and not isinstance(value, str):
        raise SteerXError(f"{name} must be text, not {type(value).__name__}")
    if "min" in options and not (isinstance(value, Real) and options["min"] <= value <= options["max"]):
        raise SteerXError(f"{name} must be from {options['min']} to {options['max']}, not {value!r}")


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
