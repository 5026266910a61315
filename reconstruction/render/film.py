"""A scene drawn along a flight, one view at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from ..flight import Flight, frame_at
from ..frames import evenly
from ..progress import Progress, each, silent
from ..scene import Gaussians, Scene
from ..skinning import at
from . import render
from .path import along, orbit, pivot
from .sight import in_sight

COVERED = 0.5  # the alpha from which a pixel has a surface
WITNESSES = 16  # frames that are asked whether they saw it
NEAREST = 0.01  # the quantile of the recorded depths that is drawn white


@dataclass(frozen=True)
class Shot:
    """One view, with values from 0 to 1."""

    colour: Tensor  # [H, W, 3], over black
    depth: Tensor  # [H, W], inverse depth on one scale for every view of the scene, and 0 where nothing is
    unseen: Tensor  # [H, W], 1 where nothing is, or what is there was in no frame


def film(scene: Scene, flight: Flight, device: torch.device, progress: Progress = silent) -> Iterator[Shot]:
    count, recorded = flight.frames or len(scene.cameras), len(scene.cameras)
    frame = frame_at(flight.moment, recorded)
    if flight.path == "recorded":
        cameras = along(scene.cameras, count)
    else:
        view, degrees = scene.cameras[frame], flight.degrees if flight.path == "orbit" else 0
        cameras = orbit(view, pivot(view, scene.depth[frame]), degrees, count)
    times = [frame] * count if flight.freeze or not scene.actors else torch.linspace(0, recorded - 1, count).tolist()

    splats: Callable[[float], Gaussians] = lru_cache(1)(lambda time: at(scene, time).to(device))
    depths = scene.depth[:, ::4, ::4].flatten()
    nearest = depths.kthvalue(1 + int(NEAREST * len(depths))).values
    for index in each(range(count), progress):
        drawn = render(splats(times[index]), cameras[index])
        seen = covered = drawn.alpha[0] >= COVERED
        if flight.path == "orbit":  # the other paths look through the clip's own camera
            points = cameras[index].unproject(drawn.depth).flatten(0, 2)
            witnesses = [frame, round(times[index]), *evenly(recorded, WITNESSES)]
            seen = covered & in_sight(points, scene, witnesses).view_as(covered)
        depth = torch.where(covered, nearest / drawn.depth[0].clamp_min(nearest), 0)
        yield Shot(drawn.colour[0], depth, (~seen).float())
