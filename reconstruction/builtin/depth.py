"""A depth map with confidence for every frame: measured in keyframes, and carried from those to the rest.

Lengths are in units of the scene's typical depth.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import cv2
import numpy as np
import torch

from ..frames import evenly
from ..holes import filled
from ..planes import Plane, find_ground, find_planes
from ..progress import Progress, each, portion
from ..upright import LEVEL, gravity
from .backdrop import Backdrop, learn_backdrop
from .stereo import FARTHEST, WORST, Matcher, View, aggregate, sweep
from .survey import Survey

KEY_STRIDE = 0.09  # between keyframes, in typical depths travelled plus half the radians turned
BASELINES = (0.03, 0.07, 0.14)  # from a keyframe to the frames that it is compared with, on each side
WIDEST_TURN = 0.5  # radians between views that are compared
LEVELS = (24, 64)  # the fewest and the most depths in a sweep
PLANE_BONUS = 0.2  # the cost by which a plane may fit worse than free depth and still win
COLOUR_WEIGHT = 1.5  # the cost that the backdrop saves on a pixel of its own colour, and pays on one of another
LENIENCE = 0.4  # the share of its mismatch that the backdrop is forgiven on such a pixel
BEHIND = 3.0  # the cost of putting such a pixel behind it
DOME_VIEWS = 5  # keyframes of a camera that does not even turn: it may zoom, or a subject may step aside


@dataclass(frozen=True)
class Depths:
    depth: np.ndarray  # [T, h, w]
    confidence: np.ndarray  # [T, h, w]
    keyframes: list[int]
    backdrop: Backdrop


@dataclass(frozen=True)
class Key:
    """A keyframe, and the present estimate of its depth."""

    view: View
    sides: list[list[View]]
    nearness: np.ndarray  # [h, w]
    precision: float  # the change of nearness that moves a pixel by one in the widest of its neighbours


def measure_depths(views: list[View], survey: Survey, progress: Progress) -> Depths:
    """Depth and confidence for the views of a surveyed clip."""
    sparse, down = survey.corner_depths, gravity(survey.cameras, torch.empty(0, 3)).numpy()
    keyframes = _keyframes(views, sparse)
    keys = [_swept(views, frame, sparse[frame]) for frame in each(keyframes, portion(progress, 0, 0.55))]
    evidence = [_evidence(keys, index) for index in each(range(len(keys)), portion(progress, 0.55, 0.6))]
    points, centres, slack = (np.concatenate(part) for part in zip(*evidence, strict=True))
    planes = find_planes(points, centres, slack)
    if not any(plane.bounding and plane.normal @ down < -LEVEL for plane in planes):
        planes += filter(None, [find_ground(points, centres, down)])
    backdrop = learn_backdrop(planes, [(key.view, key.nearness) for key in keys], survey.rigid_share)
    for index in each(range(len(keys)), portion(progress, 0.6, 0.85)):
        keys[index] = _fused(keys[index], _neighbours(keys, index), planes, backdrop)
    trust = [
        _confidence(key, _neighbours(keys, index)) for index, key in enumerate(each(keys, portion(progress, 0.85, 0.9)))
    ]
    keys = [_despeckled(key, confidence) for key, confidence in zip(keys, trust, strict=True)]

    depth = 1 / np.stack([key.nearness for key in keys]).clip(min=FARTHEST)
    return carry_depths(views, keyframes, depth, np.stack(trust), backdrop, portion(progress, 0.9, 1))


def carry_depths(
    views: list[View],
    keyframes: list[int],
    known: np.ndarray,
    trust: np.ndarray,
    backdrop: Backdrop,
    progress: Progress,
) -> Depths:
    """Depths for all the views, from the `known` depth and the confidence [K, h, w] of their keyframes."""
    depth, confidence = (np.empty((len(views), *known.shape[1:]), np.float32) for _ in range(2))
    depth[keyframes], confidence[keyframes] = known, trust
    sources = [(views[frame], 1 / known[index], trust[index]) for index, frame in enumerate(keyframes)]
    for frame in each(range(len(views)), progress):
        if frame not in keyframes:
            order = np.argsort(np.abs(np.array(keyframes) - frame), kind="stable")[:2]
            nearness, confidence[frame] = _carried(views[frame], [sources[index] for index in order])
            depth[frame] = 1 / nearness.clip(min=FARTHEST)
    return Depths(depth, confidence, keyframes, backdrop)


def guess_depths(views: list[View]) -> Depths:
    """For views from one spot: a dome round it, which looks right from there, and is only a picture from elsewhere."""
    depth = np.stack([1 / np.linalg.norm(view.rays, axis=2) for view in views])
    keyframes = {*_keyframes(views, [np.ones(1)] * len(views)), *evenly(len(views), DOME_VIEWS)}
    return Depths(depth, np.zeros_like(depth), sorted(keyframes), learn_backdrop([], [], 1))


def _turn(first: View, second: View) -> float:
    return float(np.arccos(np.clip(first.pose[2, :3] @ second.pose[2, :3], -1, 1)))


def _travel(first: View, second: View) -> float:
    return float(np.linalg.norm(first.centre - second.centre))


def _keyframes(views: list[View], sparse: list[np.ndarray]) -> list[int]:
    """The first frame, the last, and frames evenly spaced by how much the view has changed."""
    marks, distances = [0], [0.0]  # coarse steps, so that a shaking camera does not count as travelling
    for frame in range(1, len(views)):
        last, view = views[marks[-1]], views[frame]
        change = _travel(last, view) / np.median(sparse[frame]) + 0.5 * _turn(last, view)
        if change > KEY_STRIDE / 8 or frame == len(views) - 1:
            marks.append(frame)
            distances.append(distances[-1] + change)
    stride = KEY_STRIDE * max(1, distances[-1] / (8 * KEY_STRIDE)) ** 0.5  # long paths can afford fewer
    targets = np.linspace(0, distances[-1], max(3, round(distances[-1] / min(stride, 0.3)) + 1))
    return sorted({marks[np.abs(np.array(distances) - target).argmin()] for target in targets} | {0, len(views) - 1})


def _sides(views: list[View], frame: int, distance: float) -> list[list[View]]:
    """The views before and after a frame that lie nearest to each of BASELINES, for a scene at `distance`."""
    view, reachable = views[frame], []
    for side in (views[:frame][::-1], views[frame + 1 :]):
        travels: list[float] = []
        for other in side:
            if travels and (travels[-1] > BASELINES[-1] or _turn(view, other) > WIDEST_TURN):
                break
            travels.append(_travel(view, other) / distance)
        reachable.append((side, np.array(travels)))
    widest = max(travels.max(initial=0) for _, travels in reachable)
    targets = np.array(BASELINES) * min(1, widest / BASELINES[-1])
    return [
        [side[index] for index in np.unique(np.abs(travels - targets[:, None]).argmin(1))]
        for side, travels in reachable
        if len(travels) and travels.max() >= min(targets[0], widest / 2)
    ]


def _swept(views: list[View], frame: int, sparse: np.ndarray) -> Key:
    view, sides = views[frame], _sides(views, frame, float(np.median(sparse)))
    far, near = np.quantile(1 / sparse, [0.02, 0.98]).tolist()
    far, near = max(FARTHEST, 0.7 * far), 1.4 * near
    widest = max(_travel(view, other) for side in sides for other in side)
    precision = 1 / max(float(view.intrinsics[0, 0]) * widest, 1.0)
    levels = np.linspace(far, near, int(np.clip(1.5 * (near - far) / precision, *LEVELS)))
    return Key(view, sides, _filled(sweep(Matcher(view, sides), levels), view.moving), precision)


def _filled(nearness: np.ndarray, holes: np.ndarray | None) -> np.ndarray:
    return nearness if holes is None else filled(torch.from_numpy(nearness), torch.from_numpy(holes)).numpy()


def _neighbours(keys: list[Key], index: int) -> list[Key]:
    return keys[max(0, index - 2) : index] + keys[index + 1 : index + 3]


def _agreement(key: Key, others: list[Key]) -> np.ndarray:
    """How many of the others [h, w] see the same surface as each pixel; near misses count in part."""
    votes = np.zeros_like(key.nearness)
    for other in others:
        x, y, expected = key.view.locate_in(other.view, key.nearness)
        found = cv2.remap(other.nearness, x, y, cv2.INTER_NEAREST, borderValue=(-1e3,))
        votes += np.exp(-(((found - expected) / (0.7 * key.precision + 0.01 * expected)) ** 2))
    return votes


def _evidence(keys: list[Key], index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The well measured points [P, 3] of a keyframe, its centre [P, 3], and their slack [P], for `find_planes`."""
    key = keys[index]
    costs = Matcher(key.view, key.sides).map_costs(
        key.nearness + np.array([-2, 0, 2], np.float32)[:, None, None] * key.precision
    )
    below, at, above = cv2.blur(costs, (3, 3)).transpose(2, 0, 1)
    sharp = (np.minimum(below, above) > 1.3 * at + 1) & (_agreement(key, _neighbours(keys, index)) > 0.6)
    sharp &= (key.nearness > 2 * key.precision) & key.view.still
    nearness = key.nearness[sharp]
    points = key.view.centre + key.view.rays[sharp] / nearness[:, None]
    return points, np.broadcast_to(key.view.centre, points.shape), 0.5 * key.precision / nearness


