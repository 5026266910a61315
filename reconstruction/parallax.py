"""What a rigid scene explains of a clip's tracks, and whether its camera travels. Lengths are in working pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from .progress import Progress, silent
from .projective import fit_fundamental, projection_errors, quantile, robust_weights, triangulate
from .spans import SIDE, Span, follow_spans, grid_cells

UNIT = SIDE / 4  # brings image points to order 1
FEWEST_TRACKS = 12  # seven would fit any two views exactly
STILL = 0.15  # a track that moves less than this stands still
BACKGROUND = 1 / 3  # of the picture: if this much stands, what else moves is a subject and no parallax


@dataclass(frozen=True)
class RigidFit:
    """The rigid scene and cameras that best explain the P tracks of a span."""

    parallax: np.ndarray  # [P], what a camera that only turns and zooms cannot explain
    error: np.ndarray  # [P], what no camera can explain


def camera_travels(frames: Tensor, progress: Progress = silent) -> bool:
    """Whether frames [T, H, W, 3] show parallax. A camera that stands, turns or zooms gives none."""
    spans = follow_spans(frames, progress)
    return shows_travel(spans, [fit_rigid(span) for span in spans])


def fit_rigid(span: Span) -> RigidFit | None:
    """The span's fit, or None if it has too few tracks to test one.

    The first and last views give the scene. They cannot see a point slip along its epipolar line, so the
    scene must also project onto the views between them.
    """
    trust = span.trust
    if len(trust) < FEWEST_TRACKS:
        return None
    first, *between, last = np.concatenate([span.points / UNIT, np.ones_like(span.points[..., :1])], 2)
    parallax = projection_errors(first, last, trust, trust)
    fundamental, off_line = fit_fundamental(first, last, trust, robust_weights(parallax, trust))
    weights = robust_weights(off_line, trust)
    scene = triangulate(fundamental, first, last, weights)
    slip = sum(projection_errors(scene, view, trust, weights) ** 2 / len(between) for view in between)
    return RigidFit(parallax * UNIT, np.sqrt(off_line**2 + slip) * UNIT)


def shows_travel(spans: Sequence[Span], fits: Sequence[RigidFit | None]) -> bool:
    """Whether the camera travels in at least a third of the spans that could be fitted."""
    votes = [_travels(span, fit) for span, fit in zip(spans, fits, strict=True) if fit is not None]
    return bool(votes) and 3 * sum(votes) >= len(votes)


def _travels(span: Span, fit: RigidFit) -> bool:
    parallax, error, motion = (quantile(values, span.trust) for values in (fit.parallax, fit.error, span.motion))
    growth = abs(np.log(span.points[-1].var(0).sum() / span.points[0].var(0).sum())) / 2  # a corner drifts as it grows
    stray = 0.1 + 1.5 * error + 0.015 * motion + growth  # this much is left under a camera that only turns and zooms
    return parallax > stray and standing_share(span) < BACKGROUND and _has_evidence(span)


def standing_share(span: Span) -> float:
    """The share of the tracked picture that stays put."""
    cells = grid_cells(span.points[0], span.size, 8, 8)
    trust, still = np.bincount(cells, span.trust), np.bincount(cells, span.trust * (span.motion < STILL))
    return float((still > trust / 2).sum() / (trust > 0).sum())


def _has_evidence(span: Span) -> bool:
    """Whether there are enough tracks to tell. Those in a thin band, such as clouds on a horizon, count for less."""
    across, along = np.linalg.eigvalsh(np.cov((span.points[0] / span.size).T, aweights=span.trust))
    return bool(span.trust.sum() * np.sqrt(max(across, 0) / along) > 6)
