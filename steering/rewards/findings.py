"""What the tracks of one shot show, and the verdict that follows. Lengths are in the working pixels of `spans`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from ...reconstruction.frames import evenly
from ...reconstruction.parallax import BACKGROUND, RigidFit, fit_rigid, shows_travel, standing_share
from ...reconstruction.progress import Progress, each, silent
from ...reconstruction.projective import quantile
from ...reconstruction.spans import Span, Trails, grid_cells, spans_of
from .score import Verdict

# Tracking a rigid scene errs by about half of this: some pixels, and a share of how far the picture moves.
SLACK, SLACK_SHARE = 0.27, 0.085
ENOUGH_TRUST = 4.0  # about a dozen good corners
DETAIL, DETAILED = 2.0, 0.1  # grey levels of structure coarser than grain, and the share of a picture that needs it
RIM, LIVELY = 0.1, 2.0  # the least share of the picture that is a background, and the motion of what is not


@dataclass(frozen=True)
class Findings:
    trails: Trails
    spans: list[Span]
    fits: list[RigidFit | None]  # for each span

    @classmethod
    def of(cls, trails: Trails, progress: Progress = silent) -> Findings:
        spans = spans_of(trails)
        return cls(trails, spans, [fit_rigid(span) for span in each(spans, progress)])

    @property
    def fitted(self) -> list[tuple[Span, RigidFit]]:
        return [(span, fit) for span, fit in zip(self.spans, self.fits, strict=True) if fit is not None]

    @property
    def followed(self) -> bool:
        """Whether enough tracks last, in at least a third of the spans."""
        return 3 * sum(span.trust.sum() >= ENOUGH_TRUST for span, _ in self.fitted) >= len(self.spans)

    @property
    def may_cut(self) -> bool:
        """Whether some step loses far more tracks than one beside it. It spares other clips the search for cuts."""
        lasting = self.trails.lasting
        beside = np.pad(lasting, 1)
        return bool((lasting < np.maximum(np.maximum(beside[:-2], beside[2:]) / 2, 0.15)).any())

    @property
    def rigid(self) -> bool:
        return self.followed and bool(np.median([misfit(span, fit) for span, fit in self.fitted]) <= 1)

    @cached_property
    def verdict(self) -> Verdict:
        # A subject drags the fit off the scene round it, so a clip that fails gets a second fit, to its outer part.
        tried = self if self.rigid else replace(self, fits=[_outer_fit(span) for span in self.spans])
        fitted, rigid = self.fitted, tried.rigid
        if rigid and shows_travel(self.spans, tried.fits):
            return "ok"
        if _detailed_share(self.trails.greys) < DETAILED:
            return "low_texture"
        if not self.followed:  # for want of corners, or because they do not last
            return "low_texture" if np.median(self.trails.trust[:-1].sum(1)) < 3 * ENOUGH_TRUST else "too_dynamic"
        standing = np.median([standing_share(span) for span, _ in fitted])
        if standing >= BACKGROUND:
            return "no_parallax"
        fills = standing >= RIM and np.median([quantile(span.motion, by_area(span)) for span, _ in fitted]) > LIVELY
        return "no_parallax" if rigid and not fills else "too_dynamic"


def by_area(span: Span) -> np.ndarray:
    """Weights [P] that give each part of the picture one say, so that a subject full of corners has no more."""
    cells = grid_cells(span.points[0], span.size, 8, 8)
    return span.trust / (np.bincount(cells, span.trust)[cells] + 0.3)


def misfit(span: Span, fit: RigidFit) -> float:
    """Over 1 if half the picture strays from the best rigid scene by more than tracking can account for."""
    weights = by_area(span)
    return quantile(fit.error, weights) / (SLACK + SLACK_SHARE * quantile(span.motion, weights))


def usual_parallax(span: Span, fit: RigidFit) -> float:
    """A mean that a minority of tracks, on a subject or an occlusion edge, cannot take over."""
    return float(np.average(np.minimum(fit.parallax, 3 * quantile(fit.parallax, span.trust)), weights=span.trust))


def _outer_fit(span: Span) -> RigidFit | None:
    if not len(span.trust):
        return None
    weights, out = by_area(span), np.linalg.norm(span.points[0] / span.size, axis=1)
    return fit_rigid(replace(span, trust=weights * np.where(out > quantile(out, weights, 0.4), 1, 0.01)))


def _detailed_share(greys: np.ndarray) -> float:
    """The share of greys [N, h, w] near structure that is coarser than grain, and finer than a gradient of light."""
    shares = []
    for grey in greys[evenly(len(greys), 5)].astype(np.float32):
        band = cv2.GaussianBlur(grey, (0, 0), 3) - cv2.GaussianBlur(grey, (0, 0), 7)
        inner = band[8:-8, 8:-8]  # a gradient bends at the border
        shares.append((cv2.blur(inner**2, (25, 25)) > (DETAIL / 2) ** 2).mean())
    return float(np.median(shares))
