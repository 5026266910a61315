"""The empty room: the planes that bound a scene, and the colours that belong to them.

Where floor and walls differ in colour from what stands before them, colour settles what stereo cannot.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from ..planes import Plane
from .stereo import FARTHEST, View

SHADES, HUES = 4, 32  # the colour table is SHADES x HUES x HUES, in Lab
DISTINCT = (0.45, 0.7)  # between these distances of the two colour histograms, trust in the backdrop rises from 0 to 1
SETBACK = 1.05  # guesses lie this far behind the backdrop, so that whatever another view saw of it is drawn first
RIGID = (0.6, 0.8)  # between these shares of rigid tracks, the need for it falls from 1 to 0


@dataclass(frozen=True)
class Hidden:
    """The floor and walls that one view cannot see. Without them, things cast black shadows off the camera's path."""

    colours: np.ndarray  # [h, w, 3], uint8
    depth: np.ndarray  # [h, w]
    mask: np.ndarray  # [h, w]


@dataclass(frozen=True)
class Backdrop:
    planes: list[Plane]
    odds: np.ndarray  # for each colour, from -1 (things in the room) to 1 (its floor and walls)
    trust: float  # from 0 to 1, how far it may overrule stereo

    def nearness(self, view: View) -> np.ndarray:
        """The nearness [h, w] of the first plane along each ray, or 0."""
        return _first_hit(self.planes, view)

    def belongs(self, image: np.ndarray) -> np.ndarray:
        """The odds [h, w] of each pixel's colour."""
        return self.odds[_colour_bins(image)]

    def hidden(self, view: View, nearness: np.ndarray) -> Hidden:
        """A guess at the backdrop behind the things that a view sees at `nearness` [h, w]."""
        behind = self.nearness(view)
        covered = cv2.dilate((nearness > 1.03 * behind).view(np.uint8), np.ones((7, 7), np.uint8)) > 0
        depth = SETBACK / behind.clip(min=FARTHEST)
        clear = cv2.erode((np.abs(nearness - behind) < 0.03 * behind).view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        clear &= (self.belongs(view.image) > 0) & view.still
        if self.trust < 0.5 or not clear.any():
            return Hidden(view.image, depth, np.zeros_like(covered))
        nearest = distance_transform_edt(~clear, (4, 1), return_distances=False, return_indices=True)  # along rows
        colours = cv2.GaussianBlur(view.image[tuple(nearest)], (0, 0), 0.01 * max(behind.shape))
        return Hidden(colours, depth, covered & (behind > 2 * FARTHEST))


def learn_backdrop(planes: list[Plane], measured: list[tuple[View, np.ndarray]], rigid_share: float) -> Backdrop:
    """The backdrop of a scene with these planes, from views with their nearness [h, w]."""
    bounds = [plane for plane in planes if plane.bounding]
    counts = np.zeros((2, SHADES * HUES * HUES))
    for view, nearness in measured:
        bins, behind = _colour_bins(view.image), _first_hit(bounds, view)
        miss = np.where(behind > FARTHEST, np.abs(behind / nearness - 1.05), np.nan)
        counts += [np.bincount(bins[pixels], minlength=counts.shape[1]) for pixels in (miss < 0.15, miss > 0.35)]
    on, off = gaussian_filter(counts.reshape(2, SHADES, HUES, HUES), (0, 0.5, 0.5, 0.5)).reshape(2, -1)
    distance = np.abs(on / (on.sum() + 1) - off / (off.sum() + 1)).sum() / 2
    trust = max(np.interp(distance, DISTINCT, (0, 1)), np.interp(rigid_share, RIGID, (1, 0)))
    return Backdrop(bounds, ((on - off) / (on + off + 10)).astype(np.float32), float(trust))


def _first_hit(planes: list[Plane], view: View) -> np.ndarray:
    rays = view.rays
    return np.max([np.zeros(rays.shape[:2]), *(p.nearness(view.centre, rays) for p in planes)], 0).astype(np.float32)


def _colour_bins(image: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(int)
    hues = ((lab[..., 1:] - 128) // 5 + HUES // 2).clip(0, HUES - 1)
    return (lab[..., 0] * SHADES // 256 * HUES + hues[..., 0]) * HUES + hues[..., 1]
