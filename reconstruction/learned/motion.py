"""What moves by itself: the pixels whose flow is not the flow that depth and the cameras imply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, pad

from ..cameras import Cameras
from ..floaters import SAME_SURFACE
from ..maps import resized
from ..placement import Placed
from ..progress import Progress, each, portion
from ..scene import Views
from .canvas import SMALLEST_SIDE, Canvas
from .flow import Flow, Pair, look_up, pixel_centres, within
from .sam2 import refine_masks

FLOW_SIZE = 256  # the longest side at which flow is measured
STEPS = 24  # flow spans about this share of a long clip, so that slow motion still shows
FLOOR = 1.0  # pixels: a smaller disagreement is never motion
SLACK = 0.15  # the share of the rigid flow that a wrong depth may explain
HIDDEN = 0.9  # a point is covered by a surface at less than this share of its depth
OTHER_COLOUR = 0.03
LIGHT = 2.0  # the factor by which a passing shadow may change a colour
CHUNK = 8


@dataclass(frozen=True)
class Flows:
    """The flow from each of N frames to an earlier and a later one."""

    pictures: Tensor  # [N, 3, h, w]
    pairs: Sequence[Pair]
    shifts: Tensor  # [F, h, w, 2]


def measure_flows(flow: Flow, frames: Tensor, used: Sequence[int], device: torch.device, progress: Progress) -> Flows:
    longer, shorter = max(frames.shape[1:3]), min(frames.shape[1:3])
    size = max(min(FLOW_SIZE, longer), -(-SMALLEST_SIDE * longer // shorter))
    pictures = Canvas.of(frames, size, 1).pictures(frames, used, device)
    count, gap = len(used), max(1, round(len(used) / STEPS))
    pairs = [(i, j) for i in range(count) for j in (i - gap, i + gap) if 0 <= j < count]
    return Flows(pictures, pairs, flow(pictures, pairs, progress))


def find_moving(
    views: Views,
    flows: Flows,
    given: Tensor,
    refiner: Placed[nn.Module] | None,
    frames: Sequence[Tensor],
    progress: Progress,
) -> Tensor:
    """All that the flow, the user or SAM2 finds moving [N, h, w] in the views of `frames`."""
    share = 1.0 if refiner is None else 0.05
    height, width = flows.pictures.shape[2:]
    cameras = views.cameras.resized(width, height)
    depth = resized(views.depth, (height, width), "nearest-exact")
    moving = given.to(depth.device, copy=True).contiguous()
    for start in each(range(0, len(depth), CHUNK), portion(progress, 0, share)):
        found = _disagreeing(cameras, depth, flows, range(start, min(start + CHUNK, len(depth))))
        moving[start : start + CHUNK] |= resized(found[:, 0], moving.shape[1:]) > 0.5
    return moving if refiner is None else moving | refine_masks(refiner, frames, moving, portion(progress, share, 1))


def _disagreeing(cameras: Cameras, depth: Tensor, flows: Flows, frames: range) -> Tensor:
    """Masks [n, 1, h, w] of 0 and 1. A pixel moves if it does so against every neighbour in which it can be seen.

    Flow is wrong on bare surfaces, in shadows and round edges, so a region counts only as far as it lies on one
    surface with pixels whose colours also rule out standing still.
    """
    rows = [[row for row, (source, _) in enumerate(flows.pairs) if source == frame] for frame in frames]
    before, after = (_evidence(cameras, depth, flows, [own[end] for own in rows]) for end in (0, -1))
    _, clashing, gone = (torch.fmax(before, after) > 1).split(1, 1)
    region = (torch.fmin(before, after)[:, :1] > 1) | gone  # flow loses what is small and fast
    seeds = _grown(_shrunk((region & clashing).float()))
    moving = _spread(seeds, region, depth[frames.start : frames.stop, None])
    return _shrunk(_shrunk(_grown(_grown(moving))))


def _evidence(cameras: Cameras, depth: Tensor, flows: Flows, rows: list[int]) -> Tensor:
    """Three signs of motion [n, 3, h, w] for those flow fields: over 1 if present, NaN if the target cannot tell.

    They are another flow than the rigid one, another colour, and another colour seen through the pixel's place.
    """
    sources, targets = ([flows.pairs[row][end] for row in rows] for end in (0, 1))
    start = pixel_centres(depth)
    rigid, distance = cameras[targets].project(cameras[sources].unproject(depth[sources]).flatten(1, 2))
    rigid, distance = rigid.nan_to_num(-1, -1, -1).view(-1, *start.shape), distance.view(-1, *start.shape[:2])
    there = look_up(torch.cat([flows.pictures[targets], depth[targets][:, None]], 1), rigid)
    visible = within(rigid, cameras.width, cameras.height) & (distance > 0) & (there[:, 3] > HIDDEN * distance)

    misses = (start + flows.shifts[rows] - rigid).norm(dim=3)
    sparse = misses[:, ::4, ::4].flatten(1)
    noise = 6 * sparse.kthvalue(1 + sparse.shape[1] // 10).values[:, None, None]  # a subject may fill most of it
    excess = misses / (noise.clamp_min(FLOOR) + SLACK * (rigid - start).norm(dim=3))
    clash = _clash(flows.pictures[sources], there[:, :3]) / OTHER_COLOUR
    gone = clash * (there[:, 3] * HIDDEN**2 > distance)
    return torch.where(visible[:, None], torch.stack([excess, clash, gone], 1), torch.nan)


def _clash(pictures: Tensor, others: Tensor) -> Tensor:
    """How far [n, h, w] colours [n, 3, h, w] lie from those of `others` within a pixel, if the light may change."""
    own, other = (avg_pool2d(colours.mean(1, keepdim=True), 7, 1, 3) + 0.01 for colours in (pictures, others))
    relit = others * (own / other).clamp(1 / LIGHT, LIGHT)
    clashes = (torch.maximum(pictures - _grown(seen), _shrunk(seen) - pictures).amax(1) for seen in (others, relit))
    return torch.minimum(*clashes)


def _spread(seeds: Tensor, region: Tensor, depth: Tensor) -> Tensor:
    """The seeds [n, 1, h, w] grown through the region, but across no step in depth."""
    steps = [depth.log().diff(dim=dim).abs() < SAME_SURFACE for dim in (2, 3)]
    reached = seeds > 0
    for _ in range(max(depth.shape[2:]) // 8):
        for dim, joined in zip((2, 3), steps, strict=True):
            length = joined.shape[dim]
            for to, away in ((0, 1), (1, 0)):
                entered = reached.narrow(dim, away, length) & joined & region.narrow(dim, to, length)
                reached.narrow(dim, to, length).logical_or_(entered)
    return reached.float()


def _grown(maps: Tensor) -> Tensor:
    """The largest value [n, C, h, w] within a pixel. On a CPU this is several times faster than max_pool2d."""
    wide = pad(maps, (1, 1, 1, 1), mode="replicate")
    wide = wide[:, :, :-2].maximum(wide[:, :, 1:-1]).maximum(wide[:, :, 2:])
    return wide[..., :-2].maximum(wide[..., 1:-1]).maximum(wide[..., 2:])


def _shrunk(maps: Tensor) -> Tensor:
    return -_grown(-maps)
