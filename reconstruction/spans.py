"""A clip as a few overlapping stretches, each with the corners that were followed through it.

Every clip is looked at in one working size, so lengths, which are in its pixels, compare between clips of any size.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import cv2
import numpy as np
from torch import Tensor

from .frames import as_bytes, check_clip, evenly
from .progress import Progress, each, portion, silent
from .tracking import find_corners, follow

SIDE = 256  # the working image has SIDE x SIDE pixels, in the clip's own shape
MOST_FRAMES, MOST_SPANS, MOST_VIEWS, MOST_CORNERS = 41, 13, 5, 400
LONGEST_SHARE = 0.3  # of the clip, for one span
LONGEST_FLOW, FEWEST_KEPT = 40.0, 0.4  # spans are shorter if the picture would move further, or keep fewer tracks
WINDOW = 9
REACH = WINDOW // 2 + 3  # how far from a track its window sees, in a softened image


@dataclass(frozen=True)
class Span:
    """The P tracks that last through a stretch, and the L that vanish in it without leaving the image."""

    start: int  # the index of its first frame
    end: int  # and of its last
    share: float  # of the clip, leaving out repeated frames
    shortened: float  # about 1, or how many times longer it would have been had its tracks lasted
    size: tuple[int, int]  # the working (width, height)
    points: np.ndarray  # [V, P, 2], in V views from start to end; the origin is the image's centre
    trust: np.ndarray  # [P], near 0 on a straight edge, along which a track slides, and up to 2/3 on a true corner
    lost_points: np.ndarray  # [L, 2], at the start
    lost_trust: np.ndarray  # [L]

    @property
    def lost_share(self) -> float:
        """The share of trusted tracks that vanish, or 1 where there is nothing to follow."""
        return float(1 - self.trust.sum() / (self.trust.sum() + self.lost_trust.sum() + 1e-9))

    @property
    def motion(self) -> np.ndarray:  # [P]
        """The furthest that each track gets from its start."""
        return np.linalg.norm(self.points - self.points[0], axis=2).max(0)

    def only(self, chosen: np.ndarray) -> "Span":
        """With some [P] of its lasting tracks."""
        return replace(self, points=self.points[:, chosen], trust=self.trust[chosen])


@dataclass(frozen=True)
class Trails:
    """M tracks over N frames."""

    indices: list[int]  # [N], of those frames in the clip
    greys: np.ndarray  # [N, h, w], as they were looked at
    points: np.ndarray  # [N, M, 2], NaN where a track is not alive
    trust: np.ndarray  # [N, M], for the step that starts at each frame
    left: np.ndarray  # [M], whether it ended at the image's border, or in what is ignored

    @property
    def size(self) -> tuple[int, int]:
        return self.greys.shape[2], self.greys.shape[1]

    @property
    def lasting(self) -> np.ndarray:  # [N - 1]
        """The share of the trusted tracks that last through each step; 0 where there is nothing to follow."""
        trust = self.trust[:-1]
        return (trust * np.isfinite(self.points[1:, :, 0])).sum(1) / (trust.sum(1) + 1e-9)


def follow_spans(frames: Tensor, progress: Progress = silent) -> list[Span]:
    """At most MOST_SPANS spans that cover frames [T, H, W, 3], from at most MOST_FRAMES of them."""
    return spans_of(follow_trails(frames, progress))


def follow_trails(frames: Tensor, progress: Progress = silent, ignored: Tensor | None = None) -> Trails:
    """Tracks through at most MOST_FRAMES of frames [T, H, W, 3], clear of the masks `ignored` [T, h, w]."""
    check_clip(frames)
    stretch = math.sqrt(np.clip(frames.shape[2] / frames.shape[1], 1 / 16, 16))
    size = round(SIDE * stretch), round(SIDE / stretch)
    chosen = evenly(len(frames), MOST_FRAMES)
    greys = {index: _grey(frames[index], size) for index in each(chosen, portion(progress, 0, 0.3))}
    free = {}
    if ignored is not None:
        for index, grey in greys.items():
            mask = cv2.resize(ignored[index].byte().numpy(), size, interpolation=cv2.INTER_NEAREST_EXACT)
            greys[index] = np.where(mask, cv2.blur(grey, (25, 25)), grey)  # or its corners would crowd out the rest
            free[index] = cv2.dilate(mask, np.ones((2 * REACH + 1,) * 2, np.uint8)) == 0
    return _track(_without_idle(greys), free, size, portion(progress, 0.3, 1))


def spans_of(tracks: Trails) -> list[Span]:
    wanted = _wanted_steps(tracks)
    steps = _lasting_steps(tracks, round(wanted))
    firsts = evenly(len(tracks.indices) - steps, MOST_SPANS)
    return [_span(tracks, first, first + steps, wanted / steps) for first in firsts]


def grid_cells(points: np.ndarray, size: tuple[int, int], columns: int, rows: int) -> np.ndarray:
    """The cell [P], counted along the rows, that holds each of a span's points [P, 2]."""
    x, y = ((points / size + 0.5) * (columns, rows)).astype(int).T
    return y * columns + x


