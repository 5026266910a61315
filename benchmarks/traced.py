"""Stand-ins for MV-DUSt3R+ and MonST3R that answer from a ray-traced clip's truth, with a network's kinds of error.

They take the network's place alone, so all the geometry after it runs as it does for users. They know each image
by the clip's frame that is most like it, so frames may be left out, reordered or retouched.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, cast

import roma
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from ..demo.tracer import TracedClip
from ..reconstruction.learned import Monst3rReconstructor, MvDust3rReconstructor
from ..reconstruction.learned.canvas import Canvas
from ..reconstruction.networks.croco import PATCH
from ..reconstruction.networks.monst3r import PairPoints
from ..reconstruction.networks.mvdust3r import PixelGaussians
from ..reconstruction.placement import OnDevice
from ..reconstruction.progress import Progress, silent

THUMBNAIL = 32


def traced_mvdust3r(clip: TracedClip, noise: float = 0.0, seed: int = 0, **options: Any) -> MvDust3rReconstructor:
    """`options` are the reconstructor's fields; `size` defaults to the clip's own. See `Oracle` for the `noise`."""
    blank = MvDust3rReconstructor(cast(Any, None), **{"size": max(clip.frames.shape[1:3]), **options})
    oracle = Oracle.of(clip, Canvas.of(clip.frames, blank.size, PATCH), noise, seed)
    return replace(blank, network=OnDevice(cast(Any, TracedMvDust3r(oracle))))


def traced_monst3r(clip: TracedClip, noise: float = 0.0, seed: int = 0, **options: Any) -> Monst3rReconstructor:
    """As `traced_mvdust3r`."""
    blank = Monst3rReconstructor(cast(Any, None), **{"size": max(clip.frames.shape[1:3]), **options})
    oracle = Oracle.of(clip, blank.canvas(clip.frames), noise, seed)
    return replace(blank, network=OnDevice(cast(Any, TracedMonst3r(oracle))))


def bent(clip: TracedClip, amount: float, seed: int) -> TracedClip:
    """The clip with a depth that no rigid scene has: it swells by about `amount`, smoothly in space and time."""
    knots = torch.randn(1, 1, 2 + len(clip.depth) // 3, 3, 4, generator=torch.Generator().manual_seed(seed))
    swell = interpolate(knots, clip.depth.shape, mode="trilinear", align_corners=True)[0, 0]
    return replace(clip, depth=clip.depth * (amount * swell / swell.std()).exp())


@dataclass(frozen=True)
class Oracle:
    """A clip's true points. At a `noise` of 0.01 an answer is off in four ways, besides its scale, which is arbitrary.

    Each depth is off by 1%, and by a smooth swell of 1%; each point lies 0.25% to the side; all views but the
    reference are turned and shifted by 0.25% on each axis; and 2% of the points are wild, half of them confidently.
    """

    canvas: Canvas
    thumbnails: Tensor  # [T, D]
    local: Tensor  # [T, h, w, 3], each in its own camera, with a median depth of 1
    poses: Tensor  # [T, 4, 4], world to camera
    focal: float
    noise: float
    seed: int

    @staticmethod
    def of(clip: TracedClip, canvas: Canvas, noise: float, seed: int) -> Oracle:
        unit = clip.depth.median()
        depth = interpolate(clip.depth[:, None] / unit, (canvas.height, canvas.width), mode="nearest-exact")[:, 0]
        poses = clip.cameras.world_to_camera.clone()
        poses[:, :3, 3] /= unit
        local = replace(clip.cameras, world_to_camera=torch.eye(4).expand_as(poses)).unproject(depth)
        images = canvas.padded(2 * canvas.pictures(clip.frames, range(len(depth)), depth.device) - 1)
        focal = float(clip.cameras.resized(canvas.width, canvas.height).intrinsics[0, 0, 0])
        return Oracle(canvas, _thumbnails(images), local, poses, focal, noise, seed)

    def recognise(self, images: Tensor) -> list[int]:
        return torch.cdist(_thumbnails(images), self.thumbnails, p=1).argmin(1).tolist()

    def answer(self, frames: list[int], spread: float) -> tuple[Tensor, Tensor]:
        """Padded points [V, H, W, 3] in the first frame's camera, at a log scale within `spread`, and confidence."""
        dice = torch.Generator().manual_seed(hash((self.seed, *frames)) % 2**63)
        local, count = self.local[frames], len(frames)
        shape = local.shape[:3]
        swell = interpolate(torch.randn(count, 1, 3, 3, generator=dice), shape[1:], mode="bicubic")[:, 0]
        local = local * (self.noise * (swell + torch.randn(shape, generator=dice))).exp()[..., None]
        local += self.noise / 4 * local[..., 2:] * torch.randn(local.shape, generator=dice)
        luck = torch.rand(shape, generator=dice)
        wild = luck < 2 * self.noise
        local[wild] += 0.3 * torch.randn(int(wild.sum()), 3, generator=dice)
        confidence = torch.where(luck < self.noise, 1.05, 4 + 4 * torch.rand(count, 1, 1, generator=dice))

        turn, shift = self.noise / 4 * torch.randn(2, count, 3, generator=dice) * (torch.arange(count) > 0)[:, None]
        slip = roma.Rigid(roma.rotvec_to_rotmat(turn), shift).to_homogeneous()
        moves = slip @ self.poses[frames[0]] @ torch.linalg.inv(self.poses[frames])
        points = local @ moves[:, None, :3, :3].mT + moves[:, None, None, :3, 3]
        points *= (spread * (2 * torch.rand((), generator=dice) - 1)).exp()
        padded = self.canvas.padded(torch.cat([points, confidence[..., None]], 3).permute(0, 3, 1, 2))
        return padded[:, :3].permute(0, 2, 3, 1), padded[:, 3]


class TracedNetwork(nn.Module):
    def __init__(self, oracle: Oracle) -> None:
        super().__init__()
        self.oracle = oracle
        self.anchor = nn.Parameter(torch.zeros(()))  # a network's device is that of its parameters


class TracedMvDust3r(TracedNetwork):
    def forward(self, images: Tensor, progress: Progress = silent) -> PixelGaussians:
        """Round, nearly opaque Gaussians of about a pixel, at near the scale for which the real network is trained."""
        points, confidence = self.oracle.answer(self.oracle.recognise(images), 0.1)
        points = points * min(1.0, self.oracle.focal / 250)  # so that a pixel fits the largest scale allowed
        scale = (0.6 * points.norm(dim=3, keepdim=True) / self.oracle.focal).expand_as(points)
        wxyz = torch.tensor([1.0, 0, 0, 0]).expand(*confidence.shape, 4)
        progress(1)
        return PixelGaussians(points, confidence, torch.full_like(confidence, 0.95), scale, wxyz)


class TracedMonst3r(TracedNetwork):
    def encode(self, images: Tensor, progress: Progress = silent) -> Tensor:
        """A frame's token is its number."""
        return torch.tensor(self.oracle.recognise(images))

    def decode(self, tokens_a: Tensor, tokens_b: Tensor, progress: Progress = silent) -> PairPoints:
        answers = [self.oracle.answer(pair, 0.7) for pair in torch.stack([tokens_a, tokens_b], 1).tolist()]
        progress(1)
        return PairPoints(*(torch.stack(maps, 1) for maps in zip(*answers, strict=True)))


def _thumbnails(images: Tensor) -> Tensor:
    return adaptive_avg_pool2d(images, THUMBNAIL).flatten(1)
