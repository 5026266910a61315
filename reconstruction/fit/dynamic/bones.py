"""Bones as Gaussian ellipsoids, and the skinning weights that they give."""

from __future__ import annotations

from dataclasses import dataclass

import roma
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

from ...skinning import rotated

INFLUENCES = 4  # bones a splat, which is what Spark plays
NEIGHBOURS = 3
REACH = 1.5  # an ellipsoid's size, in standard deviations of its cluster
ROUNDEST = 0.5  # the least ratio of an ellipsoid's axes, which keeps flat clusters from cutting sharp seams


@dataclass(frozen=True)
class Bones:
    """B ellipsoids at rest."""

    centres: Tensor  # [B, 3]
    wxyz: Tensor  # [B, 4]
    scales: Tensor  # [B, 3]

    def __len__(self) -> int:
        return len(self.centres)

    def distances(self, points: Tensor, bones: Tensor) -> Tensor:
        """Squared Mahalanobis distances [G, K] from points [G, 3] to their `bones` [G, K]."""
        table = torch.cat([self.centres, self.wxyz * self.wxyz.new_tensor([-1, 1, 1, 1]), self.scales], 1)
        centres, back, scales = table.index_select(0, bones.flatten()).unflatten(0, bones.shape).split([3, 4, 3], 2)
        return (rotated(back, points[:, None] - centres) / scales).square().sum(2)

    def nearest(self, points: Tensor) -> Tensor:
        """The bones [G, 4] of each point, nearest first."""
        every = torch.arange(len(self), device=points.device)[None]
        return torch.cat(
            [self.distances(some, every).topk(INFLUENCES, largest=False)[1] for some in points.split(8192)]
        )

    def weights(self, points: Tensor, bones: Tensor) -> Tensor:  # [G, K]
        """The paper prints softmax(+m), which would favour the farthest bone."""
        return (-self.distances(points, bones)).softmax(1)


def clustered(points: Tensor, count: int) -> Bones:
    """One bone for each of `count` clusters of points [G, 3]."""
    seeds = [int(points[:, 1].argmin())]
    gaps = torch.full((len(points),), torch.inf)
    while len(seeds) < count:  # far apart, so that thin limbs get bones and no cluster is empty
        gaps = gaps.minimum((points - points[seeds[-1]]).norm(dim=1))
        seeds.append(int(gaps.argmax()))
    centres, labels = (
        torch.from_numpy(part) for part in kmeans2(points.numpy(), points[seeds].numpy(), minit="matrix")
    )
    offsets = points - centres[labels]
    spreads = torch.zeros(count, 3, 3).index_add_(0, labels, offsets[:, :, None] * offsets[:, None])
    variances, axes = torch.linalg.eigh(spreads / labels.bincount(minlength=count).clamp_min(1)[:, None, None])
    axes = axes * axes.det()[:, None, None]
    scales = REACH * variances.clamp_min(ROUNDEST**2 * variances[:, 2].mean()).sqrt()
    return Bones(centres, roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(axes)), scales)


def joints(bones: Bones) -> Tensor:
    """Pairs [J, 2] of each bone and its nearest neighbours."""
    nearest = torch.cdist(bones.centres, bones.centres).topk(NEIGHBOURS + 1, largest=False)[1][:, 1:]
    return torch.stack([torch.arange(len(bones)).repeat_interleave(NEIGHBOURS), nearest.flatten()], 1)
