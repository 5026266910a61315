"""Maps are tensors [..., h, w] that span a whole picture, whatever their size."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate


def resized(maps: Tensor, shape: Sequence[int], mode: str = "bilinear") -> Tensor:
    """The maps with `shape` rows and columns. Masks stay masks. To shrink by much, take the mode "area"."""
    if maps.shape[-2:] == tuple(shape):
        return maps
    if maps.dtype == torch.bool:
        return resized(maps.float(), shape, mode) > 0.5
    batch = maps if maps.ndim == 4 else maps.reshape(-1, 1, *maps.shape[-2:])
    return interpolate(batch, tuple(shape), mode=mode).reshape(*maps.shape[:-2], *shape)