def _fused(key: Key, others: list[Key], planes: list[Plane], backdrop: Backdrop) -> Key:
    """The keyframe with the best, region by region, of its own depth, its neighbours' and the scene's planes."""
    view, rays = key.view, key.view.rays
    own = cv2.bilateralFilter(key.nearness, 7, 1.5 * key.precision, 3)
    free = [own, *(_projected(other.view, other.nearness, view) for other in others)]
    flat = [plane.nearness(view.centre, rays) for plane in planes if not plane.bounding]
    maps = np.stack([*free, *flat, backdrop.nearness(view)], dtype=np.float32)

    costs = Matcher(view, key.sides).map_costs(maps)
    costs[..., len(free) :] -= PLANE_BONUS
    belongs = backdrop.trust * backdrop.belongs(view.image)
    costs[..., -1] = costs[..., -1] * (1 - LENIENCE * belongs.clip(min=0)) - backdrop.trust - COLOUR_WEIGHT * belongs
    costs += (BEHIND * belongs.clip(min=0) * (maps < maps[-1] - key.precision)).transpose(1, 2, 0)
    if view.moving is not None:  # a passing shadow digs holes in the floor
        costs += (BEHIND * (maps < 0.85 * maps[-1])).transpose(1, 2, 0)
    costs[((maps < FARTHEST / 2) | (maps > 1.5 * own.max())).transpose(1, 2, 0)] = 2 * WORST
    choice = aggregate(costs, view.image, jump=80).argmin(2)
    nearness = np.take_along_axis(maps, choice[None], 0)[0]
    nearness = np.where(nearness < FARTHEST / 2, own, nearness)
    if view.moving is not None:  # what a subject hides, other keyframes may see
        seen = reduce(lambda known, more: np.where(known > 0, known, more), free[1:], np.zeros_like(own))
        nearness = _filled(np.where(view.moving, seen, nearness), view.moving & (seen == 0))
    return replace(key, nearness=cv2.medianBlur(nearness, 3))


