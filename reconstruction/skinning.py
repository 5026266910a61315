"""Dual quaternion skinning: where bones carry Gaussians. Everything here is differentiable."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache

import roma
import torch
from torch import Tensor

from .scene import Actors, Gaussians, Scene
from .splatting import joined


@dataclass(frozen=True)
class Motions:
    """Rigid motions, each of which takes a point p to wxyz p + translations."""

    wxyz: Tensor  # [..., 4], unit quaternions
    translations: Tensor  # [..., 3]

    def __getitem__(self, index: int | slice | list[int] | Tensor) -> Motions:
        return Motions(self.wxyz[index], self.translations[index])

    def __call__(self, points: Tensor) -> Tensor:  # [..., 3]
        return rotated(self.wxyz, points) + self.translations

    @staticmethod
    def about(pivots: Tensor, wxyz: Tensor, places: Tensor) -> Motions:
        """The motions that turn about `pivots` [..., 3], and take those to `places` [..., 3]."""
        return Motions(wxyz, places - rotated(wxyz, pivots))


def at(scene: Scene, time: float) -> Gaussians:
    """The whole scene at a fractional frame index: the background, and then the actors if it has any."""
    return scene.gaussians if scene.actors is None else joined(scene.gaussians, posed(scene.actors, time))


def posed(actors: Actors, time: float) -> Gaussians:
    """The actors at a fractional frame index. Before the first frame and after the last they stand still."""
    return carried(actors.gaussians, blend(bones_at(actors, time), actors.bones, actors.weights))


def bones_at(actors: Actors, time: float) -> Motions:
    """The B bones' motions at a fractional frame index, on the cubic through their own at the four nearest frames."""
    count = len(actors.wxyz)
    time = min(max(time, 0), count - 1)
    first = max(0, min(math.floor(time) - 1, count - 4))
    frames = sorted(range(first, min(first + 4, count)), key=lambda frame: abs(frame - time))
    shares = [math.prod((time - other) / (frame - other) for other in frames if other != frame) for frame in frames]
    duals = _duals(Motions(actors.wxyz[frames], actors.translations[frames])).transpose(0, 1)  # [B, 4, 8]
    return _mixed(duals, duals.new_tensor(shares))


def blend(motions: Motions, bones: Tensor, weights: Tensor) -> Motions:
    """One motion [..., G] a point, from B motions [..., B] and its `bones` and `weights` [G, K], heaviest first."""
    return _mixed(_duals(motions).index_select(-2, bones.flatten()).unflatten(-2, bones.shape), weights)


def carried(gaussians: Gaussians, motions: Motions) -> Gaussians:
    """Each Gaussian moved and turned by its own motion [G]."""
    return replace(gaussians, means=motions(gaussians.means), wxyz=product(motions.wxyz, gaussians.wxyz))


def product(after: Tensor, before: Tensor) -> Tensor:
    """The Hamilton product of wxyz quaternions [..., 4]."""
    return (after[..., :, None] * before[..., None, :]).flatten(-2) @ after.new_tensor(_product_table())


@cache
def _product_table() -> list[list[float]]:
    """A product is linear [16, 4] in those of its factors' parts, which leaves few operations to differentiate."""
    units = roma.quat_wxyz_to_xyzw(torch.eye(4))
    return roma.quat_xyzw_to_wxyz(roma.quat_product(units.repeat_interleave(4, 0), units.repeat(4, 1))).tolist()


def quaternions(turns: Tensor) -> Tensor:
    """Rotation vectors [..., 3] as wxyz, with no branch that would make a GPU wait."""
    half = turns.norm(dim=-1, keepdim=True).clamp_min(1e-8) / 2
    return torch.cat([half.cos(), turns / 2 * (half.sin() / half)], -1)


def rotated(wxyz: Tensor, vectors: Tensor) -> Tensor:
    """Vectors [..., 3] turned by unit quaternions [..., 4]."""
    axis, vectors = torch.broadcast_tensors(wxyz[..., 1:], vectors)
    twice = 2 * torch.linalg.cross(axis, vectors)
    return vectors + wxyz[..., :1] * twice + torch.linalg.cross(axis, twice)


def _conjugate(wxyz: Tensor) -> Tensor:
    return wxyz * wxyz.new_tensor([1, -1, -1, -1])


def _duals(motions: Motions) -> Tensor:
    """Unit dual quaternions [..., 8]: the real part, and then the dual one."""
    shift = torch.nn.functional.pad(motions.translations, (1, 0))
    return torch.cat([motions.wxyz, 0.5 * product(shift, motions.wxyz)], -1)


def _mixed(duals: Tensor, weights: Tensor) -> Motions:
    """The weighted blend of dual quaternions [..., K, 8]. As q and -q are one motion, each takes the first's sign."""
    opposed = (duals[..., :4] * duals[..., :1, :4]).sum(-1) < 0
    total = (torch.where(opposed, -weights, weights)[..., None] * duals).sum(-2)
    real, dual = (total / total[..., :4].norm(dim=-1, keepdim=True)).split(4, -1)
    return Motions(real, 2 * product(dual, _conjugate(real))[..., 1:])
