"""What a rigid scene explains of a clip's tracks, and whether its camera travels. Lengths are in working pixels."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .progress import Progress, silent
from .spans import SIDE, Span, follow_spans

FEWEST_TRACKS = 16
ROUNDS = 8


@dataclass(frozen=True)
class Fit:
    error: np.ndarray
    parallax: np.ndarray
    epi: np.ndarray


def camera_travels(frames: Tensor, progress: Progress = silent) -> bool:
    """Whether frames [T, H, W, 3] show parallax. A camera that stands, turns or zooms gives none."""
    fits = [fit_span(span) for span in follow_spans(frames, progress) if span.points.shape[1] >= FEWEST_TRACKS]
    return bool(fits) and float(np.mean([np.median(fit.parallax) for fit in fits])) > 0.4


def fit_span(span: Span) -> Fit:
    first, middle, last = np.concatenate([span.points / UNIT, np.ones_like(span.points[..., :1])], 2)
    flat = _projection_errors(first, last, span.trust, span.trust)
    fundamental, epipolar = _fundamental(first, last, span.trust, _weights(flat, span.trust))
    weights = _weights(epipolar, span.trust)
    transfer = _projection_errors(_triangulate(fundamental, first, last, weights), middle, span.trust, weights)
    return Fit(transfer * UNIT, flat * UNIT, epipolar * UNIT)


UNIT = SIDE / 4
CAUCHY = 1.5


def quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(share * weights.sum(), below, values[order]))


def _weights(errors: np.ndarray, trust: np.ndarray) -> np.ndarray:
    return trust / (1 + (errors / (CAUCHY * quantile(errors, trust) + 0.01 / UNIT)) ** 2)


def _solve(rows: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = rows.T * weights
    return np.linalg.solve(weighted @ rows + 1e-9 * np.eye(rows.shape[1]), weighted @ values)


def _projection_errors(source: np.ndarray, target: np.ndarray, trust: np.ndarray, weights: np.ndarray) -> np.ndarray:
    zeros, free = np.zeros_like(source), np.delete(source, 2, 1)
    rows = np.block([[source, zeros, -target[:, :1] * free], [zeros, source, -target[:, 1:2] * free]])
    values = target[:, :2].T.ravel()
    for _ in range(ROUNDS):
        errors = np.hypot(*(rows @ _solve(rows, values, np.tile(weights, 2)) - values).reshape(2, -1))
        weights = _weights(errors, trust)
    return errors


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a[:, :, None] * b[:, None]).reshape(-1, 9)


def _fundamental(
    first: np.ndarray, last: np.ndarray, trust: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = _outer(last, first)
    general = np.linalg.eigh(rows.T * weights @ rows)[1][:, 0].reshape(3, 3)
    lines = np.cross(last, first)
    shift = np.cross(np.linalg.eigh(lines.T * weights @ lines)[1][:, 0], np.eye(3))
    fits = [_refine(start, first, last, trust) for start in (general, shift)[:STARTS]]
    return min(fits, key=lambda fit: trust @ np.log(fit[1] + 0.1 / UNIT))


STARTS = 2


def _refine(matrix, first, last, trust):
    for _ in range(ROUNDS):
        u, s, vt = np.linalg.svd(matrix)
        fundamental = (u[:, :2] * s[:2] / s[0]) @ vt[:2]
        ahead, back = first @ fundamental.T, last @ fundamental
        residual = (last * ahead).sum(1)
        ahead[:, 2] = back[:, 2] = 0
        slope = np.sqrt((ahead**2 + back**2).sum(1) + 1e-9)
        distance = residual / slope
        pull = (distance / slope)[:, None]
        jacobian = (_outer(last - pull * ahead, first) - _outer(pull * last, back)) / slope[:, None]
        tangent = np.kron(u, vt.T)[:, 1:8]
        matrix = fundamental - (
            tangent @ _solve(jacobian @ tangent, distance, _weights(np.abs(distance), trust))
        ).reshape(3, 3)
    return fundamental, np.abs(distance)


def _triangulate(fundamental: np.ndarray, first: np.ndarray, last: np.ndarray, weights: np.ndarray) -> np.ndarray:
    epipole = np.linalg.svd(fundamental)[0][:, 2]
    on_plane = np.cross(epipole, first @ fundamental.T)
    along = np.cross(last, epipole)[:, :2]
    depth = -(np.cross(last, on_plane)[:, :2] * along).sum(1) / ((along**2).sum(1) + 1e-9)
    depth -= first @ _solve(first, depth, weights)
    return np.column_stack([first, depth / (np.median(np.abs(depth)) + 1e-9)])
