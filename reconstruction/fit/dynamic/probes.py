"""A few hundred of a part's surfels, which tell without rendering how well a pose of it explains a frame."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...cameras import Cameras
from ...learned.flow import look_up, within
from ...scene import Gaussians
from ...skinning import Motions, blend, rotated
from ...splatting import SPREAD
from .bones import Bones
from .shells import normals_of
from .stage import Stage

COUNT = 900
WORST = 0.25  # colours further apart than this are simply different
CLAIM = 0.1  # what covering a moving pixel is worth, whatever its colour
TRESPASS = 0.03  # what covering a still one costs
LOYALTY = 3.0  # how quickly a claim lapses as the depth leaves the reconstructor's


@dataclass(frozen=True)
class Sight:
    """P probes in one view."""

    points: Tensor  # [P, 3]
    pixels: Tensor  # [P, 2]
    depth: Tensor  # [P]
    area: Tensor  # [P], the square pixels that each stands for; 0 if it faces away


@dataclass(frozen=True)
class Probes:
    points: Tensor  # [P, 3], at rest
    normals: Tensor  # [P, 3]
    colours: Tensor  # [P, 3]
    area: Tensor  # [P], in the world
    bones: Tensor  # [P, 4]
    weights: Tensor  # [P, 4]

    def seen(self, pose: Motions, camera: Cameras) -> Sight:
        motions = blend(pose, self.bones, self.weights)
        points = motions(self.points)
        (pixels,), (depth,) = camera.project(points)
        facing = (rotated(motions.wxyz, self.normals) * normalize(camera.centres - points)).sum(1).clamp_min(0)
        area = self.area * facing * (camera.intrinsics[0, 0, 0] / depth).square()
        return Sight(points, pixels, depth, torch.where(depth > 0, area, 0))

    def recoloured(self, sight: Sight, evidence: Evidence) -> Probes:
        """Halfway to the colours that they now show, so that a thing which turns round is still known."""
        colour, free = evidence.at(sight.pixels)[:2]
        return replace(self, colours=self.colours.lerp(colour, 0.5 * (free * (sight.area > 0))[:, None]))


def probes_of(surfels: Gaussians, bones: Bones) -> Probes:
    rows = torch.randperm(len(surfels), generator=torch.Generator().manual_seed(0))[:COUNT]
    points, area = surfels.means[rows], surfels.scales[rows, :2].prod(1) / SPREAD**2 * len(surfels) / len(rows)
    nearest = bones.nearest(points)
    return Probes(
        points, normals_of(surfels)[rows], surfels.colours[rows], area, nearest, bones.weights(points, nearest)
    )


@dataclass(frozen=True)
class Evidence:
    """What one frame says about a part."""

    maps: Tensor  # [7, h, w]

    @staticmethod
    def of(stage: Stage, frame: int, free: Tensor) -> Evidence:
        """`free` [h, w] is what moves and no other part covers."""
        image = stage.images[frame]
        unexplained = _difference(image, stage.backdrop[frame])
        maps = image, free, unexplained, stage.backdrop_depth[frame], stage.depth[frame]
        return Evidence(torch.dstack(maps).permute(2, 0, 1))

    def at(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """At pixels [..., 2]: colour, free share, the background's error and depth, and the reconstructor's depth."""
        values = look_up(self.maps[None], pixels.reshape(1, 1, -1, 2)).view(-1, *pixels.shape[:-1])
        inside = within(pixels, *self.maps.shape[:0:-1])
        return values[:3].movedim(0, -1), values[3] * inside, values[4], values[5] * inside, values[6]

    def gain(
        self, colours: Tensor, pixels: Tensor, depth: Tensor, doubt: float = 0, loyalty: float = LOYALTY
    ) -> Tensor:
        """How much better [..., P] each pixel is explained with a probe on it. A hidden probe changes nothing.

        With `doubt`, the share by which the probes' depth may be wrong, they are hidden only where that suits.
        """
        colour, free, unexplained, behind, said = self.at(pixels)
        depth = depth.clamp_min(1e-6)
        gain = unexplained - _difference(colour, colours)
        claim = CLAIM * (1 - (loyalty * (depth / said).log().square()).tanh())
        gain = (gain - TRESPASS).lerp(gain.clamp_min(0) + claim, free)
        shown = (behind / depth - 1 - doubt).div(0.03 + doubt).add(0.5).clamp(0, 1)
        return gain * (shown.maximum(free) if doubt else shown)


def _difference(first: Tensor, second: Tensor) -> Tensor:
    red, green, blue = (first - second).square().unbind(-1)  # a norm over so short an axis is twenty times slower
    return ((red + green + blue) / 3).sqrt().clamp_max(WORST)
