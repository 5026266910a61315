"""Hard cuts: the places where a frame has nothing in common with the one before, while its neighbours do."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import cv2
import numpy as np
from torch import Tensor

from .bars import picture_area
from .frames import check_clip
from .progress import Progress, each, portion, silent
from .tracking import find_corners, follow, small_greys

SIDE, WINDOW, CORNERS = 160, 11, 120  # of the pictures that are compared
FEWEST_CORNERS = 6  # with fewer, a picture is blank
ALIKE, SAME = 0.8, 0.98  # correlations: of a patch or a picture that is found again, and of a repeated picture
SAME_VIEW = 0.85  # and of the light and shade of one view, whatever becomes of its details
BROKEN = 0.3  # at a cut, less than this share of the corners is found, and less than this share of what is usual
BRIEF = 4  # frames: no flash is longer, and a picture that is held longer is a shot of its own
FLASH = 30  # grey levels by which a flash changes the whole picture
MATCH_SIDE, FEWEST_MATCHES, MATCHED = 400, 15, 0.04  # of the features that link frames too far apart to follow


def shots(frames: Tensor, progress: Progress = silent) -> list[range]:
    """The stretches between the hard cuts of frames [T, H, W, 3]. A flash, fast motion or a dissolve is no cut."""
    check_clip(frames, least=1)
    rows, columns = picture_area(frames)
    frames = frames[:, rows, columns]
    greys = [_grey(frames[index], SIDE) for index in each(range(len(frames)), portion(progress, 0, 0.2))]
    reliefs = [_relief(grey) for grey in each(greys, portion(progress, 0.2, 0.3))]

    @cache
    def found(before: int, after: int) -> float:
        return 1.0 if _same_view(greys[before], greys[after]) else _found_share(reliefs[before], reliefs[after])

    steps = _steps(reliefs)
    shares = [found(step - 1, step) for step in each(steps, portion(progress, 0.3, 0.9))]

    def linked(before: int, after: int) -> bool:
        return found(before, after) >= BROKEN or _features_match(frames[before], frames[after])

    breaks = [steps[index] for run in _abrupt_runs(shares) for index in run]
    cuts, bridged = [], 0
    for cut in each(breaks, portion(progress, 0.9, 1)):
        if cut > bridged:
            flash = BRIEF if abs(greys[cut].mean() - greys[cut - 1].mean()) > FLASH else 0
            ends = [end for end in breaks if cut <= end <= cut + flash and linked(cut - 1, end)]
            bridged = max(ends, default=0)
            cuts += [] if ends or _blank_end(reliefs, cut) else [cut]
    progress(1)
    return [range(start, stop) for start, stop in pairwise([0, *cuts, len(frames)])]


def _grey(frame: Tensor, longest: int) -> np.ndarray:
    stride = max(1, max(frame.shape[:2]) // (2 * longest))  # bounds the cost of large frames
    return small_greys(frame[None, ::stride, ::stride], longest)[0]


def _same_view(first: np.ndarray, second: np.ndarray) -> bool:
    spread = first.var() + second.var()
    return bool((first.astype(np.float32) - second).var() < (1 - SAME_VIEW) * spread)


def _relief(grey: np.ndarray) -> np.ndarray:
    """The picture's local contrast as uint8 round 128, which a change of light leaves alone."""
    soft = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8)
    detail = soft - cv2.blur(soft, (WINDOW, WINDOW))
    spread = np.sqrt(cv2.blur(detail**2, (WINDOW, WINDOW)) + 4)
    return (128 + 40 * detail / spread).clip(0, 255).round().astype(np.uint8)


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of reliefs [..., h, w], over their last two axes. Two blank ones are alike."""
    first, second = first - np.float32(128), second - np.float32(128)
    return 1 - ((first - second) ** 2).mean((-2, -1)) / ((first**2 + second**2).mean((-2, -1)) + 1)


def _steps(reliefs: Sequence[np.ndarray]) -> list[int]:
    """The frames that differ from the one before, or go on with a long hold. Stutter would make every step abrupt."""
    steps = [0]
    for index in range(1, len(reliefs)):
        if index - steps[-1] > BRIEF or _correlation(reliefs[index - 1], reliefs[index]) < SAME:
            steps.append(index)
    return steps[1:]


def _corners(relief: np.ndarray) -> np.ndarray:
    """Those [P, 2] that stand out from grain, with their whole window in the picture."""
    corners = find_corners(relief, count=CORNERS, spacing=7, quality=0.05, block=5)
    corners = corners[((corners > WINDOW / 2) & (corners < np.array(relief.shape[::-1]) - WINDOW / 2)).all(1)]
    return corners[_patches(relief, corners).std((1, 2)) > 20]


def _patches(relief: np.ndarray, points: np.ndarray) -> np.ndarray:  # [P, WINDOW, WINDOW]
    patches = [cv2.getRectSubPix(relief, (WINDOW, WINDOW), point) for point in (points - 0.5).tolist()]
    return np.array(patches, np.uint8).reshape(-1, WINDOW, WINDOW)


def _found_share(before: np.ndarray, after: np.ndarray) -> float:
    """The share of the corners of the richer picture that are found in the other; 1 if both are blank."""
    if _correlation(before, after) > ALIKE or min(before.shape) <= WINDOW:
        return 1.0
    (points, source), (_, target) = sorted(((_corners(one), one) for one in (before, after)), key=lambda p: -len(p[0]))
    if len(points) < FEWEST_CORNERS:
        return 1.0
    shift, _ = cv2.phaseCorrelate(source - np.float32(128), target - np.float32(128))
    patches, found = _patches(source, points), np.zeros(len(points), bool)
    for guess in (None, points + shift):
        moved, kept = follow(source, target, points, guess=guess, window=WINDOW, levels=2)
        found[kept] |= _correlation(patches[kept], _patches(target, moved[kept])) > ALIKE
        if found.mean() > 2 * BROKEN:
            break
    return float(found.mean())


def _abrupt_runs(shares: Sequence[float]) -> list[range]:
    """Short runs of steps that keep far fewer corners than the steps on either side. Fast motion builds up or lasts."""
    low = np.flatnonzero(np.diff(np.array([1, *shares, 1]) < BROKEN))
    runs = []
    for start, stop in low.reshape(-1, 2).tolist():
        usual = [shares[side] for side in (start - 1, stop) if 0 <= side < len(shares)]
        throughout = not usual and stop - start > 1
        most = BROKEN * min(usual, default=1) / min(stop - start, 2)  # several bad steps are more often a swing
        if stop - start <= BRIEF and not throughout and min(shares[start:stop]) < most:
            runs.append(range(start, stop))
    return runs


def _features_match(before: Tensor, after: Tensor) -> bool:
    """Whether two frames [H, W, 3] show one scene, from places too far apart for its corners to be followed."""
    sift = cv2.SIFT.create(1000, contrastThreshold=0.01)
    greys = [_grey(frame, MATCH_SIDE) for frame in (before, after)]
    (keys, codes), (other_keys, other_codes) = (sift.detectAndCompute(grey, np.ones_like(grey)) for grey in greys)
    if min(len(keys), len(other_keys)) < FEWEST_MATCHES:
        return False
    pairs = cv2.BFMatcher().knnMatch(codes, other_codes, k=2)
    best = {first.trainIdx: first.queryIdx for first, second in pairs if first.distance < 0.7 * second.distance}
    points = np.array([(keys[here].pt, other_keys[there].pt) for there, here in best.items()]).reshape(-1, 2, 2)
    points = points[np.linalg.norm(points[:, 0] - points[:, 1], axis=1) > 2]  # a logo outlasts a cut
    if len(points) < FEWEST_MATCHES:
        return False
    _, inliers = cv2.findFundamentalMat(points[:, 0], points[:, 1], cv2.FM_RANSAC, 1.5)
    return inliers is not None and inliers.sum() >= max(FEWEST_MATCHES, MATCHED * min(len(keys), len(other_keys)))


def _blank_end(reliefs: Sequence[np.ndarray], cut: int) -> bool:
    """Whether all that the cut parts from the clip is a few blank frames, as of a fade or a flash."""
    ends = (end for end in (reliefs[:cut], reliefs[cut:]) if len(end) <= BRIEF)
    return any(all(len(_corners(relief)) < FEWEST_CORNERS for relief in end) for end in ends)
