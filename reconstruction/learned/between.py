"""Cameras and depth for the frames between key views, from the flow to the key on either side."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import roma
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..cameras import Cameras
from ..frames import evenly
from ..holes import filled
from ..progress import Progress, each, portion
from ..scene import Views
from .canvas import Canvas
from .flow import DisFlow, look_up, pixel_centres, within
from .pnp import locate
from .pointmaps import Grid

SAMPLES = 512  # points of each key that place a camera
ROUND_TRIP = 1.0  # pixels by which the flow there and back may miss its start
BORROWED = 0.5  # the confidence of a depth seen from another view, against its own
SHOWS_THROUGH = 1.1  # a point this much further than those all round it lies in a crack of the surface


def through_keys(
    measure: Callable[[Tensor, list[int], Canvas, Progress], Views],
    most: int,
    frames: Tensor,
    used: list[int],
    canvas: Canvas,
    progress: Progress,
) -> tuple[Views, Views]:
    """The views of the frames used, and those of the `most` or fewer key frames among them, which `measure` gives."""
    keys = evenly(len(used), most)
    share = 1.0 if len(keys) == len(used) else 0.7
    keyed = measure(frames, [used[key] for key in keys], canvas, portion(progress, 0, share))
    if len(keys) == len(used):
        return keyed, keyed
    pictures = canvas.pictures(frames, used, torch.device("cpu"))
    return _filled_between(keyed, keys, pictures, portion(progress, share, 1)), keyed


def _filled_between(keyed: Views, keys: list[int], pictures: Tensor, progress: Progress) -> Views:
    """Views of all the pictures [N, 3, h, w], given those of the `keys`, which include the first and the last.

    Where the flow places no camera, it is interpolated, and that frame's confidence is 0 throughout.
    """
    count, _, height, width = pictures.shape
    small = keyed.cameras.resized(width, height)
    cameras = Cameras(small.world_to_camera.cpu(), small.intrinsics.cpu(), width, height)
    poses, depth, confidence = torch.empty(count, 4, 4), *torch.empty(2, count, height, width)
    poses[keys], depth[keys], confidence[keys] = cameras.world_to_camera, keyed.depth.cpu(), keyed.confidence.cpu()
    points, lenses = cameras.unproject(depth[keys]), torch.empty(count, 3, 3)
    lenses[keys] = cameras.intrinsics
    spans = [(span, frame) for span, (start, end) in enumerate(pairwise(keys)) for frame in range(start + 1, end)]
    for span, frame in each(spans, progress):
        ends, (start, end) = slice(span, span + 2), keys[span : span + 2]
        share = (frame - start) / (end - start)
        lenses[frame] = lenses[start].lerp(lenses[end], share)
        pose = _located(pictures[[start, end, frame]], points[ends], confidence[[start, end]], lenses[frame])
        poses[frame] = _interpolated(cameras[ends], share) if pose is None else pose
        camera = Cameras(poses[frame, None], lenses[frame, None], width, height)
        near, far = (span, span + 1) if 2 * frame <= start + end else (span + 1, span)
        first, second = (_drawn(points[key], confidence[keys[key]], camera) for key in (near, far))
        drawn = torch.where(first[0].isfinite(), first, second)
        holes = ~drawn[0].isfinite()
        depth[frame] = depth[keys[near]] if holes.all() else filled(drawn[0], holes)
        confidence[frame] = 0 if pose is None else BORROWED * drawn[1]

    device, given = keyed.depth.device, keyed.cameras
    every = Cameras(poses.to(device), lenses.to(device), width, height).resized(given.width, given.height)
    return Views(every, depth.to(device), confidence.to(device))


def _located(pictures: Tensor, points: Tensor, confidence: Tensor, intrinsics: Tensor) -> Tensor | None:
    """The pose of the last of three pictures, from the points [2, h, w, 3] of the other two."""
    height, width = points.shape[1:3]
    there, back = DisFlow()(pictures, [(0, 2), (1, 2), (2, 0), (2, 1)]).split(2)
    pixels = pixel_centres(points) + there
    returns = (there + look_up(back.permute(0, 3, 1, 2), pixels).permute(0, 2, 3, 1)).norm(dim=3) < ROUND_TRIP
    grid = Grid.of(width, height, SAMPLES, points.device)
    sound = grid.pick(returns & within(pixels, width, height) & (confidence > 0))
    return locate(grid.pick(points)[sound], (grid.pick(pixels)[sound] - intrinsics[:2, 2]) / intrinsics.diagonal()[:2])


def _interpolated(ends: Cameras, share: float) -> Tensor:
    """World to camera [4, 4] at that share of the way between two cameras."""
    start, end = ends.camera_to_world
    rotation = roma.rotmat_slerp(start[:3, :3], end[:3, :3], torch.tensor([share]))[0]
    return roma.Rigid(rotation, start[:3, 3].lerp(end[:3, 3], share)).inverse().to_homogeneous()


def _drawn(points: Tensor, confidence: Tensor, camera: Cameras) -> Tensor:
    """The depth and confidence [2, h, w] of the nearest of the points [h, w, 3] in each pixel; else infinity and 0."""
    (pixels,), (depth,) = camera.project(points.flatten(0, 1))
    seen = within(pixels, camera.width, camera.height) & (depth > 0) & (confidence.flatten() > 0)
    x, y = pixels[seen].long().unbind(1)
    index, depth, blank = y * camera.width + x, depth[seen], torch.zeros(confidence.numel())
    nearest = (blank + torch.inf).scatter_reduce(0, index, depth, "amin")
    trust = blank.scatter_reduce(0, index, confidence.flatten()[seen] * (depth == nearest[index]), "amax")
    nearest, trust = nearest.view_as(confidence), trust.view_as(confidence)
    closed = max_pool2d(-max_pool2d(-nearest[None], 3, 1, 1), 3, 1, 1)[0]
    crack = nearest > SHOWS_THROUGH * closed
    return torch.stack([torch.where(crack, closed, nearest), trust * ~crack])
