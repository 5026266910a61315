"""The Camera Motion reward: does the camera make the move that was asked for? See docs/rewards.md."""

import math
from dataclasses import dataclass
from importlib import import_module
from typing import Literal, get_args

import torch
from torch import Tensor

from ...reconstruction.cameras import Cameras
from ...reconstruction.errors import NoParallaxError, SteerXError
from ...reconstruction.frames import check_clip, evenly
from ...reconstruction.progress import Progress, silent
from ...reconstruction.scene import Reconstructor
from .score import Score
from .timeline import over_time
from .travel import scene_depth, travels

Move = Literal["orbit", "slide", "forward", "backward"]
Side = Literal["left", "right", "either"]

USUAL_DEGREES, USUAL_SHARE = 20.0, 0.2
VIEWS = 8  # that are asked of a reconstructor
WORST = -2.0  # the value of the opposite move, made in full
STRAY = 0.5  # the share of any other kind of movement that is taken off the requested kind


@dataclass(frozen=True)
class CameraMotion:
    """0 once the move is made, -1 for no move, and down to -2 for the opposite one."""

    move: Move = "orbit"
    side: Side = "either"  # the way that the camera travels, as it sees it; forward and backward have none
    least: float | None = None  # degrees of orbit (20 if None), or else a share of the scene's depth (0.2 if None)
    reconstructor: Reconstructor | None = None  # None is the built-in one's camera stage, without dense depth

    def __post_init__(self) -> None:
        for name, value, choices in (("move", self.move, get_args(Move)), ("side", self.side, get_args(Side))):
            if value not in choices:
                raise SteerXError(f"Camera Motion's {name} is one of {', '.join(choices)}, not {value!r}.")
        if self.least is not None and not 0 < self.least < math.inf:
            raise SteerXError(f"Camera Motion's least amount must be over 0, not {self.least}.")
        if self.reconstructor is None:  # only this needs pycolmap, whose lack should show before any sampling
            import_module("pycolmap")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        check_clip(frames)
        unmoved = Score(-1.0, "no_parallax", curve=torch.full((len(frames),), -1.0))
        try:
            indices, cameras, depth = self._path(frames, progress)
        except NoParallaxError:
            return unmoved
        if not travels(cameras, depth):
            return unmoved
        least = self.least or (USUAL_DEGREES if self.move == "orbit" else USUAL_SHARE)
        curve = (self.amounts(cameras, depth) / least - 1).nan_to_num(WORST).clamp(WORST, 0).cpu()
        return Score(float(curve[-1]), curve=over_time(curve, indices, len(frames)))

    def amounts(self, cameras: Cameras, depth: Tensor) -> Tensor:
        """How much of the move [N] is made by each view, in a scene at `depth`, and in the units of `least`."""
        steps = cameras.world_to_camera[:-1] @ cameras.camera_to_world[1:]  # each view as the one before sees it
        shifts = (steps[:, :3, 3] + (steps[:, :3, :3].mT @ steps[:, :3, 3:])[..., 0]) / (2 * depth)  # as both do
        # Round an upright axis, a camera that looks down turns partly about its own z.
        yaw, roll = steps[:, 0, 2] - steps[:, 2, 0], steps[:, 1, 0] - steps[:, 0, 1]
        turns = torch.atan2(yaw.hypot(roll).copysign(yaw), steps[:, :3, :3].diagonal(dim1=1, dim2=2).sum(1) - 1)
        path = torch.cat([shifts, turns[:, None]], 1).cumsum(0)
        right, down, ahead, turn = torch.cat([torch.zeros_like(path[:1]), path]).unbind(1)

        if self.move in ("forward", "backward"):
            return _less(ahead if self.move == "forward" else -ahead, right.hypot(down))
        way = right[-1].sign() if self.side == "either" else {"left": -1, "right": 1}[self.side]
        if self.move == "slide":
            return _less(way * right, down.hypot(ahead) + 2 * turn.abs())
        # An orbit turns against its travel. Turning that the travel cannot account for is a pan.
        inward = torch.minimum(-turn * right.sign(), 2 * right.abs()).clamp_min(0)
        return (way * right.sign() * inward).rad2deg()

    def _path(self, frames: Tensor, progress: Progress) -> tuple[list[int], Cameras, Tensor]:
        """Some frames, their cameras, and the scene's depth in the same unit."""
        if self.reconstructor is None:
            from ...reconstruction.builtin.survey import survey_clip

            return list(range(len(frames))), survey_clip(frames, progress).cameras, torch.ones(())
        indices = evenly(len(frames), max(VIEWS, len(frames) // 10))
        views = self.reconstructor.measure(frames, indices, progress)
        return indices, views.cameras, scene_depth(views)


def _less(amount: Tensor, other: Tensor) -> Tensor:
    """An amount [N] brought towards 0 by movement of other kinds."""
    return amount.sign() * (amount.abs() - STRAY * other).clamp_min(0)