def _confidence(key: Key, others: list[Key]) -> np.ndarray:
    """High where other frames show the same colours at this depth, and other keyframes found the same surface."""
    costs = cv2.blur(Matcher(key.view, key.sides).map_costs(key.nearness[None])[..., 0], (5, 5))
    resolved = 1 - np.exp(-key.nearness / key.precision)  # too far for any parallax, depth is a guess
    return _agreement(key, others).clip(max=1) * np.exp(-((costs / (WORST / 2)) ** 2)) * resolved * key.view.still


def _despeckled(key: Key, confidence: np.ndarray) -> Key:
    """The keyframe with thin, unconfirmed specks pushed back onto what surrounds them."""
    opened = cv2.morphologyEx(key.nearness, cv2.MORPH_OPEN, np.ones((7, 7), np.uint8))
    return replace(key, nearness=np.where(confidence < 0.1, opened, key.nearness))


def _projected(key: View, known: np.ndarray, view: View) -> np.ndarray:
    """A keyframe's `known` nearness [h, w] as another view sees it, with 0 in the gaps."""
    height, width = known.shape
    x, y, nearness = (part.ravel() for part in key.locate_in(view, known))
    x, y = np.rint(x), np.rint(y)
    sources = np.flatnonzero((x >= 0) & (x < width) & (y >= 0) & (y < height) & key.still.ravel())
    targets = y[sources].astype(int) * width + x[sources].astype(int)
    front = np.zeros(height * width, np.float32)
    np.maximum.at(front, targets, nearness[sources])
    front = front.reshape(height, width)
    closed = cv2.morphologyEx(front, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    return np.where(front < 0.9 * closed, closed, front)


def _carried(view: View, sources: list[tuple[View, np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Nearness and confidence [h, w] from keyframes with their own. The first fills what it can."""
    nearness, confidence = np.zeros((2, *view.image.shape[:2]), np.float32)
    for key, known, trust in sources:
        projected = _projected(key, known, view)
        x, y, _ = view.locate_in(key, projected)
        gaps = (nearness == 0) & (projected > 0)
        nearness[gaps], confidence[gaps] = projected[gaps], cv2.remap(trust, x, y, cv2.INTER_NEAREST)[gaps]
    return _filled(nearness, nearness == 0), confidence
