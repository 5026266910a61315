"""The MonST3R reconstructor: point maps of frame pairs, aligned in one world, with masks of what moves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..errors import SteerXError
from ..maps import resized
from ..masked import given_masks
from ..networks.croco import PATCH
from ..networks.monst3r import Monst3r
from ..placement import Placed
from ..progress import Progress, portion, silent
from ..scene import Scene, Views
from .alignment import Matches, align
from .canvas import Canvas
from .flow import DisFlow, Flow, look_up, within
from .lifting import lift
from .motion import Flows, find_moving, measure_flows
from .pairs import Predicted, pair_graph, predict_pairs
from .pointmaps import Grid, centred_cameras, fit_focal, sound_depth
from .selection import enough_frames, only

LARGEST_AREA = 0.75  # of a square of the longer side: the network was trained on nothing squarer than 4 : 3
FEWEST_SAMPLES = 64
WORKING_MEMORY = 2 * 2**30


@dataclass(frozen=True)
class Monst3rReconstructor:
    """Lifts two or more frames in which things may move."""

    network: Placed[Monst3r]
    flow: Flow = field(default_factory=DisFlow)
    refiner: Placed[nn.Module] | None = None  # a Sam2VideoModel, to complete the masks
    mask: Tensor | None = None  # [T, H, W] or [1, H, W] of any size: over 0.5 is moving, besides what the flow finds
    size: int = 512  # the longer side that the network sees
    gaps: tuple[int, ...] = (1, 3, 9, 27)  # between the frames of a pair
    samples: int = 1024  # points of each frame that the alignment uses

    def __post_init__(self) -> None:
        if not self.gaps or self.gaps[0] != 1 or min(self.gaps) < 1:
            raise SteerXError(f"The frame gaps must be positive and start with 1, not {self.gaps}.")
        if self.samples < FEWEST_SAMPLES:
            raise SteerXError(f"The alignment needs at least {FEWEST_SAMPLES} samples a frame, not {self.samples}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        views = self.measure(frames, range(len(frames)), portion(progress, 0, 0.7))
        return lift(frames, views, portion(progress, 0.7, 1))

    @torch.inference_mode()
    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        canvas = self.canvas(frames)
        used = enough_frames(frames, wanted, 2, "MonST3R")
        given = given_masks(self.mask, frames, used, canvas.width, canvas.height)
        pairs = pair_graph(len(used), self.gaps)
        said = predict_pairs(
            self.network(WORKING_MEMORY), frames, used, canvas, pairs, self.samples, portion(progress, 0, 0.65)
        )
        flows = measure_flows(self.flow, frames, used, said.depth.device, portion(progress, 0.65, 0.8))
        views = aligned_views(said, flows, given, portion(progress, 0.8, 0.85))
        views = replace(views, cameras=views.cameras.resized(frames.shape[2], frames.shape[1]))
        shown = [frames[frame] for frame in used]
        moving = find_moving(views, flows, given, self.refiner, shown, portion(progress, 0.85, 1))
        return only(replace(views, moving=moving), used, wanted)

    def canvas(self, frames: Tensor) -> Canvas:
        """How the network sees these frames. Where its authors crop a square to 4 : 3, this shrinks it to that area."""
        whole = Canvas.of(frames, self.size, PATCH)
        excess = whole.width * whole.height / (LARGEST_AREA * self.size**2)
        return whole if excess <= 1 else Canvas.of(frames, round(self.size / excess**0.5), PATCH)


def aligned_views(said: Predicted, flows: Flows, given: Tensor, progress: Progress = silent) -> Views:
    """Cameras and full depth maps, at the network's size. The flow has no say where the masks `given` are set."""
    grid = said.samples.grid
    focal = fit_focal(said.samples.first, grid)
    depth, confidence = sound_depth(said.depth, said.weights)
    layout = align(said.samples, grid.pick(depth), focal, sampled_flow(flows, grid, given.to(depth.device)), progress)
    depth *= _corrections(layout.depth / grid.pick(depth), grid)
    return Views(centred_cameras(layout.world_to_camera, focal, grid.width, grid.height), depth, confidence)


def sampled_flow(flows: Flows, grid: Grid, given: Tensor) -> Matches:
    """The flow at the grid's pixels, with no weight where it leaves the picture or the masks [N, h, w] are set."""
    size = flows.shifts.new_tensor([grid.width, grid.height])
    scale = size.new_tensor(flows.shifts.shape[2:0:-1]) / size
    pixels = grid.offsets + size / 2
    places = (pixels * scale).expand(len(flows.pairs), 1, -1, -1)
    shifts = look_up(flows.shifts.permute(0, 3, 1, 2), places)[:, :, 0].mT / scale
    still = ~grid.pick(given)[[source for source, _ in flows.pairs]]
    return Matches(flows.pairs, shifts, (still & within(pixels + shifts, grid.width, grid.height)).float())


def _corrections(ratios: Tensor, grid: Grid) -> Tensor:
    """Smooth factors [N, h, w] from the ratios [N, P] of aligned to predicted depth at the grid's pixels."""
    coarse = pad(ratios.view(-1, 1, len(grid.rows), len(grid.columns)), (1, 1, 1, 1), mode="replicate")
    medians = coarse.unfold(2, 3, 1).unfold(3, 3, 1).flatten(4).median(4).values
    return resized(medians[:, 0], (grid.height, grid.width))
