"""Gaussians from depth maps. Each keyframe adds a small disc for every pixel that the others do not yet cover."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import roma
import torch
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d, normalize

from .cameras import Cameras
from .progress import Progress, each, portion, silent
from .scene import Gaussians
from .tracking import fitted_size, small_frames

SPREAD = 0.55  # a disc's standard deviation, in pixels of the view that made it
STRETCH = 6.0  # the most that a slanted surface lengthens a disc
SAME_SURFACE = 0.06  # the share by which two depths may differ
COARSE = 1.6  # the size in pixels over which a disc gives way to a closer view's
OTHER_COLOUR = 0.12


@dataclass(frozen=True)
class Discs:
    """Pixels laid on a surface."""

    centres: Tensor  # [D, 3]
    sides: Tensor  # [D, 2, 3], the pixel's width and height in the world
    colours: Tensor  # [D, 3]
    confidence: Tensor  # [D]

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, rows: Tensor) -> Discs:
        return Discs(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Discs) -> Discs:
        return Discs(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))


@dataclass(frozen=True)
class Sheet:
    """One view as discs, row by row."""

    camera: Cameras
    discs: Discs
    depth: Tensor  # [h * w]
    rim: Tensor  # [h * w], beside something nearer, whose colour bleeds into it


def splat_views(
    images: Tensor,
    cameras: Cameras,
    depth: Tensor,
    confidence: Tensor,
    keyframes: Sequence[int],
    progress: Progress = silent,
    *,
    longest: int = 512,
    most: int = 600_000,
) -> Gaussians:
    """At most `most` Gaussians for images [N, H, W, 3] with depth and confidence [N, h, w], from views `keyframes`.

    They are as fine as the pixels of an image of side `longest`, or coarser if that would take too many.
    """
    order = sorted(keyframes, key=lambda frame: abs(frame - keyframes[len(keyframes) // 2]))
    longest = min(longest, max(images.shape[1:3]))

    def sheet(frame: int) -> Sheet:
        return _sheet(images[frame], cameras[frame], depth[frame], confidence[frame], longest)

    first = sheet(order[0])
    discs = first.discs[~first.rim]
    for frame in each(order[1:], portion(progress, 0, 0.6)):
        discs = _merged(discs, sheet(frame))
    for frame in each(order, portion(progress, 0.6, 1)):
        view = sheet(frame)
        discs += view.discs[_front(view, *_project(discs, view)[1:]) > view.depth * 1e3]
    if len(discs) > most:
        longest = int(0.95 * longest * (most / len(discs)) ** 0.5)
        return splat_views(
            images, cameras, depth, confidence, keyframes, lambda _: progress(1), longest=longest, most=most
        )
    return _gaussians(discs)


def _sheet(image: Tensor, camera: Cameras, depth: Tensor, confidence: Tensor, longest: int) -> Sheet:
    width, height = fitted_size(camera.width, camera.height, longest)
    camera = camera.resized(width, height)
    maps = torch.stack([1 / depth, confidence])[None]
    smooth, blocky = (interpolate(maps, (height, width), mode=mode)[0] for mode in ("bilinear", "nearest-exact"))
    depth = 1 / torch.where((smooth[0] / blocky[0] - 1).abs() < SAME_SURFACE / 3, smooth[0], blocky[0])

    points = camera.unproject(depth[None])[0]  # [h, w, 3]
    facing = camera.world_to_camera[0, :2, :3] / camera.intrinsics[0].diagonal()[:2, None] * depth[..., None, None]
    sides = torch.stack([_side(points, facing[:, :, axis], 1 - axis) for axis in (0, 1)], 2)
    colours = torch.from_numpy(small_frames(image[None], longest)[0]) / 255
    rim = _dilated(1 / depth) * depth > 1 + 2 * SAME_SURFACE
    discs = Discs(*(part.flatten(0, 1) for part in (points, sides, colours, smooth[1])))
    return Sheet(camera, discs, depth.flatten(), rim.flatten())


def _side(points: Tensor, facing: Tensor, dim: int) -> Tensor:
    """The step [h, w, 3] to the nearer neighbour along `dim`; `facing` where both lie across a depth edge."""
    steps, border = points.diff(dim=dim), 2 * STRETCH * facing.narrow(dim, 0, 1)
    before, after = torch.cat([border, steps], dim), torch.cat([steps, border], dim)
    step = torch.where(before.norm(dim=2, keepdim=True) < after.norm(dim=2, keepdim=True), before, after)
    return torch.where(step.norm(dim=2, keepdim=True) < STRETCH * facing.norm(dim=2, keepdim=True), step, facing)


def _dilated(image: Tensor) -> Tensor:
    return max_pool2d(image[None], 3, 1, 1)[0]


def _project(discs: Discs, view: Sheet) -> tuple[Tensor, Tensor, Tensor]:
    """The rows [V] of the discs that lie in a view, their flat pixel indices [V] and their depths [V]."""
    (pixels,), (depth,) = view.camera.project(discs.centres)
    x, y = pixels.unbind(1)
    rows = ((depth > 0) & (x >= 0) & (x < view.camera.width) & (y >= 0) & (y < view.camera.height)).nonzero()[:, 0]
    return rows, y[rows].long() * view.camera.width + x[rows].long(), depth[rows]


def _front(view: Sheet, pixels: Tensor, depth: Tensor) -> Tensor:
    """The least depth [h * w] at each pixel, with cracks between discs closed; infinite where there is nothing."""
    nearness = torch.zeros_like(view.depth).scatter_reduce(0, pixels, 1 / depth, "amax")
    return -1 / _dilated(-_dilated(nearness.view(view.camera.height, view.camera.width))).flatten()


def _merged(discs: Discs, view: Sheet) -> Discs:
    """The discs less those that this view contradicts or sees more finely, and with what it alone sees."""
    rows, pixels, depth = _project(discs, view)
    old, new = discs[rows], view.discs[pixels]
    nearest = 1 / _dilated(1 / view.depth.view(view.camera.height, view.camera.width)).flatten()
    clashes = (old.colours - new.colours).abs().amax(1) > OTHER_COLOUR
    floating = (depth < nearest[pixels] * (1 - SAME_SURFACE)) & (clashes | (new.confidence > old.confidence + 0.3))
    ends = view.camera.project((old.centres[:, None] + old.sides * torch.tensor([[[[0.5]]], [[[-0.5]]]])).flatten(0, 2))
    sizes = ends[0].view(2, -1, 2, 2).diff(dim=0)[0].norm(dim=2).amax(1)
    coarse = (sizes > COARSE) & (depth < view.depth[pixels] * (1 + SAME_SURFACE))
    dropped = floating | coarse

    kept = torch.ones(len(discs), dtype=torch.bool)
    kept[rows[dropped]] = False
    bare = _front(view, pixels[~dropped], depth[~dropped]) > view.depth * (1 + 2 * SAME_SURFACE)
    return discs[kept] + view.discs[bare & ~view.rim]


def _gaussians(discs: Discs) -> Gaussians:
    """Each disc's principal axes, from the eigenvectors of its 2 x 2 Gram matrix."""
    u, v = discs.sides.unbind(1)
    angle = 0.5 * torch.atan2(2 * (u * v).sum(1), u.square().sum(1) - v.square().sum(1))[:, None]
    major, minor = angle.cos() * u + angle.sin() * v, angle.cos() * v - angle.sin() * u
    along, normal = normalize(major, dim=1), normalize(torch.linalg.cross(normalize(major), normalize(minor)), dim=1)
    rotations = torch.stack([along, torch.linalg.cross(normal, along), normal], 2)
    scales = SPREAD * torch.stack([major.norm(dim=1), minor.norm(dim=1), 0.3 * minor.norm(dim=1)], 1)
    wxyz = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(rotations))
    return Gaussians(discs.centres, scales, wxyz, torch.full((len(discs),), 0.95), discs.colours)
