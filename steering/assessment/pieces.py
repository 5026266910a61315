"""A clip as pieces that can each be tracked in one go: its shots, without repeats, and halved if they are too long."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from torch import Tensor

from ...reconstruction.progress import Progress, portion
from ...reconstruction.repeats import distinct
from ...reconstruction.spans import MOST_FRAMES, follow_trails
from ..rewards.findings import ENOUGH_TRUST, Findings, misfit
from .ignored import without_held_subject

SHORTEST = 3  # frames that show a scene and test it
LASTING = 0.6  # a long piece is halved if a smaller share of its tracks lasts from one frame looked at to the next
WORSE, NOTICEABLE = 2.5, 0.6  # a span is spoilt if its misfit is this many times that of the good ones, and over this
AROUND = 5  # spans: unless most of so many are spoilt, one has to be twice as bad, since a misfit is noisy


@dataclass(frozen=True)
class Piece:
    frames: range  # of the clip
    kept: list[int]  # those that are no repeats
    findings: Findings  # on the kept frames
    follows_subject: bool

    @property
    def looked_at(self) -> list[int]:
        """The clip's frames that the tracks run through."""
        return [self.kept[index] for index in self.findings.trails.indices]

    def sound_steps(self) -> np.ndarray:
        """Whether the scene holds from each of the frames to the next [len(frames) - 1]."""
        trails, fitted = self.findings.trails, self.findings.fitted
        lasting = trails.lasting
        sound = (lasting > np.median(lasting) / 3) & (lasting * trails.trust[:-1].sum(1) > ENOUGH_TRUST / 2)
        if fitted:
            misfits = np.array([misfit(span, fit) for span, fit in fitted])
            steady = median_filter(misfits, AROUND, mode="nearest").clip(misfits / 2, misfits)
            good = steady <= max(WORSE * np.quantile(misfits, 0.25), NOTICEABLE)
            if self.findings.verdict == "too_dynamic":  # then even its better spans may be bad
                good &= (misfits <= 1) & np.array([span.lost_share < 1 - LASTING for span, _ in fitted])
            starts, ends = np.array([(span.start, span.end) for span, _ in fitted]).T
            steps = np.array(trails.indices)[:-1, None]
            away = np.maximum(starts - steps, steps + 1 - ends).clip(0)  # [steps, spans]
            sound &= (good & (away == away.min(1, keepdims=True))).any(1)  # any span that holds a step vouches for it
        return sound[(np.searchsorted(self.looked_at, self.frames[:-1], "right") - 1).clip(0, len(sound) - 1)]


def taken(frames: Tensor, indices: list[int]) -> Tensor:
    """Some of frames [T, ...], which are copied only if they have gaps."""
    whole = indices[-1] - indices[0] + 1 == len(indices)
    return frames[indices[0] : indices[-1] + 1] if whole else frames[indices]


def pieces_of(frames: Tensor, ignored: Tensor | None, shots: list[range], progress: Progress) -> list[Piece]:
    """Shots that are too short to judge are left out, unless all are."""
    pieces: list[Piece] = []
    for shot in [shot for shot in shots if len(shot) >= SHORTEST] or [range(len(frames))]:
        kept = [shot[index] for index in distinct(frames[shot.start : shot.stop])]
        stage = portion(progress, shot.start / len(frames), shot.stop / len(frames))
        pieces += _followed(frames, ignored, shot, kept if len(kept) >= SHORTEST else list(shot), stage)
    return pieces


def _followed(
    frames: Tensor, ignored: Tensor | None, part: range, kept: list[int], progress: Progress
) -> Iterator[Piece]:
    long = len(kept) > 3 * MOST_FRAMES
    masks = None if ignored is None else taken(ignored, kept)
    trails = follow_trails(taken(frames, kept), portion(progress, 0, 0 if long else 1), masks)
    if long and 0 < np.median(trails.lasting) < LASTING:
        half = len(kept) // 2
        yield from _followed(frames, ignored, range(part.start, kept[half]), kept[:half], portion(progress, 0, 0.5))
        yield from _followed(frames, ignored, range(kept[half], part.stop), kept[half:], portion(progress, 0.5, 1))
        return
    findings = Findings.of(trails)
    scene = without_held_subject(findings)
    yield Piece(part, kept, scene or findings, scene is not None)