def _without_idle(greys: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Leave out frames that add next to nothing. They agree with any scene, so stutter would pass for rigidity."""
    changes = [cv2.norm(before, after, cv2.NORM_L1) for before, after in pairwise(greys.values())]
    least = 0.15 * np.quantile(changes, 0.85)
    return {index: greys[index] for index, change in zip(greys, [math.inf, *changes], strict=True) if change >= least}


def _track(
    greys: dict[int, np.ndarray], free: dict[int, np.ndarray], size: tuple[int, int], progress: Progress
) -> Trails:
    """Follow corners from frame to frame, and find new ones wherever there is room and a frame is `free` [h, w]."""
    paths = np.full((len(greys), len(greys) * MOST_CORNERS, 2), np.nan)
    trust, left = np.zeros(paths.shape[:2]), np.zeros(paths.shape[1], bool)
    ids, points, born = np.zeros(0, int), np.zeros((0, 2), np.float32), 0
    for now, (index, later) in enumerate(each(list(pairwise(greys)), progress)):
        grey, following = greys[index], greys[later]
        fresh = find_corners(grey, count=MOST_CORNERS - len(ids), spacing=7, quality=0.003, block=5, avoid=points)
        fresh = fresh[_inside(fresh, size, free.get(index))]
        ids, points = np.concatenate([ids, born + np.arange(len(fresh))]), np.concatenate([points, fresh])
        born += len(fresh)
        paths[now, ids], trust[now, ids] = points, _trust(grey, points)

        points, found = follow(grey, following, points, window=WINDOW, tolerance=0.5)
        inside = _inside(points, size, free.get(later))
        left[ids] = ~inside
        ids, points = ids[found & inside], points[found & inside]
        paths[now + 1, ids] = points
    centred = paths[:, :born] - np.array(size) / 2
    return Trails(list(greys), np.stack(list(greys.values())), centred, trust[:, :born], left[:born])


def _grey(frame: Tensor, size: tuple[int, int]) -> np.ndarray:
    """A frame in the working size, softened so that sharpness and compression matter little."""
    stride = max(1, min(frame.shape[1] // size[0], frame.shape[0] // size[1]) // 3)  # bounds the cost of huge frames
    grey = cv2.cvtColor(as_bytes(frame[::stride, ::stride]).numpy(), cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA if grey.shape[1] > size[0] else cv2.INTER_CUBIC)
    return cv2.GaussianBlur(grey, (0, 0), 1.5)


def _trust(grey: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How well the window round each point [P, 2] pins it down in its weakest direction [P]."""
    dx, dy = cv2.Sobel(grey, cv2.CV_32F, 1, 0, scale=1 / 8), cv2.Sobel(grey, cv2.CV_32F, 0, 1, scale=1 / 8)
    x, y = points.astype(int).T
    xx, xy, yy = (cv2.blur(product, (WINDOW, WINDOW))[y, x] for product in (dx * dx, dx * dy, dy * dy))
    mean, half_gap = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    weak, strong = np.maximum(mean - half_gap, 1e-4), mean + half_gap  # the structure tensor's eigenvalues
    return weak / (weak + (strong + 1) / 2)


def _inside(points: np.ndarray, size: tuple[int, int], free: np.ndarray | None) -> np.ndarray:
    """Which points [P, 2] have their whole tracking window in the image, and lie where it is `free` [h, w]."""
    inside = (np.abs(points - np.array(size) / 2) < (np.array(size) - WINDOW) / 2).all(1)
    if free is not None:
        x, y = points[inside].astype(int).T
        inside[inside] = free[y, x]
    return inside


def _wanted_steps(tracks: Trails) -> float:
    """How many steps a span should take: two at least, to have a view between its ends."""
    total = len(tracks.indices) - 1
    speeds = np.linalg.norm(tracks.points[2:] - tracks.points[:-2], axis=2) / 2  # over two steps, to see past shake
    speeds = speeds[np.isfinite(speeds)]
    speed = float(np.median(speeds)) if len(speeds) else 0.0
    return min(max(2, min(LONGEST_SHARE * total, LONGEST_FLOW / (speed + 1e-9))), total)


def _lasting_steps(tracks: Trails, wanted: int) -> int:
    """As many of the wanted steps as enough tracks last for, and again two at least."""
    alive = np.isfinite(tracks.points[..., 0])
    for steps in range(wanted, 2, -1):
        if (tracks.trust[:-steps] * alive[steps:]).sum() >= FEWEST_KEPT * tracks.trust[:-steps].sum():
            return steps
    return min(2, wanted)


def _span(tracks: Trails, first: int, last: int, shortened: float) -> Span:
    began, ended = np.isfinite(tracks.points[[first, last], :, 0])
    kept, lost = began & ended, began & ~ended & ~tracks.left
    views = [first + step for step in evenly(last - first + 1, MOST_VIEWS)]
    return Span(
        start=tracks.indices[first],
        end=tracks.indices[last],
        share=(last - first) / (len(tracks.points) - 1),
        shortened=shortened,
        size=tracks.size,
        points=tracks.points[views][:, kept],
        trust=tracks.trust[first:last, kept].mean(0),
        lost_points=tracks.points[first, lost],
        lost_trust=tracks.trust[first, lost],
    )
