"""Corners followed through a whole clip."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..progress import Progress, each
from ..tracking import find_corners, follow
from .patches import RADIUS, Patches, align_patches, cut_patches, roundness

SMALL = 256  # frames up to this size are doubled, or too many patches would straddle two surfaces
# A blur in pixels, and the patches' stiffness. Doubled frames have noise twice as wide, and less detail in a patch.
PLAIN, DOUBLED = (0.7, 0.3), (1.4, 2.0)
CORNERS = 600  # alive at once
LOST, WORN = 0.88, 0.93  # correlations with the template under which a track ends, or takes a new template
GUIDES = 10  # nearby matches that predict where a lost patch went
FEWEST_MATCHES = 25  # fewer SIFT matches than this can agree by chance
ROUND = 0.3  # a point on a plain edge would slide along it
FADE = 0.08  # the log of a change of light between two frames that is worth undoing
JUMP = 0.35  # the share of tracks under which the camera is taken to have jumped


@dataclass(frozen=True)
class Tracks:
    """For each frame, the tracks that it sees."""

    ids: list[np.ndarray]  # T x [P], ascending
    pixels: list[np.ndarray]  # T x [P, 2]
    count: int
    width: int
    height: int

    def __len__(self) -> int:
        return len(self.ids)

    def shared(self, first: int, second: int) -> tuple[np.ndarray, np.ndarray]:
        """The pixels [S, 2] in each of two frames of the tracks that both see."""
        _, a, b = np.intersect1d(self.ids[first], self.ids[second], assume_unique=True, return_indices=True)
        return self.pixels[first][a], self.pixels[second][b]

    def outside(self, masks: np.ndarray) -> Tracks:
        """The tracks without their sightings in masks [T, h, w] of any size."""
        scale = np.divide(masks.shape[1:], (self.height, self.width))
        clear = [
            ~mask[tuple((seen[:, ::-1] * scale).astype(int).T)] for mask, seen in zip(masks, self.pixels, strict=True)
        ]
        ids, pixels = ([row[kept] for row, kept in zip(part, clear, strict=True)] for part in (self.ids, self.pixels))
        return replace(self, ids=ids, pixels=pixels)


def track_corners(greys: np.ndarray, progress: Progress) -> Tracks:
    """Tracks through grey frames [T, h, w]. New corners take the place of those that are lost."""
    blur, stiffness = PLAIN
    if max(greys.shape[1:]) <= SMALL:
        greys = np.stack([cv2.resize(grey, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for grey in greys])
        blur, stiffness = DOUBLED
    height, width = greys.shape[1:]
    spacing = max(4.0, 0.45 * (width * height / CORNERS) ** 0.5)
    alive, count = np.empty(0, np.int64), 0
    patches = cut_patches(greys[0].astype(np.float32), np.empty((0, 2), np.float32), stiffness)
    ids, pixels = [], []
    for frame in each(range(len(greys)), progress):
        image = cv2.GaussianBlur(greys[frame].astype(np.float32), (0, 0), blur)
        if len(alive):
            patches, rows = _advance(patches, greys[frame - 1], greys[frame], image, stiffness)
            alive = alive[rows]
        if len(alive) < 0.9 * CORNERS:
            corners = find_corners(
                greys[frame], count=CORNERS - len(alive), spacing=spacing, quality=5e-4, avoid=patches.points
            )
            corners = corners[_inside(corners, image) & (roundness(image, corners) > ROUND)]
            patches += cut_patches(image, corners, stiffness)
            alive = np.concatenate([alive, count + np.arange(len(corners))])
            count += len(corners)
        order = np.argsort(alive)
        ids.append(alive[order])
        pixels.append(patches.points[order].astype(np.float64))
    return Tracks(ids, pixels, count, width, height)


def _advance(
    patches: Patches, before: np.ndarray, after: np.ndarray, image: np.ndarray, stiffness: float
) -> tuple[Patches, np.ndarray]:
    """The patches that are found again in the next frame, and their rows among the old ones."""
    gain = (after.mean() + 1) / (before.mean() + 1)
    if abs(np.log(gain)) > FADE:  # the patches are blind to the light, but optical flow is not
        before = cv2.convertScaleAbs(before, alpha=gain)
    moved, found = follow(before, after, patches.points, window=13, levels=4)
    aligned, correlations = align_patches(
        patches, image, np.concatenate([patches.warps[:, :, :2], moved[..., None]], 2)
    )
    kept = found & (correlations > LOST) & (np.linalg.norm(aligned.points - moved, axis=1) < 2)
    jumped = kept.mean() < JUMP
    guides = _match_features(before, after) if jumped else (np.empty((0, 2)), np.empty((0, 2)))
    rounds = 4 if len(guides[0]) else 0 if jumped else 1
    for _ in range(rounds):  # those that are found show their neighbours where to look
        sources, targets = (
            np.concatenate([a, b.points[kept]]) for a, b in zip(guides, (patches, aligned), strict=True)
        )
        if len(sources) < GUIDES:
            break
        lost = np.flatnonzero(~kept)
        warps = _carried(patches[lost], sources, targets)
        retried, correlations[lost] = align_patches(patches[lost], image, warps, steps=8 if jumped else 4)
        aligned.warps[lost] = retried.warps
        kept[lost] = (correlations[lost] > LOST) & (np.linalg.norm(retried.points - warps[:, :, 2], axis=1) < 4)
    kept &= _inside(aligned.points, image)
    worn = (correlations < WORN) | (aligned.distortion > 0.35)
    fresh, renewed = np.flatnonzero(kept & ~worn), np.flatnonzero(kept & worn)
    return aligned[fresh] + cut_patches(image, aligned.points[renewed], stiffness), np.concatenate([fresh, renewed])


def _carried(patches: Patches, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The patches' warps [P, 2, 3] after each has moved as the nearest of the matches [M, 2] did."""
    near = KDTree(sources).query(patches.points, GUIDES)[1]  # [P, G]
    offsets = sources[near] - patches.points[:, None]
    design = np.concatenate([offsets, np.ones_like(offsets[..., :1])], 2)  # [P, G, 3]
    flow = (targets - sources)[near]
    residuals = flow - np.median(flow, 1, keepdims=True)
    for softness in (100, 10, 2):
        weighted = (design / (1 + (residuals**2).sum(2, keepdims=True) / softness)).transpose(0, 2, 1)
        affine = np.linalg.solve(weighted @ design + np.diag([10, 10, 1e-9]), weighted @ flow)  # [P, 3, 2]
        residuals = flow - design @ affine
    linear = (np.eye(2) + affine[:, :2].transpose(0, 2, 1)) @ patches.warps[:, :, :2]
    return np.concatenate([linear, (patches.points + affine[:, 2])[..., None]], 2)


