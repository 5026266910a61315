"""Affine alignment of small patches. A point that is held to its first appearance does not drift along its track."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace

import cv2
import numpy as np

RADIUS = 6
OFFSETS = np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1][::-1].reshape(2, -1).astype(np.float32)  # [2, K]
BASIS = np.concatenate([OFFSETS, np.ones_like(OFFSETS[:1])])  # [3, K]
WINDOW = np.exp(-(OFFSETS**2).sum(0) / (2 * (0.7 * RADIUS) ** 2))  # [K]
WINDOW /= WINDOW.sum()
SHAPE = np.diag(np.array([1, 1, 0.001] * 2, np.float32))  # the parts of a warp that stiffness holds back


@dataclass(frozen=True)
class Patches:
    """P templates of K pixels, and where each lies now."""

    templates: np.ndarray  # [P, K], of zero mean and unit deviation
    solvers: np.ndarray  # [P, 6, K], from a residual to a Gauss-Newton step
    warps: np.ndarray  # [P, 2, 3], from offsets in the template to pixels

    def __getitem__(self, rows: np.ndarray) -> Patches:
        return Patches(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Patches) -> Patches:
        return Patches(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    @property
    def points(self) -> np.ndarray:  # [P, 2]
        return self.warps[:, :, 2]

    @property
    def distortion(self) -> np.ndarray:  # [P]
        """How much each patch is stretched or shrunk, as the largest absolute log of a scale."""
        return np.abs(np.log(np.linalg.svd(self.warps[:, :, :2], compute_uv=False) + 1e-6)).max(1)


def cut_patches(image: np.ndarray, points: np.ndarray, stiffness: float) -> Patches:
    """The patches of a float32 grey image round `points` [P, 2].

    They change shape against some `stiffness`, since a flat-coloured corner does not show its scale.
    """
    warps = _unwarped(points)
    templates, deviation = _standardised(_sample(image, warps))
    jacobians = np.concatenate(
        [(slope / deviation)[:, None] * BASIS for slope in _slopes(image, warps)], 1
    )  # [P, 6, K]
    jacobians -= (jacobians @ WINDOW)[..., None]
    jacobians -= (jacobians @ (templates * WINDOW)[..., None]) * templates[:, None]
    weighted = jacobians * WINDOW
    hessians = weighted @ jacobians.transpose(0, 2, 1) + stiffness * SHAPE
    return Patches(templates, np.linalg.inv(hessians) @ weighted, warps)


def align_patches(patches: Patches, image: np.ndarray, warps: np.ndarray, steps: int = 4) -> tuple[Patches, np.ndarray]:
    """The patches moved from `warps` [P, 2, 3] to where they best fit the image, and their correlations [P].

    This is Baker and Matthews's inverse compositional algorithm, blind to gain and bias.
    """
    warps = warps.astype(np.float32)
    for _ in range(steps):
        residuals = _standardised(_sample(image, warps))[0] - patches.templates
        warps = warps - warps[:, :, :2] @ (patches.solvers @ residuals[..., None]).reshape(-1, 2, 3)
    correlations = (_standardised(_sample(image, warps))[0] * patches.templates) @ WINDOW
    return replace(patches, warps=warps), correlations


def roundness(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How evenly the gradients round `points` [P, 2] face all ways [P]: 0 on a straight edge, and 1 at a cross."""
    x, y = _slopes(image, _unwarped(points))
    xx, xy, yy = (product @ WINDOW for product in (x * x, x * y, y * y))
    return 4 * (xx * yy - xy**2) / ((xx + yy) ** 2 + 1e-6)


def _unwarped(points: np.ndarray) -> np.ndarray:  # [P, 2, 3]
    return np.concatenate([np.broadcast_to(np.eye(2, dtype=np.float32), (len(points), 2, 2)), points[..., None]], 2)


def _slopes(image: np.ndarray, warps: np.ndarray) -> list[np.ndarray]:  # 2 x [P, K]
    return [_sample(cv2.Scharr(image, cv2.CV_32F, *axis, scale=1 / 32), warps) for axis in ((1, 0), (0, 1))]


def _sample(image: np.ndarray, warps: np.ndarray) -> np.ndarray:  # [P, K]
    if not len(warps):
        return np.empty((0, len(WINDOW)), np.float32)
    x, y = (warps[:, axis] @ BASIS - np.float32(0.5) for axis in (0, 1))
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _standardised(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # [P, K], [P, 1]
    centred = samples - (samples @ WINDOW)[:, None]
    deviation = np.sqrt(centred**2 @ WINDOW + np.float32(0.01))[:, None]
    return centred / deviation, deviation
