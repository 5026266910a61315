"""Point maps, which give every pixel a place in 3D, and the pinhole camera that they imply."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..cameras import Cameras
from ..errors import SteerXError

FARTHEST = 1e6  # in the networks' units, where a scene is about 1 away
DEPTH_RANGE = 100.0  # no depth is further than this factor from its view's median
FOCALS = (0.1, 30.0)  # the believable range, in longer sides: from 157 degrees of view to 2


@dataclass(frozen=True)
class Points:
    """Finite points with their weights: the logarithm of a network's confidence, and 0 for a point of no use."""

    xyz: Tensor  # [N, h, w, 3], or [N, P, 3] once sampled
    weights: Tensor  # [N, h, w], or [N, P]

    @staticmethod
    def of(xyz: Tensor, confidence: Tensor) -> Points:
        xyz, weights = xyz.float(), confidence.float().clamp(1, 1e9).log()
        sound = (xyz.abs().amax(-1) < FARTHEST) & weights.isfinite()
        return Points(torch.where(sound[..., None], xyz, 0), torch.where(sound, weights, 0))

    @staticmethod
    def joined(parts: list[Points]) -> Points:
        return Points(torch.cat([part.xyz for part in parts]), torch.cat([part.weights for part in parts]))

    def __getitem__(self, rows: slice | list[int]) -> Points:
        return Points(self.xyz[rows], self.weights[rows])

    def sampled(self, grid: Grid) -> Points:
        return Points(grid.pick(self.xyz), grid.pick(self.weights))


@dataclass(frozen=True)
class Grid:
    """P pixels spread evenly over a picture of `width` x `height`."""

    rows: Tensor  # [r]
    columns: Tensor  # [c]
    width: int
    height: int

    @staticmethod
    def of(width: int, height: int, count: int, device: torch.device) -> Grid:
        """About `count` pixels, or all of them where there are no more."""
        share = min(1.0, (count / (width * height)) ** 0.5)

        def spread(side: int) -> Tensor:
            steps = max(2, round(side * share))
            return ((torch.arange(steps, device=device) + 0.5) * (side / steps)).long()

        return Grid(spread(height), spread(width), width, height)

    @property
    def offsets(self) -> Tensor:  # [P, 2]
        """From the middle of the picture to each pixel's centre."""
        x, y = self.columns + (1 - self.width) / 2, self.rows + (1 - self.height) / 2
        return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)

    def pick(self, maps: Tensor) -> Tensor:
        """The values [N, P, ...] of maps [N, height, width, ...]."""
        return maps[:, self.rows[:, None], self.columns].flatten(1, 2)


def weighted_median(values: Tensor, weights: Tensor) -> Tensor:
    """Along the last dimension."""
    values, order = values.sort(dim=-1, stable=True)
    below = weights.gather(-1, order).cumsum(-1)
    return values.gather(-1, (below < below[..., -1:] / 2).sum(-1, keepdim=True))[..., 0]


def fit_focal(own: Points, grid: Grid) -> float:
    """The one focal length, in pixels, of sampled point maps that each lie in their own camera's frame."""
    depth, offsets = own.xyz[..., 2:], grid.offsets
    slopes = own.xyz[..., :2] / depth.clamp_min(1e-9)  # [N, P, 2]
    votes = (slopes * offsets).sum(2) / offsets.square().sum(1).clamp_min(0.25)  # each for 1 / focal
    weights = own.weights * (depth[..., 0] > 0) * offsets.norm(dim=1)
    inverse = float(weighted_median(votes.flatten(), weights.flatten()) * (weights.sum() > 0))
    if not 1 / FOCALS[1] < inverse * max(grid.width, grid.height) < 1 / FOCALS[0]:
        raise SteerXError("The network's points fit no camera: check its weights, and that the clip shows a 3D scene.")
    return 1 / inverse


def centred_cameras(world_to_camera: Tensor, focal: float, width: int, height: int) -> Cameras:
    intrinsics = world_to_camera.new_tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
    return Cameras(world_to_camera, intrinsics.repeat(len(world_to_camera), 1, 1), width, height)


def sound_depth(depth: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Positive depth and confidence from 0 to 1 [N, h, w]. A depth that cannot be right becomes a guess."""
    sparse = depth[:, ::4, ::4].flatten(1)
    usual = torch.where(sparse > 0, sparse, torch.nan).nanmedian(1).values.nan_to_num(1.0, 1.0)[:, None, None]
    sound = depth > usual / DEPTH_RANGE
    return torch.where(sound, depth.minimum(usual * DEPTH_RANGE), usual), sound * -torch.expm1(-weights)