def _match_features(before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """SIFT matches [M, 2] in each image that share an epipolar geometry. They bridge what optical flow cannot."""
    sift = cv2.SIFT.create(2000, contrastThreshold=0.02)
    (keys_a, codes_a), (keys_b, codes_b) = (sift.detectAndCompute(grey, np.ones_like(grey)) for grey in (before, after))
    pairs = cv2.BFMatcher().knnMatch(codes_a, codes_b, 2) if min(len(keys_a), len(keys_b)) >= 2 else []
    distinct = [best for best, second in pairs if best.distance < 0.8 * second.distance]
    a = np.array([keys_a[match.queryIdx].pt for match in distinct]).reshape(-1, 2) + 0.5
    b = np.array([keys_b[match.trainIdx].pt for match in distinct]).reshape(-1, 2) + 0.5
    inliers = cv2.findFundamentalMat(a, b, cv2.FM_RANSAC, 1.5, 0.999)[1] if len(a) >= FEWEST_MATCHES else None
    rows = np.empty(0, int) if inliers is None or inliers.sum() < FEWEST_MATCHES else np.flatnonzero(inliers)
    return a[rows], b[rows]


def _inside(points: np.ndarray, image: np.ndarray) -> np.ndarray:
    margin = RADIUS - 2
    return ((points > margin) & (points < np.array(image.shape[::-1]) - margin)).all(1)
