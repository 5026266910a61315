"""A closed surface for a moving region of one frame."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import scipy.sparse
import torch
from scipy.ndimage import distance_transform_edt, median_filter
from scipy.sparse.linalg import spsolve
from torch import Tensor

from ...maps import resized
from ...scene import Gaussians
from ...skinning import product, rotated
from ...splatting import joined, splat_surface
from .stage import Stage

MEASURED = 0.3  # the confidence from which the reconstructor's depth of a moving thing is taken as its shape
THICKEST = 0.15  # the most that a surface bulges, as a share of its depth
BACK = 0.5  # the fineness of the far side, which no frame may ever show


def shell(stage: Stage, frame: int, region: Tensor, image: Tensor, zoom: float) -> Gaussians:
    """Surfels for a `region` [h, w], `zoom` to a pixel each way, in the colours of the frame's full `image`.

    Where the depth is only a guess, the outline is inflated about it. The far side mirrors the near one.
    """
    camera, depth = stage.cameras[frame], stage.depth[frame]
    middle = depth[region].median()
    relief = inflated(region) / camera.intrinsics[0, 0, 0]
    relief = middle * relief * min(1.0, THICKEST / float(relief.max()))
    if stage.confidence[frame][region].median() < MEASURED:
        near = middle + relief[region].median() - relief
    else:
        inside = distance_transform_edt(~region.numpy(), return_distances=False, return_indices=True)
        near = torch.from_numpy(median_filter(depth.numpy()[tuple(inside)], 5))  # a network leaves stray points

    def side(surface: Tensor, fineness: float) -> Gaussians:
        shape = (math.ceil(fineness * camera.height), math.ceil(fineness * camera.width))
        surface, share = resized(torch.stack([surface, region.float()]), shape)
        return splat_surface(image, camera.resized(*image.shape[1::-1]), surface, share > 0.5)

    front, back = side(near, zoom), side(near + 2 * relief, BACK * zoom)
    surfels = joined(front, back)
    outward = torch.cat([-torch.ones(len(front)), torch.ones(len(back))])
    flipped = outward * (normals_of(surfels) * (surfels.means - camera.centres)).sum(1) < 0
    half_turn = product(surfels.wxyz, torch.tensor([0.0, 1, 0, 0]))
    return replace(surfels, wxyz=torch.where(flipped[:, None], half_turn, surfels.wxyz))


def normals_of(surfels: Gaussians) -> Tensor:  # [G, 3]
    """A shell's point out of it."""
    return rotated(surfels.wxyz, surfels.means.new_tensor([0, 0, 1]))


def inflated(region: Tensor) -> Tensor:
    """Heights [h, w] in pixels whose squares have a Laplacian of -4: a disc becomes a sphere, and a strip a tube."""
    rows, columns = (scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (side, side)) for side in region.shape)
    inside = np.flatnonzero(region.numpy())
    laplacian = scipy.sparse.kronsum(columns, rows, format="csr")[inside][:, inside]
    squares = torch.from_numpy(np.atleast_1d(spsolve(laplacian, np.full(len(inside), 4.0)))).float()
    return torch.zeros(region.shape).masked_scatter(region, squares.sqrt())
