"""Which splats each tile of an image holds."""

from collections.abc import Iterator

import torch
from torch import Tensor

from .kernels import TILE
from .projection import Splats

SLAB = 4_000_000  # tile-splat pairs queued at once, which bounds memory however large the splats are


def queues(splats: Splats, columns: int, rows: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Slab by slab from the front: every tile's splats, nearest first, end to end [pairs]; and their counts [tiles]."""
    ids = splats.reach[0].nonzero()[:, 0]
    depth = splats.depth.index_select(0, ids)
    bits = torch.int32 if depth.dtype == torch.float32 else torch.int64  # these sort alike, and far faster
    ids = ids.index_select(0, depth.view(bits).argsort(stable=True)).int()

    last = splats.centre.new_tensor([[columns], [rows]]) * TILE - 1
    ends = torch.stack([(splats.centre - splats.reach - 0.5).ceil(), (splats.centre + splats.reach - 0.5).floor()])
    low, high = (ends.clamp_min(0).minimum(last) / TILE).int()
    across, down = high - low + 1
    first, across, counts = (part.index_select(0, ids) for part in (low[1] * columns + low[0], across, across * down))
    sizes = torch.unique_consecutive(counts.cumsum(0) // SLAB, return_counts=True)[1].tolist()
    for slab in zip(*(part.split(sizes) for part in (ids, first, across, counts)), strict=True) if sizes else ():
        yield _queue(columns, rows, *slab)


def _queue(
    columns: int, rows: int, ids: Tensor, first: Tensor, across: Tensor, counts: Tensor
) -> tuple[Tensor, Tensor]:
    owner = torch.repeat_interleave(counts)
    starts = counts.cumsum(0, dtype=torch.int32) - counts
    place = torch.arange(len(owner), dtype=torch.int32, device=owner.device) - starts.index_select(0, owner)
    across = across.index_select(0, owner)
    tile, order = (first.index_select(0, owner) + place + (place / across).int() * (columns - across)).sort(stable=True)
    return ids.index_select(0, owner).index_select(0, order), torch.bincount(tile, minlength=rows * columns)
