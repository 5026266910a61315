"""Black bars round a picture: a letterbox, a pillarbox, or both.

A bar is black in every frame, ends at a straight edge that never moves, and has a partner on the far side. A night sky
has no partner, and neither a dark scene nor a product on black has the edge.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from torch import Tensor

from .frames import as_bytes, evenly

LOOKS = 9  # frames that are looked at
BLACKEST = 24  # a bar is no lighter than this; video's black is 16 where its range was misread
NOISE = 5  # how far the mean of a line in a bar may lie above the bar's black
LIT = 10  # how far above that black a pixel of the picture lies
EDGE_LENGTH, EDGE_LOOKS = 0.7, 1 / 3  # an edge is lit along this share of its length, in this share of the frames
SOFT = 2  # lines that resizing may have blended from bar and picture
SMALLEST = 0.2  # the picture takes at least this share of each side
SMALLEST_INSET = 0.35  # and with black all round, this share of the frame; anything less is a box on black


def picture_area(frames: Tensor) -> tuple[slice, slice]:
    """The rows and the columns of frames [T, H, W, 3] that lie inside any black bars."""
    height, width = frames.shape[1:3]
    looks, whole = evenly(len(frames), LOOKS), (slice(0, height), slice(0, width))
    if not any(_may_be_bars(ends) for ends in (frames[0, [0, -1]], frames[0, :, [0, -1]].transpose(0, 1))):
        return whole
    greys = np.stack([cv2.cvtColor(as_bytes(frames[index]).numpy(), cv2.COLOR_RGB2GRAY) for index in looks])
    turned = greys.transpose(0, 2, 1)
    # With bars all round, each pair's edges are only as long as the other pair leaves them.
    left, right = _black_lines(turned), _black_lines(turned[:, ::-1])
    columns = slice(left, width - right) if left + right < width else slice(0, width)
    columns = _between_bars(turned[:, :, _between_bars(greys[:, :, columns])])
    rows = _between_bars(greys[:, :, columns])
    columns = _between_bars(turned[:, :, rows])
    shares = (rows.stop - rows.start) / height, (columns.stop - columns.start) / width
    is_a_thing = max(shares) < 1 and shares[0] * shares[1] < SMALLEST_INSET
    return whole if is_a_thing else (rows, columns)


def within_area(maps: Tensor, area: tuple[slice, slice], shape: Sequence[int]) -> Tensor:
    """The part of maps [N, h, w], which span whole frames of `shape`, that covers their picture `area`."""
    rows, columns = (
        slice(part.start * small // side, -(-part.stop * small // side))
        for part, small, side in zip(area, maps.shape[1:], shape, strict=True)
    )
    return maps[:, rows, columns]


def _may_be_bars(ends: Tensor) -> bool:
    """Whether the first and the last line [2, L, 3] of a frame are mostly black. Few are, and this is quick."""
    return bool((as_bytes(ends).flatten(1).median(1).values <= BLACKEST).all())


def _between_bars(greys: np.ndarray) -> slice:
    """The lines of greys [N, lines, length] between a pair of bars, or all of them."""
    total, sides = greys.shape[1], (greys, greys[:, ::-1])
    first, last = (_bar(side) for side in sides)
    # A bar with a subtitle in it, or beside a dark part of the picture, shows no edge: it is as thick as its partner.
    if first and not last and _mostly_black(sides[1][:, : max(1, first - SOFT)]):
        last = max(first, min(_black_lines(sides[1]), first + SOFT))
    elif last and not first and _mostly_black(sides[0][:, : max(1, last - SOFT)]):
        first = max(last, min(_black_lines(sides[0]), last + SOFT))
    if not (first and last) or total - first - last < SMALLEST * total:
        return slice(0, total)
    return slice(first, total - last)


def _black(greys: np.ndarray) -> float:
    return float(np.median(greys[:, 0]))


def _black_lines(greys: np.ndarray) -> int:
    """How many lines at the start of greys [N, lines, length] are black in every frame."""
    black = _black(greys)
    dark = greys.mean(2, dtype=np.float32).max(0) <= black + NOISE
    return int(np.append(dark, False).argmin()) if black <= BLACKEST else 0


def _bar(greys: np.ndarray) -> int:
    """The thickness of the bar at the start of greys [N, lines, length], or 0."""
    lines = _black_lines(greys)
    if not 0 < lines < greys.shape[1] - SOFT - 1:
        return 0
    edge = greys[:, lines : lines + SOFT + 1].astype(np.float32) - _black(greys)
    lit = (edge[:, SOFT] > LIT).mean(1) >= EDGE_LENGTH
    if lit.mean() < EDGE_LOOKS:
        return 0
    brightness = edge[lit].mean((0, 2))
    return lines + int((brightness >= 0.8 * brightness[SOFT]).argmax())


def _mostly_black(greys: np.ndarray) -> bool:
    black = _black(greys)
    return black <= BLACKEST and bool(((greys <= black + LIT).mean((1, 2)) > 0.85).all())
