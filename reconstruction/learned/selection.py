"""Which frames a network sees, and which of its views the caller gets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields

from torch import Tensor

from ..errors import SteerXError
from ..frames import evenly
from ..scene import Gaussians, Views


def enough_frames(frames: Tensor, wanted: Sequence[int], fewest: int, name: str) -> list[int]:
    """The wanted frames in rising order, with others where the network called `name` needs more."""
    if len(frames) < fewest:
        raise SteerXError(f"{name} needs at least {fewest} frames, and this clip has {len(frames)}.")
    spare = [frame for frame in evenly(len(frames), fewest) if frame not in wanted]
    return sorted({*wanted, *spare[: max(0, fewest - len(set(wanted)))]})


def only(views: Views, used: list[int], wanted: Sequence[int]) -> Views:
    """The views of the `wanted` frames among those `used`."""
    if used == list(wanted):
        return views
    rows, splats = [used.index(frame) for frame in wanted], views.splats
    if splats is not None:
        by_view = (getattr(splats, field.name).unflatten(0, (len(used), -1)) for field in fields(splats))
        splats = Gaussians(*(part[rows].flatten(0, 1) for part in by_view))
    moving = None if views.moving is None else views.moving[rows]
    return Views(views.cameras[rows], views.depth[rows], views.confidence[rows], moving, splats)
