"""Sums over each pixel's 7x7 window, with reflected borders, as matrix products.

The windows of a tile of 8x8 pixels all lie in one patch of 14x14. So three copies of a map do the work of the 49 that
unfolding makes, and in half precision the sums are still accumulated in float32.
"""

import torch
from einops import rearrange
from torch import Tensor

RADIUS = 3
WINDOW = 2 * RADIUS + 1
TILE = 8
REACH = TILE + 2 * RADIUS


def window_products(x: Tensor) -> Tensor:
    """The dot products [B, H, W, 49] of each pixel of x [B, H, W, C] with the pixels of its window, row by row."""
    products = tiles(x, 0) @ tiles(x, RADIUS).mT
    return untiled(products.gather(-1, places(products)), x)


def adaptive_convolution(x: Tensor, kernels: Tensor) -> Tensor:
    """Each pixel's window of x [B, H, W, C], summed with that pixel's own weights [B, H, W, 49]."""
    weights = tiles(kernels.to(x.dtype), 0)
    banded = weights.new_zeros(*weights.shape[:-1], REACH**2).scatter_(-1, places(weights), weights)
    return untiled(banded @ tiles(x, RADIUS), x)


def tiles(x: Tensor, margin: int) -> Tensor:
    """x [B, H, W, C] as tiles [B, rows, columns, (8 + 2 margin)^2, C], reflected where they pass its edges."""
    rows, columns = (covered(length, margin, x.device) for length in x.shape[1:3])
    pixels = rearrange(rows, "h y -> h 1 y 1") * x.shape[2] + rearrange(columns, "w x -> 1 w 1 x")
    return x.flatten(1, 2).index_select(1, pixels.flatten()).unflatten(1, (len(rows), len(columns), -1))


def covered(length: int, margin: int, device: torch.device) -> Tensor:
    """The coordinates [tiles, 8 + 2 margin] that each tile covers along one side."""
    at = torch.arange(0, length, TILE, device=device)[:, None] + torch.arange(-margin, TILE + margin, device=device)
    last = length - 1
    return last - (at % (2 * last) - last).abs()


def places(tiled: Tensor) -> Tensor:
    """Where in its tile's patch each pixel's window lies: indices [B, rows, columns, 64, 49]."""
    at = torch.arange(TILE, device=tiled.device)[:, None] + torch.arange(WINDOW, device=tiled.device)
    index = rearrange(at, "y i -> y 1 i 1") * REACH + rearrange(at, "x j -> 1 x 1 j")
    return index.reshape(TILE**2, WINDOW**2).expand(*tiled.shape[:3], -1, -1)


def untiled(tiled: Tensor, like: Tensor) -> Tensor:
    return rearrange(tiled, "b h w (y x) c -> b (h y) (w x) c", y=TILE)[:, : like.shape[1], : like.shape[2]]
