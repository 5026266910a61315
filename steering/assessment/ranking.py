"""Several clips side by side. One that cannot be judged keeps its place in the list, and costs the others nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from ...reconstruction.errors import SteerXError
from ...reconstruction.frames import as_bytes
from ...reconstruction.progress import Progress, portion
from ...reconstruction.tracking import fitted_size
from ..rewards.score import Reward
from .advice import advice
from .clip import Assessment, assess

STILL_SIDE = 160
MOST_NAMED = 3  # errors, in one line


@dataclass(frozen=True)
class Submission:
    name: str
    read: Callable[[Progress], Tensor]  # gives frames [T, H, W, 3], so that one clip at a time is in memory
    reward: Reward | None = None
    mask: Tensor | None = None


@dataclass(frozen=True)
class Entry:
    name: str
    number: int  # its place in the list, from 1
    assessment: Assessment | None
    error: str | None = None  # why there is no assessment; it names the clip
    still: np.ndarray | None = None  # [h, w, 3], from the middle of the best range


def judged(
    submissions: Sequence[Submission], progress: Progress, use: Callable[[int, Tensor, Assessment, Progress], None]
) -> list[Entry]:
    """An entry for each. `use` is given each clip's place, frames and assessment while the frames are still there."""
    entries = []
    for index, submission in enumerate(submissions):
        stage = portion(progress, index / len(submissions), (index + 1) / len(submissions))
        try:
            frames = submission.read(portion(stage, 0, 0.3))
            assessment = assess(frames, submission.reward, submission.mask, portion(stage, 0.3, 0.9))
        except SteerXError as error:
            message = str(error) if submission.name in str(error) else f"{submission.name}: {error}"
            entries.append(Entry(submission.name, index + 1, None, message))
            continue
        use(index, frames, assessment, portion(stage, 0.9, 1))
        middle = as_bytes(frames[assessment.best[len(assessment.best) // 2]][assessment.area]).numpy()
        size = fitted_size(middle.shape[1], middle.shape[0], STILL_SIDE)
        still = cv2.resize(middle, size, interpolation=cv2.INTER_AREA)
        entries.append(Entry(submission.name, index + 1, assessment, still=still))
        del frames
    if all(entry.error for entry in entries):
        raise failure(entries)
    progress(1)
    return entries


def failure(entries: Sequence[Entry]) -> SteerXError:
    """One line on all that could not be judged."""
    errors = list(dict.fromkeys(entry.error for entry in entries if entry.error))
    more = [f"and {len(errors) - MOST_NAMED} more"] if len(errors) > MOST_NAMED else []
    return SteerXError("; ".join(errors[:MOST_NAMED] + more))


def ranked(entries: Sequence[Entry]) -> list[int]:
    """Their places in the list, from the best to the worst: by faults, and then by value."""
    found = [entry.assessment for entry in entries]
    keys = [(3, 0.0) if assessment is None else (assessment.faults, -assessment.value) for assessment in found]
    return sorted(range(len(entries)), key=keys.__getitem__)


def camera_in_words(assessment: Assessment) -> str:
    camera = "The camera" if len(assessment.best) == assessment.shots[-1].stop else "In the best range the camera"
    return f"{camera} {assessment.movement or 'could not be followed'}."


def as_text(entries: Sequence[Entry]) -> str:
    """The ranking, best first."""
    lines = []
    for rank, entry in enumerate((entries[index] for index in ranked(entries)), 1):
        if found := entry.assessment:
            lines.append(f"{rank:3}. {found.score:8.3f}  {found.verdict:<12} {entry.name}")
            lines.append(f"{'':15}{camera_in_words(found)} {advice(found)}")
        else:
            lines.append(f"{'':15}{'not judged':<12} {entry.name}")
            lines.append(f"{'':15}{entry.error}")
    return "\n".join(lines)


def as_json(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """In the order given. Every entry has every key."""
    ranks = {index: rank for rank, index in enumerate(ranked(entries), 1)}
    return [
        {
            "clip": entry.name,
            "score": (found := entry.assessment) and found.score,
            "verdict": found and found.verdict,
            "rank": found and ranks[index],
            "reward": found and found.value,
            "range": found and [found.best.start, found.best[-1]],
            "cuts": found and [shot.start for shot in found.shots[1:]],
            "camera": found and found.movement and found.movement.as_json(),
            "advice": found and advice(found),
            "error": entry.error,
            "curve": None if not found or found.curve is None else [round(value, 4) for value in found.curve.tolist()],
        }
        for index, entry in enumerate(entries)
    ]
