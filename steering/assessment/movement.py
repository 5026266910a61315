"""How far the camera moves, in words. The built-in reconstructor's solver finds it from a few views of the tracks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from ...reconstruction.builtin.survey import Survey, survey_tracks
from ...reconstruction.builtin.tracks import Tracks, track_corners
from ...reconstruction.cameras import LEAST_TRAVEL
from ...reconstruction.errors import SteerXError
from ...reconstruction.frames import evenly
from ...reconstruction.progress import Progress, portion
from ...reconstruction.tracking import small_greys
from .pieces import Piece

TRUSTED = 0.15
STEPS_A_SPAN = 2  # between the views that are tried first, so that a track is seen three times
TRACKING_SIDE = 320
NOTICED_DEGREES, LEAST_ORBIT, NOTICED_ZOOM = 2.0, 5.0, 1.05
WAYS = (("to the left", "to the right"), ("up", "down"), ("backward", "forward"))


@dataclass(frozen=True)
class Movement:
    summary: str
    travel: float  # between the two places furthest apart along the way, as a share of the distance to the scene
    turn_degrees: float  # likewise; a full orbit is 360
    zoom: float  # the longest focal length over the shortest

    def __str__(self) -> str:
        return self.summary

    def as_json(self) -> dict[str, Any]:
        return {key: value if isinstance(value, str) else round(value, 3) for key, value in asdict(self).items()}


def movement_of(frames: Tensor, pieces: Sequence[Piece], within: range, progress: Progress) -> Movement | None:
    """Through frames [T, H, W, 3] `within` the pieces of one shot; None if the camera is lost."""
    steps = []
    for index, piece in enumerate(pieces):
        places = [place for place, frame in enumerate(piece.looked_at) if frame in within]
        if len(places) < 2:
            continue
        survey = _survey(frames, piece, places, portion(progress, index / len(pieces), (index + 1) / len(pieces)))
        if survey is None:
            return None
        steps.append(_steps(survey))
    if not steps:
        return None
    path = np.concatenate([np.zeros((1, 7)), *steps]).cumsum(0)
    shift, turn, zoom = (_widest(part) for part in np.split(path, [3, 6], 1))
    travel, degrees = float(np.linalg.norm(shift)), float(np.degrees(np.linalg.norm(turn)))
    return Movement(_in_words(shift, turn, float(zoom[0])), travel, degrees, float(np.exp(abs(zoom[0]))))


def _survey(frames: Tensor, piece: Piece, places: list[int], progress: Progress) -> Survey | None:
    """From some of the frames at `places` among those that the piece's tracks run through."""
    trails, travels = piece.findings.trails, piece.findings.verdict == "ok"
    count, step = len(places), max(1, piece.findings.spans[0].share * len(trails.indices) / STEPS_A_SPAN)
    for number in sorted({min(count, 2 + round(count / step)), count}):
        views = [places[index] for index in evenly(count, number)]
        seen = np.isfinite(trails.points[views, :, 0]) & (trails.trust.max(0) > TRUSTED)
        pixels = [trails.points[view, row] + np.array(trails.size) / 2 for view, row in zip(views, seen, strict=True)]
        tracks = Tracks([np.flatnonzero(row) for row in seen], pixels, seen.shape[1], *trails.size)
        with suppress(SteerXError):
            return survey_tracks(tracks, frames[:number], travels, lambda _: progress(0))
    with suppress(SteerXError):  # the reconstructor's own tracks take far longer, and last through faster motion
        if travels:
            looked_at = frames[[piece.looked_at[place] for place in places]]
            tracks = track_corners(small_greys(looked_at, TRACKING_SIDE), portion(progress, 0, 0.5))
            return survey_tracks(tracks, looked_at, True, portion(progress, 0.5, 1))
    return None


def _steps(survey: Survey) -> np.ndarray:
    """[N - 1, 7]: each view's shift and turn as the one before sees them, and the log of its zoom."""
    cameras = survey.cameras
    steps = (cameras.world_to_camera[:-1] @ cameras.camera_to_world[1:]).numpy()
    turns = Rotation.from_matrix(steps[:, :3, :3]).as_rotvec()
    shifts = Rotation.from_rotvec(-turns / 2).apply(steps[:, :3, 3].astype(float))  # seen from half way round
    return np.column_stack([shifts, turns, torch.diff(cameras.intrinsics[:, 0, 0].log()).numpy()])


def _widest(path: np.ndarray) -> np.ndarray:
    """From the earlier to the later of the two places on a path [N, D] that lie furthest apart."""
    lengths = np.linalg.norm(path[:, None] - path, axis=2)
    first, last = sorted(np.unravel_index(lengths.argmax(), lengths.shape))
    return path[last] - path[first]


def _in_words(shift: np.ndarray, turn: np.ndarray, log_zoom: float) -> str:
    travel, angle = np.linalg.norm(shift), np.linalg.norm(turn)
    degrees, axis = np.degrees(angle), int(np.abs(shift).argmax())
    way, parts = WAYS[axis][int(shift[axis] > 0)], []
    # An orbit turns against its travel, about a point at roughly the scene's distance.
    inward = turn[0] * shift[1] - turn[1] * shift[0]
    if degrees > LEAST_ORBIT and angle < 4 * travel and inward > 0.7 * max(0.8 * travel, angle) * travel:
        return f"orbits {degrees:.0f}° {way}"
    if travel > LEAST_TRAVEL:
        parts.append(f"moves {way} by {travel:.0%} of the scene's distance")
    if degrees > NOTICED_DEGREES:
        parts.append(f"turns {degrees:.0f}°")
    if abs(log_zoom) > np.log(NOTICED_ZOOM):
        parts.append(f"zooms {'in' if log_zoom > 0 else 'out'} {np.exp(abs(log_zoom)):.1f} times")
    if not parts:
        return "stands still"
    return " and ".join(parts) + ("" if travel > LEAST_TRAVEL else " on the spot")
