"""MonST3R over a graph of frame pairs, keeping only what the alignment needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..networks.monst3r import Monst3r
from ..placement import beside
from ..progress import Progress, portion
from .alignment import PairSamples
from .canvas import Canvas
from .flow import Pair
from .pointmaps import Grid, Points

FEW_PAIRS = 16  # too few to outvote one another's errors, so each is run in both orders
CHUNK_PIXELS = 2**21  # of first images, decoded at a time: thirteen pairs of 512 x 304


@dataclass(frozen=True)
class Predicted:
    samples: PairSamples
    depth: Tensor  # [N, h, w], each frame's from the surest pair that it leads, at that pair's scale
    weights: Tensor  # [N, h, w], as in Points


def pair_graph(count: int, gaps: Sequence[int]) -> list[Pair]:
    """Each two frames that lie one of the `gaps` apart, ordered by the later one. The ends are not joined.

    Successive gaps point in opposite directions, and every frame leads some pair, since that gives it its own depth.
    """
    pairs = [(i + gap, i) if turn % 2 else (i, i + gap) for turn, gap in enumerate(gaps) for i in range(count - gap)]
    if len(pairs) <= FEW_PAIRS:
        pairs += [(j, i) for i, j in pairs]
    if all(first != count - 1 for first, _ in pairs):
        pairs.append((count - 1, count - 2))
    return sorted(dict.fromkeys(pairs), key=max)


def predict_pairs(
    network: Monst3r,
    frames: Tensor,
    used: Sequence[int],
    canvas: Canvas,
    pairs: Sequence[Pair],
    samples: int,
    progress: Progress,
) -> Predicted:
    """Run `pairs` of the frames `used`. Each frame is encoded once, and its tokens are dropped after its last pair."""
    device = beside(network)
    grid = Grid.of(canvas.width, canvas.height, samples, device)
    depth, weights = (torch.zeros(len(used), canvas.height, canvas.width, device=device) for _ in range(2))
    sureness = torch.full((len(used),), -1.0, device=device)
    last_use = {frame: row for row, pair in enumerate(pairs) for frame in pair}
    tokens: dict[int, Tensor] = {}
    firsts, seconds = [], []
    size = min(16, max(1, CHUNK_PIXELS // (canvas.width * canvas.height)))
    for start in range(0, len(pairs), size):
        chunk = pairs[start : start + size]
        stage = portion(progress, start / len(pairs), (start + len(chunk)) / len(pairs))
        tokens = {frame: kept for frame, kept in tokens.items() if last_use[frame] >= start}
        if new := sorted({frame for pair in chunk for frame in pair} - tokens.keys()):
            images = canvas.padded(2 * canvas.pictures(frames, [used[frame] for frame in new], device) - 1)
            tokens.update(zip(new, network.encode(images, portion(stage, 0, 0.2)), strict=True))
        a, b = (torch.stack([tokens[pair[side]] for pair in chunk]) for side in (0, 1))
        said = network.decode(a, b, portion(stage, 0.2, 1))
        points, confidence = ([canvas.cropped(side).to(device) for side in maps] for maps in vars(said).values())
        first = Points.of(points[0], confidence[0])
        firsts.append(first.sampled(grid))
        seconds.append(Points.of(grid.pick(points[1]), grid.pick(confidence[1])))
        for row, (frame, _) in enumerate(chunk):
            score = firsts[-1].weights[row].mean()
            better = score > sureness[frame]
            depth[frame] = torch.where(better, first.xyz[row, ..., 2], depth[frame])
            weights[frame] = torch.where(better, first.weights[row], weights[frame])
            sureness[frame] = score.maximum(sureness[frame])
    return Predicted(PairSamples(pairs, Points.joined(firsts), Points.joined(seconds), grid), depth, weights)
