"""The Rigidity reward: can one rigid scene and a moving camera explain the clip? See docs/rigidity.md.

Lengths are in the working pixels of `spans`, and values in natural log units.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ...reconstruction.errors import SteerXError
from ...reconstruction.parallax import STILL, RigidFit
from ...reconstruction.progress import Progress, portion, silent
from ...reconstruction.projective import quantile
from ...reconstruction.shots import shots
from ...reconstruction.spans import LONGEST_SHARE, Span, follow_trails
from .error_map import error_map
from .findings import Findings, usual_parallax
from .score import Score

NOISE = 0.12  # of the tracker: no error counts as smaller
# Error grows about as the root of parallax, so powers much lower than these would pay a clip to slow down.
PARALLAX_POWER, PACE_POWER = 0.8, 0.65
AMPLE_PARALLAX = 10.0  # in one span; more than this adds little
LOST_COST = 0.25  # of losing every track
UNSEEN = {"moving": -2.0, "still": -6.0}  # the value of a span with nothing to follow: below that of any other
SUBJECT_BONUS = 1.2
CUT_KEEPS = 0.15  # of its lead over UNSEEN, which puts the best clip with a cut below a frozen one


@dataclass(frozen=True)
class Rigidity:
    """Needs no weights. With `camera="still"` it asks instead how steady the background is."""

    camera: Literal["moving", "still"] = "moving"

    def __post_init__(self) -> None:
        if self.camera not in ("moving", "still"):
            raise SteerXError(f"The Rigidity reward's camera is 'moving' or 'still', not {self.camera!r}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        findings = Findings.of(follow_trails(frames, portion(progress, 0, 0.8)), portion(progress, 0.8, 1))
        score = self.graded(findings, len(frames))
        if findings.may_cut and len(shots(frames, lambda _: progress(1))) > 1:
            assert score.curve is not None
            cost = (1 - CUT_KEEPS) * max(score.value - UNSEEN[self.camera], 0)
            return replace(score, value=score.value - cost, verdict="cut", curve=score.curve - cost)
        return score

    def graded(self, findings: Findings, count: int) -> Score:
        """The score of one shot of `count` frames."""
        spans, values, errors = findings.spans, [], []
        for span, fit in zip(spans, findings.fits, strict=True):
            if fit is None:
                value, error = UNSEEN[self.camera], np.full_like(span.trust, np.inf)
            elif self.camera == "moving":
                value, error = _depth_over_error(span, fit), fit.error
            else:
                value, error = _steadiness(span), span.motion
            values.append(_discounted(value, span, UNSEEN[self.camera]))
            errors.append(error)
        bonus = SUBJECT_BONUS * _liveliness(spans) if self.camera == "still" else 0.0
        middles = [(span.start + span.end) / 2 for span in spans]
        return Score(
            value=float(np.mean(values)) + bonus,
            verdict=findings.verdict,
            error_map=error_map(spans, errors, count),
            curve=torch.from_numpy(np.interp(range(count), middles, values)).float() + bonus,
            wants_travel=self.camera == "moving",
        )


def _depth_over_error(span: Span, fit: RigidFit) -> float:
    """The span's parallax, and how many such spans the clip holds, set against its error."""
    # Neither average lets a minority of tracks, on a subject or an occlusion edge, take over.
    error = 1 / np.average(1 / (fit.error + NOISE), weights=span.trust)
    parallax = usual_parallax(span, fit)
    earned = parallax**3 / (parallax**2 + (2 * error) ** 2)  # error alone looks like twice as much parallax
    depth = earned / (1 + earned / AMPLE_PARALLAX) + 0.01
    return PARALLAX_POWER * math.log(depth) - PACE_POWER * math.log(span.share) - math.log(error)


def _steadiness(span: Span) -> float:
    """How little the background moves, taken as the stiller part of the tracks so that a subject is free to."""
    motion = span.motion * LONGEST_SHARE / span.share
    return -float(np.mean([math.log(quantile(motion, span.trust, share) + STILL) for share in (0.1, 0.3, 0.5)]))


def _liveliness(spans: list[Span]) -> float:
    """From 0 for a frozen clip to nearly 1 once a few tracks in a hundred stand out from a steady background."""
    active = total = 0.0
    for span in spans:
        background = quantile(span.motion, span.trust) if len(span.trust) else math.inf
        kept, lost = span.trust**2, span.lost_trust**2  # squared, as weak corners get lost even in a frozen clip
        active += (lost.sum() + kept[span.motion > 2 + 10 * background].sum()) / (1 + (2 * background) ** 4)
        total += lost.sum() + kept.sum()
    return 1 - math.exp(-((active / (total + 1e-9) / 0.03) ** 2))


def _discounted(value: float, span: Span, unseen: float) -> float:
    """The value after paying for lost tracks. It fades to `unseen` as tracks get few, for a few fit anything."""
    doubt = math.exp(-span.trust.sum() / 4)
    paid = value - math.log(span.shortened)  # a short span shows less error, which must be no gain
    return paid - doubt * max(paid - unseen, 0) - LOST_COST * span.lost_share
