"""One clip's verdict, score, best range and camera movement."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from ...reconstruction.bars import picture_area
from ...reconstruction.errors import SteerXError
from ...reconstruction.frames import check_clip
from ...reconstruction.maps import resized
from ...reconstruction.progress import Progress, portion, silent
from ...reconstruction.shots import shots
from ..rewards.grading import LOWEST
from ..rewards.rigidity import Rigidity
from ..rewards.score import Reward, Score, Verdict, serves
from .ignored import ignored_masks, narrowed, painted_out
from .movement import Movement, movement_of
from .pieces import SHORTEST, Piece, pieces_of, taken

FAULT_COST = 10.0  # more than the values of any reward differ by, so that scores fall in the order of the ranking
MAP_SIDE = 32  # of an error map, where the reward gives none


@dataclass(frozen=True)
class Assessment:
    verdict: Verdict
    value: float  # the reward's, for the best shot
    shot_verdict: Verdict  # of that shot
    wants_travel: bool
    shots: list[range]
    best: range  # the frames to lift, within that shot
    movement: Movement | None  # through that range
    follows_subject: bool
    curve: Tensor | None  # [T], in the units of the value
    area: tuple[slice, slice]  # the rows and columns inside black bars
    error_map: Tensor  # [T, h, w], over that area

    @property
    def faults(self) -> int:
        """0 for a clip that is as asked for, 1 if only a shot of it is, and 2 otherwise."""
        return int(self.verdict == "cut") if serves(self.shot_verdict, self.wants_travel) else 2

    @property
    def score(self) -> float:
        return self.value - FAULT_COST * self.faults


@dataclass(frozen=True)
class _Shot:
    frames: range
    pieces: list[Piece]
    scores: list[Score]  # of the pieces

    @property
    def value(self) -> float:
        return float(np.average([score.value for score in self.scores], weights=[len(p.frames) for p in self.pieces]))

    @property
    def verdict(self) -> Verdict:
        """That of most frames. The tracks decide, and where they find no fault the reward may."""
        counts: Counter[Verdict] = Counter()
        for piece, score in zip(self.pieces, self.scores, strict=True):
            found = piece.findings.verdict
            counts[score.verdict if found == "ok" and score.verdict != "cut" else found] += len(piece.frames)
        return max(get_args(Verdict), key=lambda verdict: counts[verdict])

    @property
    def best(self) -> range:
        """Its longest stretch in which the scene holds, or all of it if there is none to speak of."""
        sound = np.concatenate([[*piece.sound_steps(), True] for piece in self.pieces])[:-1]
        runs = np.flatnonzero(np.diff(np.pad(sound, 1))).reshape(-1, 2).tolist()
        longest = max((self.frames[start : stop + 1] for start, stop in runs), key=len, default=range(0))
        return longest if len(longest) >= max(SHORTEST, len(self.frames) / 5) else self.frames


def assess(
    frames: Tensor, reward: Reward | None = None, mask: Tensor | None = None, progress: Progress = silent
) -> Assessment:
    """Judge frames [T, H, W, 3] shot by shot, without bars, repeats, a logo, or the `mask` [T or 1, h, w]."""
    check_clip(frames)
    area = picture_area(frames)
    ignored, whole, frames = ignored_masks(frames, area, mask), frames, frames[:, area[0], area[1]]
    cut = shots(frames, portion(progress, 0, 0.15))
    pieces = pieces_of(frames, ignored, cut, portion(progress, 0.15, 0.35))
    scores = []
    for index, piece in enumerate(pieces):
        stage = portion(portion(progress, 0.35, 0.7), index / len(pieces), (index + 1) / len(pieces))
        its_reward = narrowed(reward or Rigidity(), whole, area, piece.kept)
        scores.append(_rewarded(its_reward, frames, ignored, piece, len(cut) > 1, stage))
    wants_travel = all(score.wants_travel for score in scores)
    shot = max(
        _by_shot(cut, pieces, scores),
        key=lambda shot: (serves(shot.verdict, wants_travel), shot.value + np.log(len(shot.best))),
    )
    best = shot.best if len(shot.frames) < len(frames) or len(cut) == 1 else max(cut, key=len)
    measurable = shot.verdict in ("ok", "no_parallax")
    movement = movement_of(frames, shot.pieces, best, portion(progress, 0.7, 1)) if measurable else None
    progress(1)
    return Assessment(
        verdict="cut" if len(cut) > 1 else shot.verdict,
        value=shot.value,
        shot_verdict=shot.verdict,
        wants_travel=wants_travel,
        shots=cut,
        best=best,
        movement=movement,
        follows_subject=any(piece.follows_subject for piece in shot.pieces),
        curve=_curve(pieces, scores, len(frames)),
        area=area,
        error_map=_error_map(pieces, scores, ignored, len(frames)),
    )


def best_range(frames: Tensor, progress: Progress = silent) -> range:
    """The frames of a clip [T, H, W, 3] that will reconstruct best."""
    return assess(frames, progress=progress).best


def camera_movement(frames: Tensor, progress: Progress = silent) -> Movement | None:
    """How the camera moves through the best range of a clip [T, H, W, 3], if it can be followed."""
    return assess(frames, progress=progress).movement


def _rewarded(
    reward: Reward, frames: Tensor, ignored: Tensor | None, piece: Piece, cut: bool, progress: Progress
) -> Score:
    if isinstance(reward, Rigidity):  # whose tracks are there already
        return reward.graded(piece.findings, len(piece.kept))
    pictures = taken(frames, piece.kept)
    if ignored is not None:
        pictures = painted_out(pictures, taken(ignored, piece.kept), portion(progress, 0, 0.1))
    try:
        return reward(pictures, portion(progress, 0.1, 1))
    except SteerXError:
        if piece.findings.verdict == "ok" and not cut:
            raise
        return Score(LOWEST)  # the verdict tells why its reconstructor refused


def _by_shot(cut: list[range], pieces: list[Piece], scores: list[Score]) -> list[_Shot]:
    groups: list[list[int]] = []
    for index, piece in enumerate(pieces):
        groups += [[]] if any(shot.start == piece.frames.start for shot in cut) else []
        groups[-1].append(index)
    return [
        _Shot(range(pieces[a].frames.start, pieces[b].frames.stop), pieces[a : b + 1], scores[a : b + 1])
        for a, b in ((group[0], group[-1]) for group in groups)
    ]


def _shown(piece: Piece) -> Tensor:
    """Which of its kept frames each of a piece's frames shows."""
    return torch.from_numpy(np.searchsorted(piece.kept, piece.frames, "right") - 1)


def _curve(pieces: list[Piece], scores: list[Score], count: int) -> Tensor | None:
    """Frames that were not judged get the lowest of the others."""
    if all(score.curve is None for score in scores):
        return None
    curve = torch.full((count,), torch.inf)
    for piece, score in zip(pieces, scores, strict=True):
        values = score.value if score.curve is None else score.curve.cpu()[_shown(piece)]
        curve[piece.frames.start : piece.frames.stop] = values
    return curve.where(curve.isfinite(), curve.min())


def _error_map(pieces: list[Piece], scores: list[Score], ignored: Tensor | None, count: int) -> Tensor:
    maps = [
        (piece, score.error_map) for piece, score in zip(pieces, scores, strict=True) if score.error_map is not None
    ]
    shape = max((errors.shape[1:] for _, errors in maps), key=np.prod, default=(MAP_SIDE, MAP_SIDE))
    result = torch.zeros(count, *shape)
    for piece, errors in maps:
        result[piece.frames.start : piece.frames.stop] = resized(errors.float().cpu(), shape)[_shown(piece)]
    if ignored is not None:
        result *= torch.stack([1 - resized(mask.float(), shape, "area") for mask in ignored])
    return result
