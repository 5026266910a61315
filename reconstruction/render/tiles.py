"""Which splats each tile of an image holds."""

from collections.abc import Iterator

import torch
from scipy.sparse import csr_array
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

    x, y, wide, tall, slant = _picked(ids, *splats.centre, *splats.reach, _slants(splats))
    (top, down), (_, across) = _covered(y - tall, y + tall, rows), _covered(x - wide, x + wide, columns)
    scale = torch.zeros_like(tall) if splats.surfels else 1 / tall  # a surfel fills its box
    sizes = torch.unique_consecutive((across * down).cumsum(0) // SLAB, return_counts=True)[1].tolist()
    parts = ids, top, down, x, y, wide, scale, slant
    for some, top, down, *ellipses in zip(*(part.split(sizes) for part in parts), strict=True) if sizes else ():
        owner, row = _ranges(top, down)
        left, counts = _covered(*_chords(row, *_picked(owner, *ellipses)), columns)
        strip, tile = _ranges(left.add_(row, alpha=columns), counts)
        queue = some.index_select(0, owner).index_select(0, strip)
        yield _counted(queue, tile, rows * columns) if queue.is_cpu else _sorted(queue, tile, rows * columns)


def _covered(low: Tensor, high: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the first tile with a pixel centre from `low` to `high`, and the number of them."""
    first = (low / TILE).add_(0.5 / TILE - 1).ceil_().clamp_(0, tiles).int()
    last = (high / TILE).sub_(0.5 / TILE).floor_().clamp_(-1, tiles - 1).int()
    return first, last.sub_(first).add_(1).clamp_min_(0)


def _picked(ids: Tensor, *rows: Tensor) -> list[Tensor]:
    return [row.index_select(0, ids) for row in rows]


def _slants(splats: Splats) -> Tensor:
    """The correlation of x and y in each ellipse."""
    if splats.surfels:
        return torch.zeros_like(splats.depth)
    xx, xy, yy = splats.form
    return (xx * yy).rsqrt_().mul_(-xy).nan_to_num_().clamp_(-1, 1)


def _chords(row: Tensor, x: Tensor, y: Tensor, wide: Tensor, scale: Tensor, slant: Tensor) -> tuple[Tensor, Tensor]:
    """Each ellipse's least and greatest x over the pixel centres of a row of tiles. `scale` is 1 / half height."""
    upper = (row.to(y) * TILE + 0.5 - y).mul_(scale)  # in half heights
    lower, waist = upper.add(scale, alpha=TILE - 1), 1 - slant * slant

    def edge(side: int) -> Tensor:
        level = (side * slant).clamp_(upper, lower)
        bulge = torch.addcmul(waist, waist * level, level, value=-1).clamp_min_(0).sqrt_()
        return x.addcmul(wide, level.mul_(slant).add_(bulge, alpha=side))

    return edge(-1), edge(1)


def _ranges(firsts: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Runs of `counts` whole numbers from `firsts`, end to end: the run that each number is in, and the numbers."""
    run = torch.repeat_interleave(counts)
    shifts = firsts + counts - counts.cumsum(0, dtype=torch.int32)
    return run, shifts.index_select(0, run).add_(torch.arange(len(run), dtype=torch.int32, device=run.device))


def _sorted(queue: Tensor, tile: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    """The queue [pairs] in the stable order of its tiles [pairs], and each tile's count."""
    return queue.index_select(0, tile.argsort(stable=True)), torch.bincount(tile, minlength=tiles)


def _counted(queue: Tensor, tile: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    """As `_sorted`, on a CPU. Transposing a sparse row is a counting sort, in a third of the time."""
    ends = tile.new_tensor([0, len(tile)])
    columns = csr_array((queue.numpy(), tile.numpy(), ends.numpy()), (1, tiles)).tocsc()
    return torch.from_numpy(columns.data), torch.from_numpy(columns.indptr).diff().long()
