"""Spreads the errors of tracks into a coarse picture of where the geometry broke."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from ...reconstruction.projective import quantile
from ...reconstruction.spans import Span, grid_cells

CELL = 10  # working pixels
HALF_BROKEN = 1.1  # the error, in working pixels, that shows as 0.5 in an otherwise exact span
LOST = 0.4  # a lost track may have melted, or only gone behind something


def error_map(spans: Sequence[Span], errors: Sequence[np.ndarray], frame_count: int) -> Tensor:
    """Maps [T, h, w] from each span's errors [P]: 1 is broken, and 0 is sound or has nothing to follow."""
    maps = np.stack([_spread(span, error) for span, error in zip(spans, errors, strict=True)])
    middles = np.array([(span.start + span.end) / 2 for span in spans])
    nearest = np.abs(np.arange(frame_count)[:, None] - middles).argmin(1)
    return torch.from_numpy(maps[nearest]).float()


def _spread(span: Span, errors: np.ndarray) -> np.ndarray:  # [h, w]
    columns, rows = (round(side / CELL) for side in span.size)
    cells = grid_cells(np.concatenate([span.points[len(span.points) // 2], span.lost_points]), span.size, columns, rows)
    # A fault drags the whole fit off a little, so the bar rises with the usual error.
    usual = quantile(errors.clip(max=HALF_BROKEN), span.trust) if len(errors) else 0.0
    broken = np.concatenate([1 - 1 / (1 + (errors / (HALF_BROKEN + usual)) ** 4), np.full_like(span.lost_trust, LOST)])
    trust = np.concatenate([span.trust, span.lost_trust])

    def smoothed(values: np.ndarray) -> np.ndarray:
        sums = np.bincount(cells, values, rows * columns).astype(float).reshape(rows, columns)
        return cv2.GaussianBlur(sums, (0, 0), 1.2)

    return smoothed(trust * broken) / (smoothed(trust) + 0.01)  # fades out away from the tracks
