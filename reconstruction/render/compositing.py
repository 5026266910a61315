"""Front-to-back blending of splats in plain torch, with a hand-written backward pass.

The image is cut into small tiles, each with its own queue of splats. Each round takes the next few splats from many
queues at once, so nothing is sorted by pixel, and a tile that has become opaque drops out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from .kernels import TILE, Discs, Ellipses
from .projection import FAINTEST, Splats
from .tiles import queues

STRONGEST = 0.999  # the cap on alpha
OPAQUE = 1e-4  # a pixel takes no splat that would leave it this little transmittance
LAYERS = 32  # splats taken from each queue in one round, while many tiles are waiting


def composite(splats: Splats, channels: Tensor, width: int, height: int) -> Tensor:
    """The alpha-weighted sum [H, W, C] of the splats' channels [G, C]."""
    columns, rows = math.ceil(width / TILE), math.ceil(height / TILE)
    shapes = torch.cat([splats.centre, splats.opacity.clamp_min(FAINTEST / 2).log()[None], splats.form])
    image = Blend.apply(shapes, channels, splats, columns, rows)
    return rearrange(image, "(row column) c (y x) -> (row y) (column x) c", row=rows, y=TILE)[:height, :width]


@dataclass(frozen=True)
class Round:
    """L splats in each of A tiles."""

    tiles: Tensor  # [A]
    ids: Tensor  # [A * L]
    shape: Tensor  # [K, A * L]
    channels: Tensor  # [A, L, C]
    odds: Tensor  # [A, L, pixels], alpha / (1 - alpha)
    weights: Tensor  # [A, L, pixels]


class Blend(torch.autograd.Function):
    """From shapes [K, G] and channels [G, C] to tiles [tiles, C, pixels]."""

    @staticmethod
    def forward(context: Any, shapes: Tensor, channels: Tensor, splats: Splats, columns: int, rows: int) -> Tensor:
        context.kernel, context.rounds = (Discs if splats.surfels else Ellipses)(shapes), []
        context.sizes = shapes.shape, channels.shape
        image = channels.new_zeros(rows * columns, channels.shape[1], TILE * TILE)
        for one in _rounds(context.kernel, shapes, channels, splats, columns, rows):
            image.index_add_(0, one.tiles, one.channels.mT @ one.weights)
            if shapes.requires_grad or channels.requires_grad:
                context.rounds.append(one)
        return image

    @staticmethod
    def backward(context: Any, pull: Tensor) -> tuple[Tensor | None, ...]:
        """A splat's log alpha adds its own weighted channels, and takes `odds` times those of all behind it."""
        (size, count), (_, depth) = context.sizes
        gradients = pull.new_zeros(size + depth, count)
        behind = pull.new_zeros(len(pull), 1, TILE * TILE)
        pull = pull.contiguous()
        for one in reversed(context.rounds):
            here = pull.index_select(0, one.tiles)  # [A, C, pixels]
            own = (one.channels @ here).mul_(one.weights)
            upto = own.cumsum(1)
            total = behind.index_select(0, one.tiles) + upto[:, -1:]
            behind[one.tiles] = total
            of_log_alpha = own.addcmul_(upto.sub_(total), one.odds)
            uncapped = torch.ops.aten.hardtanh_backward(of_log_alpha, one.odds, -1, STRONGEST / (1 - STRONGEST) - 0.1)
            ids = one.ids.long()
            gradients[:size].index_add_(1, ids, context.kernel.gradient(one.shape, uncapped.flatten(0, 1)))
            gradients[size:].index_add_(1, ids, (here @ one.weights.mT).transpose(0, 1).flatten(1))
        return gradients[:size], gradients[size:].T, None, None, None


def _rounds(
    kernel: Ellipses, shapes: Tensor, channels: Tensor, splats: Splats, columns: int, rows: int
) -> Iterator[Round]:
    tiles = torch.arange(rows * columns, device=shapes.device)
    middles = (torch.stack([tiles % columns, tiles // columns]).to(shapes) + 0.5) * TILE  # [2, tiles]
    transmittance = shapes.new_ones(len(tiles), TILE * TILE)
    # Pairs blended at once. A CPU wants them in its cache, together with what a backward pass adds.
    batch = 1 << (21 if not shapes.is_cpu else 15 if shapes.requires_grad else 16)
    table = torch.cat([shapes.T, channels], 1)  # a splat's numbers lie together, and are fetched at once
    for queue, lengths in queues(splats, columns, rows):
        ends = lengths.cumsum(0)
        while len(waiting := ((lengths > 0) & (transmittance.amax(1) > OPAQUE)).nonzero()[:, 0]):
            for some, layers in _batches(waiting, lengths[waiting], batch):
                counts, steps = lengths[some], torch.arange(layers, device=tiles.device)
                lengths[some] = counts - layers
                places = ((ends[some] - counts)[:, None] + steps).clamp_max_(len(queue) - 1)  # [A, L]
                ids = queue.index_select(0, places.flatten())
                fetched = table.index_select(0, ids).view(*places.shape, -1)
                shape = fetched[..., : len(shapes)].permute(2, 0, 1).contiguous()
                shape[:2] -= middles[:, some, None]
                shape[2].add_(((counts - 1).to(shape)[:, None] - steps.to(shape)).clamp_max_(0), alpha=1e9)  # padding
                shape = shape.flatten(1)
                alpha = kernel.log_alpha(shape).clamp_(-20, math.log(STRONGEST))  # powers are slow further down
                alpha = alpha.mul_(1 / math.log(2)).exp2_()  # up to four times as fast as exp
                alpha = torch.threshold_(alpha, FAINTEST, 0.0).view(*places.shape, -1)
                left = 1 - alpha
                odds = alpha.div_(left)
                left[:, 0] *= transmittance.index_select(0, some)
                left = torch.threshold_(left.cumprod_(1), OPAQUE, 0.0)
                transmittance[some] = left[:, -1]
                yield Round(some, ids, shape, fetched[..., len(shapes) :], odds, left.mul_(odds))


def _batches(tiles: Tensor, lengths: Tensor, pairs: int) -> Iterator[tuple[Tensor, int]]:
    """The tiles in groups of about `pairs`, each with its number of layers. Queues of like length go together."""
    wanted, order = lengths.clamp_max(max(LAYERS, pairs // len(tiles))).sort(descending=True, stable=True)
    tiles, wanted = tiles[order], wanted.cpu()
    while len(tiles):
        layers = int(wanted[-len(tiles)])
        yield tiles[: pairs // layers], layers
        tiles = tiles[pairs // layers :]
