"""A plausible depth for what moves, which stereo cannot measure.

A subject is in front of all that it hides, it keeps its size, and at some moment it stands on something.
"""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage

from ..cameras import Cameras

GUESSED = 0.05  # the confidence of such a depth
BEFORE_DOME = 0.8  # the share of a guessed backdrop's depth at which subjects stand
GIVE = 0.1  # the share of its depth by which a part comes forward to clear the backdrop, which has its errors too
STEADY = 0.05  # the share of the clip over which a subject's depth is smoothed


def find_subjects(moving: np.ndarray) -> np.ndarray:
    """Labels [T, h, w], from 1, for masks [T, h, w]. Parts that come close, in place or in time, are one subject."""
    reach = 1 + max(moving.shape[1:]) // 40
    return ndimage.label(ndimage.maximum_filter(moving, (3, reach, reach)))[0] * moving


def subject_depth(subjects: np.ndarray, backdrop: np.ndarray, cameras: Cameras, measured: bool) -> np.ndarray:
    """The depth [T, h, w] of the still `backdrop`, with the labelled subjects before it as rounded bodies."""
    depth = backdrop.copy()
    focals = cameras.resized(depth.shape[2], depth.shape[1]).intrinsics[:, 0, 0].numpy()
    for label, box in enumerate(ndimage.find_objects(subjects), 1):
        masks = subjects[box] == label
        frames = np.flatnonzero(masks.any((1, 2)))
        masks, frames = masks[frames], frames + box[0].start
        behind = backdrop[frames, box[1], box[2]]
        insides = [_inside(mask) for mask in masks]
        radii = np.array([inside.max() for inside in insides]) / focals[frames]  # of its thickest part, at a depth of 1
        limits = np.array([_limit(far, mask) for far, mask in zip(behind, masks, strict=True)])
        sizes = np.array([np.sqrt(mask.sum()) for mask in masks]) / focals[frames]
        distances = _distances(limits if measured else BEFORE_DOME * limits, sizes, STEADY * len(depth))
        for frame, mask, inside, far, distance, radius in zip(
            frames, masks, insides, behind, distances, _smoothed(radii, STEADY * len(depth)), strict=True
        ):
            height = (inside / focals[frame]).clip(max=radius)
            bulge = np.sqrt(height * (2 * radius - height)).clip(max=0.5)
            body = distance * (1 - bulge)
            depth[frame, box[1], box[2]][mask] = (0.99 * far).clip((1 - GIVE) * body, body)[mask]
    return depth


def _limit(backdrop: np.ndarray, mask: np.ndarray) -> float:
    """The depth beyond which a subject would be behind much of what it hides, or have its feet under the ground.

    Stereo widens what is near, so a little of whatever stands before the subject seems to lie behind it too.
    """
    rows, hidden = np.nonzero(mask)[0], backdrop[mask]
    return min(np.quantile(hidden, 0.5), np.quantile(hidden[rows >= np.quantile(rows, 0.96)], 0.8))


def _inside(mask: np.ndarray) -> np.ndarray:
    """How many pixels [h, w] each lies inside the outline."""
    return (cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1] - 0.5).clip(min=0)


def _distances(limits: np.ndarray, sizes: np.ndarray, span: float) -> np.ndarray:
    """The depth [N] of a subject of apparent `sizes` [N] that is never beyond its `limits` [N].

    It looks smaller while something hides a part of it, so only its larger sizes are believed.
    """
    full = ndimage.grey_closing(sizes, 1 + 2 * round(3 * span), mode="nearest")
    whole = (sizes >= 0.9 * full) & (sizes >= 0.85 * np.median(sizes)) | (sizes == sizes.max())
    steady = _smoothed(np.interp(np.arange(len(sizes)), np.flatnonzero(whole), sizes[whole]), span)
    widths = limits * steady  # the most that it can measure, by each frame
    believed = widths > 0.75 * np.quantile(widths[whole], 0.03)  # a frame far under the rest shows what hides it
    by_size = np.quantile(widths[believed], 0.03) / steady
    return _smoothed(np.minimum(by_size, np.where(whole, limits, np.inf)), span)


def _smoothed(values: np.ndarray, span: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(values, max(span, 0.5), mode="nearest")
