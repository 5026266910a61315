"""Front-to-back blending of splats in plain torch.

The image is cut into small tiles, each with its own queue of splats. Within a tile a splat's log alpha is a quadratic
in the pixel's position, so the alphas of many tiles and splats are one matrix product, and nothing is sorted by pixel.
"""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from .projection import FAINTEST, Splats

TILE = 4
STRONGEST = 0.999  # the cap on alpha
OPAQUE = 1e-4  # a pixel takes no splat that would leave it this little transmittance
SLAB = 4_000_000  # tile-splat pairs queued at once, which bounds memory however large the splats are
FEWEST_LAYERS = 8  # splats taken from each queue in one round


def composite(splats: Splats, channels: Tensor, width: int, height: int) -> Tensor:
    """The alpha-weighted sum [H, W, C] of the splats' channels [S, C]."""
    columns, rows = math.ceil(width / TILE), math.ceil(height / TILE)
    tiles = torch.arange(rows * columns, device=channels.device)
    middles = (torch.stack([tiles % columns, tiles // columns]).to(channels) + 0.5) * TILE  # [2, tiles]
    image = channels.new_zeros(len(tiles), channels.shape[1], TILE * TILE)
    transmittance = channels.new_ones(len(tiles), 1, TILE * TILE)
    shapes = torch.cat([splats.centre, splats.conic, splats.opacity.log()[None]]).T.contiguous()  # [S, 6]
    batch = 1 << (15 if channels.is_cpu else 21)  # pairs blended at once: a CPU wants them in its cache

    last_pixel = channels.new_tensor([[width - 1], [height - 1]])
    low = ((splats.centre - splats.reach - 0.5).ceil().clamp_min(0).minimum(last_pixel) / TILE).int()
    high = ((splats.centre + splats.reach - 0.5).floor().clamp_min(0).minimum(last_pixel) / TILE).int()
    extent = high - low + 1  # [2, S], in tiles
    slabs = torch.unique_consecutive(extent.prod(0).cumsum(0) // SLAB, return_counts=True)[1].tolist()

    for slab_start, slab_size in zip(torch.tensor([0, *slabs]).cumsum(0).tolist(), slabs, strict=False):
        slab = slice(slab_start, slab_start + slab_size)
        queue, lengths = queues(low[:, slab], extent[:, slab], columns, len(tiles))
        ends = lengths.cumsum(0)
        heads = ends - lengths
        while len(waiting := ((heads < ends) & (transmittance.amax((1, 2)) > OPAQUE)).nonzero()[:, 0]):
            layers = min(max(FEWEST_LAYERS, batch // len(waiting)), int((ends - heads)[waiting].max()))
            for some in waiting.split(batch // layers):
                places = heads[some, None] + torch.arange(layers, device=tiles.device)  # [A, layers]
                ids = queue.index_select(0, places.flatten().clamp_max(len(queue) - 1)) + slab_start
                shape = shapes.index_select(0, ids).view(*places.shape, -1)
                alpha = alphas(shape, middles[:, some], places < ends[some, None])  # [A, layers, pixels]
                left = torch.cat([transmittance[some], 1 - alpha], 1).cumprod(1)
                weights = alpha * left[:, :-1] * (left[:, 1:] > OPAQUE)
                image.index_add_(0, some, channels.index_select(0, ids).view(*places.shape, -1).mT @ weights)
                transmittance[some] = left[:, -1:]
            heads = heads + layers * torch.zeros_like(heads).index_fill_(0, waiting, 1)
    return rearrange(image, "(row column) c (y x) -> (row y) (column x) c", row=rows, y=TILE)[:height, :width]


def queues(low: Tensor, extent: Tensor, columns: int, tiles: int) -> tuple[Tensor, Tensor]:
    """Every tile's splats, nearest first, laid end to end [pairs]; and how many each tile has [tiles]."""
    counts = extent[0] * extent[1]
    owner = torch.repeat_interleave(counts)
    firsts = counts.cumsum(0, dtype=torch.int32) - counts
    place = torch.arange(len(owner), dtype=torch.int32, device=owner.device) - firsts.index_select(0, owner)
    across = extent[0].index_select(0, owner)
    down = (place / across).int()
    tile, order = ((low[1] * columns + low[0]).index_select(0, owner) + place + down * (columns - across)).sort(
        stable=True
    )
    return owner.index_select(0, order), torch.bincount(tile, minlength=tiles)


def alphas(shape: Tensor, middles: Tensor, real: Tensor) -> Tensor:
    """Alpha [A, L, pixels] of L splats [A, L, 6] in each of A tiles [2, A]; zero where `real` [A, L] is false."""
    u, v, xx, xy, yy, log_opacity = shape.permute(2, 0, 1).contiguous()
    u, v = u - middles[0, :, None], v - middles[1, :, None]
    along_x, along_y = xx * u + xy * v, xy * u + yy * v
    constant = torch.where(real, log_opacity - 0.5 * (u * along_x + v * along_y), -1e9)
    steps = torch.arange(TILE).to(shape) - (TILE - 1) / 2
    y, x = torch.cartesian_prod(steps, steps).T
    monomials = torch.stack([-0.5 * x * x, -x * y, -0.5 * y * y, x, y, torch.ones_like(x)])  # [6, pixels]
    log_alpha = torch.stack([xx, xy, yy, along_x, along_y, constant]).flatten(1).T @ monomials
    alpha = log_alpha.clamp(-20, math.log(STRONGEST)).exp()  # the floor keeps exp off its slow path
    return F.threshold(alpha, FAINTEST, 0.0).view(*real.shape, -1)
