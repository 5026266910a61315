"""Robust fits of uncalibrated cameras to tracks.

They are reweighted least squares, not RANSAC, so what they leave unexplained changes smoothly with the tracks.
Image points are homogeneous [P, 3] and of order 1; `trust` [P] is how much each counts, and `weights` [P] is where
the reweighting starts.
"""

import numpy as np

ROUNDS = 8
FINEST = 2e-4  # errors below this are all alike


def quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    """The value below which `share` of the weight lies."""
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(share * weights.sum(), below, values[order]))


def robust_weights(errors: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """Cauchy weights [P], on the scale of the median error."""
    return trust / (1 + (errors / (2 * quantile(errors, trust) + FINEST)) ** 2)


def projection_errors(source: np.ndarray, target: np.ndarray, trust: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far [P] the best projective map of `source` misses `target`.

    The map is a homography for image points [P, 3], and a camera for the points [P, 4] of `triangulate`.
    """
    zeros, free = np.zeros_like(source), np.delete(source, 2, 1)  # the map's entry (2, 2) is held at 1
    rows = np.block([[source, zeros, -target[:, :1] * free], [zeros, source, -target[:, 1:2] * free]])
    values = target[:, :2].T.ravel()
    for _ in range(ROUNDS):
        errors = np.hypot(*(rows @ _least_squares(rows, values, np.tile(weights, 2)) - values).reshape(2, -1))
        weights = robust_weights(errors, trust)
    return errors


def fit_fundamental(
    first: np.ndarray, last: np.ndarray, trust: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """F [3, 3] with last' F first = 0, and its Sampson distances [P]: the eight-point fit, then Gauss-Newton."""
    rows = _outer(last, first)
    matrix = np.linalg.eigh(rows.T * weights @ rows)[1][:, 0].reshape(3, 3)
    for _ in range(ROUNDS):
        u, s, vt = np.linalg.svd(matrix)
        fundamental = (u[:, :2] * s[:2] / s[0]) @ vt[:2]
        distance, jacobian = _sampson(fundamental, first, last)
        tangent = np.kron(u, vt.T)[:, 1:8]  # [9, 7], the changes that keep the scale and the rank
        step = _least_squares(jacobian @ tangent, distance, robust_weights(np.abs(distance), trust))
        matrix = fundamental - (tangent @ step).reshape(3, 3)
    return fundamental, np.abs(distance)


def triangulate(fundamental: np.ndarray, first: np.ndarray, last: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Points [P, 4] of a projective scene: `first`, and each one's relief over the plane that fits them best."""
    epipole = np.linalg.svd(fundamental)[0][:, 2]
    on_plane = np.cross(epipole, first @ fundamental.T)  # last ~ on_plane + relief * epipole
    along = np.cross(last, epipole)[:, :2]
    relief = -(np.cross(last, on_plane)[:, :2] * along).sum(1) / ((along**2).sum(1) + 1e-9)
    relief -= first @ _least_squares(first, relief, weights)
    return np.column_stack([first, relief / (np.median(np.abs(relief)) + 1e-9)])


def _sampson(fundamental: np.ndarray, first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Signed Sampson distances [P], and their derivatives [P, 9] by the entries of F."""
    ahead, back = first @ fundamental.T, last @ fundamental  # epipolar lines
    residual = (last * ahead).sum(1, keepdims=True)
    ahead[:, 2] = back[:, 2] = 0
    slope = np.sqrt((ahead**2 + back**2).sum(1, keepdims=True) + 1e-9)
    pull = residual / slope**2
    return (residual / slope)[:, 0], (_outer(last - pull * ahead, first) - _outer(pull * last, back)) / slope


def _outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:  # [P, 9]
    return (a[:, :, None] * b[:, None]).reshape(-1, 9)


def _least_squares(rows: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With a touch of ridge, because a scene with no relief leaves some unknowns free."""
    weighted = rows.T * weights
    normal = weighted @ rows
    return np.linalg.solve(normal + 1e-12 * (1 + normal.trace()) * np.eye(len(normal)), weighted @ values)
