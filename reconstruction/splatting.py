"""Gaussians from depth maps. Each keyframe adds a small disc for every pixel that the others do not yet cover."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise

import cv2
import torch
from torch import Tensor
from torch.nn.functional import normalize

from .cameras import Cameras
from .floaters import OTHER_COLOUR, SAME_SURFACE, settle_floaters
from .maps import resized
from .progress import Progress, each, portion, silent
from .scene import Gaussians
from .tracking import fitted_size

SPREAD = 0.6  # a disc's standard deviation, in pixels of the view that made it
STRETCH = 8.0  # the most that a slanted surface lengthens a disc
COARSE = 1.5  # the size in pixels over which a disc gives way to a closer view's


@dataclass(frozen=True)
class Discs:
    """Pixels laid on a surface."""

    centres: Tensor  # [D, 3]
    sides: Tensor  # [D, 2, 3], the pixel's width and height in the world
    colours: Tensor  # [D, 3]

    def __len__(self) -> int:
        return len(self.centres)

    def __getitem__(self, rows: Tensor) -> Discs:
        return Discs(*(getattr(self, field.name).index_select(0, rows) for field in fields(self)))

    def __add__(self, other: Discs) -> Discs:
        return Discs(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))


@dataclass(frozen=True)
class Sheet:
    """One view as discs, row by row."""

    camera: Cameras
    discs: Discs
    depth: Tensor  # [h * w]
    doubtful: Tensor  # [h * w], used only where nothing else covers the pixel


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
    keys = sorted(keyframes, key=lambda frame: abs(frame - keyframes[len(keyframes) // 2]))
    frames = keys + [(first + second) // 2 for first, second in pairwise(sorted(keys)) if second - first > 1]
    colours = torch.stack([_colours(images[frame], *depth.shape[:0:-1]) for frame in frames])
    settled, doubtful = settle_floaters(
        colours, cameras[frames], depth[frames], confidence[frames], portion(progress, 0, 0.3)
    )
    longest = min(longest, 2 * max(images.shape[1:3]))  # half-pixel discs keep a small clip sharp in a large viewer
    start = 0.3
    while True:
        size = fitted_size(2 * cameras.width, 2 * cameras.height, longest)
        sheets = [
            partial(_sheet, images[frame], cameras[frame], settled[index], doubtful[index], *size)
            for index, frame in enumerate(frames)
        ]
        discs = _covering(sheets[: len(keys)], sheets[len(keys) :], most, portion(progress, start, (start + 2) / 3))
        if len(discs) <= most:
            progress(1)
            return _gaussians(discs)
        longest, start = int(0.95 * longest * (most / len(discs)) ** 0.5), (start + 2) / 3


def splat_surface(image: Tensor, camera: Cameras, depth: Tensor, wanted: Tensor) -> Gaussians:
    """One Gaussian for each `wanted` pixel [h, w] of a depth map [h, w], coloured by an image [H, W, 3]."""
    view = _sheet(image, camera, depth, ~wanted, *depth.shape[::-1])
    return _gaussians(view.discs[_rows(~view.doubtful)])


def joined(*parts: Gaussians) -> Gaussians:
    return Gaussians(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Gaussians)))


def _covering(
    sheets: Sequence[Callable[[], Sheet]], fillers: Sequence[Callable[[], Sheet]], most: int, progress: Progress
) -> Discs:
    """The sound discs that each view adds to those before it, and then any wherever it or a filler has a hole.

    If the first are over `most` already, the holes are not worth filling.
    """
    discs = Discs(torch.empty(0, 3), torch.empty(0, 2, 3), torch.empty(0, 3))
    for make in each(sheets, portion(progress, 0, 0.5)):
        discs = _merged(discs, make())
    if len(discs) > most:
        return discs
    for make in each([*sheets, *fillers], portion(progress, 0.5, 1)):
        view = make()
        seen = _project(discs, view.camera)
        discs += view.discs[_rows(_coverage(view.camera, seen.pixels, seen.area) < 0.5)]
    return discs


def _colours(image: Tensor, width: int, height: int) -> Tensor:
    """A uint8 image as floats [height, width, 3]."""
    method = cv2.INTER_AREA if width < image.shape[1] else cv2.INTER_CUBIC
    return torch.from_numpy(cv2.resize(image.numpy(), (width, height), interpolation=method)) / 255


def _sheet(image: Tensor, camera: Cameras, depth: Tensor, doubtful: Tensor, width: int, height: int) -> Sheet:
    camera = camera.resized(width, height)
    maps = torch.stack([1 / depth, doubtful.float()])
    smooth, blocky = (resized(maps, (height, width), mode) for mode in ("bilinear", "nearest-exact"))
    depth = 1 / torch.where((smooth[0] / blocky[0] - 1).abs() < SAME_SURFACE / 2, smooth[0], blocky[0])

    points = camera.unproject(depth[None])[0]  # [h, w, 3]
    facing = camera.world_to_camera[0, :2, :3] / camera.intrinsics[0].diagonal()[:2, None] * depth[..., None, None]
    sides = torch.stack([_side(points, facing[:, :, axis], 1 - axis) for axis in (0, 1)], 2)
    discs = Discs(*(part.flatten(0, 1) for part in (points, sides, _colours(image, width, height))))
    return Sheet(camera, discs, depth.flatten(), blocky[1].flatten() > 0)


def _side(points: Tensor, facing: Tensor, dim: int) -> Tensor:
    """The step [h, w, 3] to the nearer neighbour along `dim`; `facing` where both lie across a depth edge."""
    steps, border = points.diff(dim=dim), 2 * STRETCH * facing.narrow(dim, 0, 1)
    before, after = torch.cat([border, steps], dim), torch.cat([steps, border], dim)
    step = torch.where(before.norm(dim=2, keepdim=True) < after.norm(dim=2, keepdim=True), before, after)
    return torch.where(step.norm(dim=2, keepdim=True) < STRETCH * facing.norm(dim=2, keepdim=True), step, facing)


@dataclass(frozen=True)
class Footprints:
    """The V discs that lie in one view."""

    rows: Tensor  # [V]
    pixels: Tensor  # [V, 2]
    depth: Tensor  # [V]
    length: Tensor  # [V], of the longer side, in pixels
    area: Tensor  # [V], in square pixels


def _rows(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _project(discs: Discs, camera: Cameras) -> Footprints:
    (pixels,), (depth,) = camera.project(discs.centres)
    x, y = pixels.unbind(1)
    rows = _rows((depth > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height))
    pixels, depth, sides = (part.index_select(0, rows) for part in (pixels, depth, discs.sides))
    sides = (camera.intrinsics[0] @ camera.world_to_camera[0, :3, :3] @ sides.view(-1, 3).T).view(3, -1, 2)
    (ux, vx), (uy, vy) = ((sides[axis].T - pixels[:, axis] * sides[2].T) / depth for axis in (0, 1))
    return Footprints(rows, pixels, depth, torch.maximum(ux.hypot(uy), vx.hypot(vy)), (ux * vy - uy * vx).abs())


def _coverage(camera: Cameras, pixels: Tensor, area: Tensor) -> Tensor:
    """How much of each pixel [h * w] is covered, with each area [V] shared among the four nearest to it."""
    x, y = (pixels + 0.5).unbind(1)  # in an image with a margin of one pixel
    stride, right, below = camera.width + 2, x.frac(), y.frac()
    corner = y.long() * stride + x.long()
    total = torch.zeros((camera.height + 2) * stride)
    for row, share in ((0, area * (1 - below)), (stride, area * below)):
        total[row:].scatter_add_(0, corner, share * (1 - right))
        total[row + 1 :].scatter_add_(0, corner, share * right)
    return total.view(-1, stride)[1:-1, 1:-1].flatten()


def _merged(discs: Discs, view: Sheet) -> Discs:
    """The discs less those that this view sees more finely, and with the surfaces that it alone sees."""
    seen = _project(discs, view.camera)
    index = seen.pixels[:, 1].long() * view.camera.width + seen.pixels[:, 0].long()
    behind = seen.depth / view.depth[index] - 1
    alike = (discs.colours[seen.rows] - view.discs.colours[index]).abs().amax(1) < OTHER_COLOUR
    replaced = (seen.length > COARSE) & (behind.abs() < SAME_SURFACE) & ~view.doubtful[index]
    covering = ~replaced & (behind < SAME_SURFACE * torch.where(alike, 4, 1))
    bare = _coverage(view.camera, seen.pixels, seen.area * covering) < 0.6
    kept = torch.ones(len(discs), dtype=torch.bool).index_fill_(0, seen.rows[replaced], False)
    return discs[_rows(kept)] + view.discs[_rows(bare & ~view.doubtful)]


def _gaussians(discs: Discs) -> Gaussians:
    """Each disc's principal axes, from the eigenvectors of its 2 x 2 Gram matrix."""
    import roma  # it loads torch's compiler, which scoring a clip should not wait for

    u, v = discs.sides.unbind(1)
    angle = 0.5 * torch.atan2(2 * (u * v).sum(1), u.square().sum(1) - v.square().sum(1))[:, None]
    major, minor = angle.cos() * u + angle.sin() * v, angle.cos() * v - angle.sin() * u
    along, normal = normalize(major, dim=1), normalize(torch.linalg.cross(normalize(major), normalize(minor)), dim=1)
    rotations = torch.stack([along, torch.linalg.cross(normal, along), normal], 2)
    scales = SPREAD * torch.stack([major.norm(dim=1), minor.norm(dim=1), 0.3 * minor.norm(dim=1)], 1)
    wxyz = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(rotations))
    return Gaussians(discs.centres, scales, wxyz, torch.full((len(discs),), 0.95), discs.colours)
