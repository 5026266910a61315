"""A clip as a few overlapping stretches, each with the corners that were followed through it.

Every clip is looked at in one working size, so lengths, which are in its pixels, compare between clips of any size.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from .errors import SteerXError
from .frames import as_bytes, evenly
from .progress import Progress, each, silent
from .tracking import find_corners, follow

SIDE = 256  # the working image has SIDE x SIDE pixels, in the clip's own shape
MOST_FRAMES = 41
MOST_SPANS = 13
LONGEST_SHARE = 0.25  # of the clip, for one span
LONGEST_FLOW = 40.0  # a span ends early once the picture has moved this far
CORNERS, SPACING, QUALITY, BLOCK = 400, 7.0, 0.01, 5
WINDOW, LEVELS, TOLERANCE = 11, 3, 0.5


@dataclass(frozen=True)
class Span:
    start: float  # as a share of the clip, from 0 to 1
    end: float
    points: np.ndarray  # [3, P, 2], at the start, the middle and the end; the origin is the image's centre
    trust: np.ndarray  # [P], from 0 on a straight edge, along which a track slides, to 1 on a true corner
    lost: np.ndarray  # [L, 2], where the corners were at the start that vanished without leaving the image
    lost_trust: np.ndarray  # [L]
    steps: int  # from frame to frame
    size: tuple[int, int]  # the working (width, height)


def follow_spans(frames: Tensor, progress: Progress = silent) -> list[Span]:
    """At most MOST_SPANS spans that cover frames [T, H, W, 3], from at most MOST_FRAMES of them."""
    if frames.ndim != 4 or frames.shape[3] != 3 or 0 in frames.shape[1:]:
        raise SteerXError(f"Frames must be RGB images [T, H, W, 3], not {list(frames.shape)}.")
    if len(frames) < 2:
        raise SteerXError(f"Geometry needs a clip of at least 2 frames, and this one has {len(frames)}.")
    size = _working_size(frames.shape[2], frames.shape[1])
    tracks, trust, left = _tracks(frames, size, progress)
    tracks -= np.array(size) / 2
    alive = np.isfinite(tracks[..., 0])
    spans = []
    for first, last in _stretches(tracks):
        kept, lost = alive[first] & alive[last], alive[first] & ~alive[last] & ~left
        spans.append(
            Span(
                start=first / (len(tracks) - 1),
                end=last / (len(tracks) - 1),
                points=tracks[[first, (first + last) // 2, last]][:, kept],
                trust=trust[first:last, kept].mean(0),
                lost=tracks[first, lost],
                lost_trust=trust[first, lost],
                steps=last - first,
                size=size,
            )
        )
    return spans


def _working_size(width: int, height: int) -> tuple[int, int]:
    stretch = math.sqrt(np.clip(width / height, 1 / 16, 16))
    return round(SIDE * stretch), round(SIDE / stretch)


def _grey(frame: Tensor, size: tuple[int, int]) -> np.ndarray:
    stride = max(1, frame.shape[1] // (3 * size[0]))  # so that a huge frame costs no more than a large one
    grey = cv2.cvtColor(as_bytes(frame[::stride, ::stride]).numpy(), cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if grey.shape[1] > size[0] else cv2.INTER_CUBIC)
    return cv2.GaussianBlur(grey, (0, 0), BLUR)


BLUR = 0.8


def _tracks(frames: Tensor, size: tuple[int, int], progress: Progress) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Positions [N, M, 2] in N of the frames, NaN where a track is not alive, and which ended at the border [M]."""
    chosen = evenly(len(frames), MOST_FRAMES)
    tracks = np.full((len(chosen), len(chosen) * CORNERS, 2), np.nan)
    trust = np.zeros(tracks.shape[:2])
    left = np.zeros(tracks.shape[1], bool)
    ids, points, born = np.zeros(0, int), np.zeros((0, 2), np.float32), 0
    grey = _grey(frames[0], size)
    for now in each(range(len(chosen) - 1), progress):
        fresh = find_corners(
            grey, count=CORNERS - len(ids), spacing=SPACING, quality=QUALITY, block=BLOCK, avoid=points
        )
        fresh = fresh[_inside(fresh, size)]
        ids, points = np.concatenate([ids, born + np.arange(len(fresh))]), np.concatenate([points, fresh])
        born += len(fresh)
        tracks[now, ids], trust[now, ids] = points, _trust(grey, points)

        previous, grey = grey, _grey(frames[chosen[now + 1]], size)
        points, found = follow(previous, grey, points, window=WINDOW, levels=LEVELS, tolerance=TOLERANCE)
        inside = _inside(points, size)
        left[ids] = ~inside
        ids, points = ids[found & inside], points[found & inside]
        tracks[now + 1, ids] = points
    return tracks[:, :born], trust[:, :born], left[:born]


def _trust(grey: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How well the window round each point [P, 2] pins it down in its weakest direction [P]."""
    dx, dy = (cv2.Sobel(grey, cv2.CV_32F, *order, scale=1 / 8) for order in ((1, 0), (0, 1)))
    x, y = points.astype(int).T
    xx, xy, yy = (cv2.blur(product, (WINDOW, WINDOW))[y, x] for product in (dx * dx, dx * dy, dy * dy))
    mean, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    weak, strong = np.maximum(mean - half_gap, 0), mean + half_gap
    return weak / (weak + EDGE * strong + GRAIN) + 1e-6


EDGE, GRAIN = 0.5, 1.0


def _inside(points: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Which points [P, 2] have their whole tracking window in the image."""
    return (np.abs(points - np.array(size) / 2) < (np.array(size) - WINDOW) / 2).all(1)


def _stretches(tracks: np.ndarray) -> list[tuple[int, int]]:
    """The first and last frame of each span."""
    steps = len(tracks) - 1
    length = min(2, steps)
    while length < round(LONGEST_SHARE * steps) and _flow(tracks, length + 1) <= LONGEST_FLOW:
        length += 1
    return [(first, first + length) for first in evenly(len(tracks) - length, MOST_SPANS)]


def _flow(tracks: np.ndarray, steps: int) -> float:
    """How far the typical track gets in so many steps."""
    shifts = (tracks[steps:] - tracks[:-steps]).reshape(-1, 2)
    shifts = shifts[np.isfinite(shifts[:, 0])]
    return float(np.median(np.hypot(*shifts.T))) if len(shifts) else 0.0
