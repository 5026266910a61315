"""Fewer Gaussians for the same picture: duplicates become one, and so do plain stretches of a surface."""

import roma
import torch
from torch import Tensor

from ..cameras import Cameras
from ..frames import evenly
from ..progress import Progress, each, silent
from ..render.projection import NEAR, rotations_of
from ..scene import Gaussians

CELLS = (12.0, 6.0, 3.0, 1.5)  # the sides in pixels of the cubes within which Gaussians may merge
OVERLAP = 3.0  # widens a cell's variance, so that neighbours leave no gap
DETAIL = 1e-4  # the colour variance that a cell is taken to have beyond its own, which stops all being large
VIEWS = 12


def pixel_sizes(points: Tensor, cameras: Cameras) -> Tensor:
    """The side [P] of a pixel at each of points [P, 3], for the nearest camera, which need not see it."""
    some = cameras[evenly(len(cameras), VIEWS)]
    distance = torch.cdist(points, some.centres).amin(1).clamp_min(NEAR)
    return distance / some.intrinsics[:, 0, 0].mean()


def merged(gaussians: Gaussians, cameras: Cameras, most: int, progress: Progress = silent) -> Gaussians:
    """At most `most` Gaussians. Space is cut into cubes, and those whose colours vary most are cut again."""
    octave = (2 * pixel_sizes(gaussians.means, cameras).log2()).round()  # in half octaves, so that cubes nest
    places = gaussians.means / (octave / 2).exp2()[:, None]
    area = gaussians.scales.topk(2).values.prod(1).clamp_min(1e-20) * gaussians.opacities.clamp_min(1e-3)
    mass = area / octave.exp2()  # in square pixels
    finest = CELLS[-1]
    while True:
        cells = [_cells(places * (CELLS[-1] / finest / side), octave) for side in each(CELLS, progress)]
        if int(cells[0].max()) < most / 2 or finest > 1e3:
            break
        finest *= 1.5
    groups = _cut(cells, [_colour_error(cell, gaussians.colours, mass) for cell in cells[:-1]], most)
    return _pooled(gaussians, groups, mass)


def _cells(places: Tensor, octave: Tensor) -> Tensor:
    """The number [G], from 0, of the unit cube that each place [G, 3] lies in."""
    x, y, z = places.floor().long().remainder(1 << 18).T
    return (((octave.long() % 256 << 18 | x) << 18 | y) << 18 | z).unique(return_inverse=True)[1]


def _means(groups: Tensor, values: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each group's weighted mean of values [G, C], and its mass."""
    total = torch.bincount(groups, mass)
    return torch.stack([torch.bincount(groups, column * mass) for column in values.T], 1) / total[:, None], total


def _colour_error(cells: Tensor, colours: Tensor, mass: Tensor) -> Tensor:
    """The squared error [cells] of giving each cell one colour."""
    spread = (colours - _means(cells, colours, mass)[0][cells]).square().sum(1)
    return torch.bincount(cells, (spread + DETAIL) * mass)


def _cut(cells: list[Tensor], errors: list[Tensor], most: int) -> Tensor:
    """Each Gaussian's group [G]: its largest cell whose error is under a bar, which is as low as `most` allows."""
    gains = []
    for parent, child, error in zip(cells, cells[1:], errors, strict=False):
        parents = torch.zeros(int(child.max()) + 1, dtype=torch.long).scatter_(0, child, parent)
        gains.append(torch.bincount(parents, minlength=len(error)) - 1)
    worst, order = torch.cat(errors).sort(descending=True)  # no cell's error is over its parent's
    over = worst[torch.cat(gains)[order].cumsum(0) > most - len(errors[0])]
    bar = over[0] if len(over) else 0
    groups = cells[-1] * len(cells)
    for level in reversed(range(len(errors))):
        groups = torch.where(errors[level][cells[level]] <= bar, cells[level] * len(cells) + level + 1, groups)
    return groups.unique(return_inverse=True)[1]


def _pooled(gaussians: Gaussians, groups: Tensor, mass: Tensor) -> Gaussians:
    """One Gaussian for each group, with its mean and its covariance."""
    values = torch.cat([gaussians.means, gaussians.colours, gaussians.opacities[:, None]], 1)
    means, colours, opacities = _means(groups, values, mass)[0].split(3, 1)
    axes, offsets = rotations_of(gaussians.wxyz) * gaussians.scales.T, (gaussians.means - means[groups]).T
    moments = OVERLAP * offsets[:, None] * offsets
    for axis in axes.unbind(1):
        moments.addcmul_(axis[:, None], axis)
    variances, frames = torch.linalg.eigh(_means(groups, moments.flatten(0, 1).T, mass)[0].view(-1, 3, 3))
    frames = frames.flip(2) * torch.linalg.det(frames.flip(2))[:, None, None].sign()  # the thinnest axis is the third
    wxyz = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(frames))
    return Gaussians(means, variances.flip(1).clamp_min(1e-14).sqrt(), wxyz, opacities[:, 0], colours)
