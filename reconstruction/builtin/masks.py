"""Masks of what moves: the signs of motion, completed by colour and cut along the picture's edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np
import torch
from scipy import ndimage

from ..frames import evenly
from ..masked import MARGIN
from ..progress import Progress, each, portion
from ..repeats import distinct
from .signs import SQUARE, STEPS, Signs, count_clashes, largest_channel, read_signs
from .stereo import View
from .thinning import masks_between

SAMPLES = 6  # frames that are searched before all are
LEAST_PROOF = 4e-4  # the share of a frame that must plainly move
STIFFNESS = 5.0  # the cost of a pixel of outline where the picture has no edge
PROVEN = 0.1  # pixels of proof for each pixel of a subject's outline
SHADES, HUES = 12, 40  # the colour table is SHADES x HUES x HUES, in Lab
ROUNDS = 3
SUNKEN = 0.2  # of the nearness above and below it, under which a region may be a followed subject


def find_masks(views: Sequence[View], nearness: np.ndarray, progress: Progress) -> np.ndarray:
    """What moves [T, h, w] in views whose still scene has nearness [T, h, w]."""
    pictures, nothing = np.stack([view.image for view in views]), np.zeros(nearness.shape, bool)
    fresh = distinct(torch.from_numpy(pictures))
    if len(fresh) < 3:
        return nothing
    # Every second frame will do where a step is two frames. A longer clip may be thinned already, and needs them all.
    rows = evenly(len(fresh), len(fresh) // 2 + 1 if round(len(fresh) / STEPS) == 2 else len(fresh))
    searched = [fresh[row] for row in rows]
    shown, images, nearness = [views[frame] for frame in searched], pictures[searched], nearness[searched]
    around = _around_followed(images, nearness)
    signs = cache(partial(read_signs, shown, np.where(nearness < around / 2, around, nearness), around / 2))
    samples = each(evenly(len(shown), SAMPLES + 2)[1:-1], portion(progress, 0, 0.1))
    if not any(_blobs(signs(frame)).mean() > LEAST_PROOF for frame in samples):
        return nothing
    every = [signs(frame) for frame in each(range(len(shown)), portion(progress, 0.1, 0.8))]
    masks = _segmented(images, every, portion(progress, 0.8, 0.9))
    masks = masks_between(list(pictures[fresh]), rows, masks, portion(progress, 0.9, 1))
    return masks[np.searchsorted(fresh, range(len(views)), "right") - 1]


def widened(masks: np.ndarray) -> np.ndarray:
    """Masks [T, h, w] with the rim into which a subject's colour bleeds."""
    side = 1 + 2 * max(1, round(MARGIN * max(masks.shape[1:])))
    return np.stack([cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)) > 0 for mask in masks])


def _blobs(signs: Signs) -> np.ndarray:
    """The proof [h, w] that is more than a speck, and that other frames' colours bear out."""
    return cv2.morphologyEx((signs.proof & (signs.clash > 0.3)).view(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2)))


def _around_followed(images: np.ndarray, nearness: np.ndarray) -> np.ndarray:
    """Where the camera follows a subject, the nearness [h, w] of what surrounds it; elsewhere 0.

    Such a subject keeps its place in the picture, as only the infinitely far should. Unlike a horizon, it has
    near things both above and below it all through the clip, and it does not span the picture.
    """
    usual = cv2.medianBlur(np.median(nearness[evenly(len(nearness), 9)], 0), 5)
    around = np.minimum(np.maximum.accumulate(usual), np.maximum.accumulate(usual[::-1])[::-1])
    sunken = usual < SUNKEN * np.minimum(around, 1)
    lasting = cv2.cvtColor(images[evenly(len(images), 16)].mean(0).astype(np.uint8), cv2.COLOR_RGB2GRAY)
    columns = np.nonzero(sunken & (np.abs(cv2.Sobel(lasting, cv2.CV_32F, 1, 0, scale=1 / 8)) > 3))[1]
    if len(columns) < 0.003 * usual.size or np.ptp(np.quantile(columns, [0.02, 0.98])) > 0.7 * usual.shape[1]:
        return np.zeros_like(usual)
    return around * cv2.dilate(sunken.view(np.uint8), np.ones((15, 15), np.uint8))


def _segmented(images: np.ndarray, signs: list[Signs], progress: Progress) -> np.ndarray:
    """Masks [T, h, w] from the signs, and then from the signs and the colours of the last masks, as in GrabCut."""
    clash, stray, proof = (np.stack([getattr(s, name) for s in signs]) for name in ("clash", "stray", "proof"))
    usual = np.quantile(clash[:, ::4, ::4], 0.4, axis=(1, 2), keepdims=True).astype(np.float32)
    evidence = 2.5 * (clash - usual - 0.3) + 0.4 * (stray.clip(max=2) - 0.6) + 2 * proof.astype(np.float32)
    bonds, bins = _bonds(images), _colour_bins(images)
    masks = _proven(_cut(evidence, bonds), proof)
    masks &= (clash > 0.6) | (stray > 2)  # the surest pixels say first what colours a subject has
    most = 0.4 + 3 * clash + 0.4 * stray  # colour alone must not win a surface that all frames show still
    for _ in each(range(ROUNDS), progress):
        if masks.any():
            masks = _proven(_cut(evidence + np.minimum(_colour_odds(bins, masks), most), bonds), proof)
    return masks


def _bonds(images: np.ndarray) -> list[np.ndarray]:
    """The cost of an outline between rows [h - 1, T, w] and between columns [w - 1, T, h]."""
    bonds = []
    for axis in (1, 2):
        lines = np.ascontiguousarray(np.moveaxis(images, axis, 0))
        contrast = largest_channel(np.maximum(lines[1:], lines[:-1]) - np.minimum(lines[1:], lines[:-1]))
        bonds.append((STIFFNESS * (0.12 + 0.88 * np.exp(-np.arange(256) / 8))).astype(np.float32)[contrast])
    return bonds


def _cut(evidence: np.ndarray, bonds: list[np.ndarray]) -> np.ndarray:
    """The masks [T, h, w] that hold the most evidence for the cheapest outline, by belief propagation."""
    across = np.zeros_like(evidence)  # what the other axis says of each pixel
    for axis in (1, 2, 1, 2):
        lines, bond = np.ascontiguousarray(np.moveaxis(evidence + across, axis, 0)), bonds[axis - 1]
        messages = np.zeros((2, *lines.shape), np.float32)
        for direction, passed in zip((1, -1), messages, strict=True):
            own, limits, passed = lines[::direction], bond[::direction], passed[::direction]
            for line, limit in enumerate(limits):
                np.maximum(np.minimum(own[line] + passed[line], limit), -limit, out=passed[line + 1])
        along, across = across, np.moveaxis(messages.sum(0), 0, axis)
    return evidence + along + across > 0


def _proven(masks: np.ndarray, proof: np.ndarray) -> np.ndarray:
    """The subjects that last for some frames, and have proof enough for the length of their outline."""
    labels, count = ndimage.label(masks)
    outline = masks & ~np.stack([cv2.erode(mask.view(np.uint8), SQUARE) > 0 for mask in masks])
    proofs, outlines = (np.bincount(labels[pixels], minlength=count + 1)[1:] for pixels in (proof, outline))
    lasting = np.array([box[0].stop - box[0].start for box in ndimage.find_objects(labels)])
    return np.r_[False, (proofs > PROVEN * outlines) & (lasting >= 3) & (proofs > 3 * LEAST_PROOF * masks[0].size)][
        labels
    ]


def _colour_bins(images: np.ndarray) -> np.ndarray:
    lab = cv2.cvtColor(images.reshape(-1, *images.shape[2:]), cv2.COLOR_RGB2Lab).astype(np.int32)
    hues = ((lab[..., 1:] - 128) // 4 + HUES // 2).clip(0, HUES - 1)
    return ((lab[..., 0] * SHADES // 256 * HUES + hues[..., 0]) * HUES + hues[..., 1]).reshape(images.shape[:3])


def _colour_odds(bins: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """How much each pixel's colour [T, h, w] speaks for the masks."""
    counts = np.stack([np.bincount(bins[pixels], minlength=SHADES * HUES**2) for pixels in (masks, ~masks)])
    on, off = ndimage.gaussian_filter(counts.reshape(2, SHADES, HUES, HUES) * 1.0, (0, 0.6, 0.5, 0.5)).reshape(2, -1)
    share = masks.mean() ** 0.5
    return (0.5 * np.log((on / share + 5) / (off + 5))).clip(-1.5, 1.2).astype(np.float32)[bins]


def trim_masks(views: Sequence[View], nearness: np.ndarray, masks: np.ndarray, progress: Progress) -> np.ndarray:
    """Masks [T, h, w] with truer outlines, from the nearness [T, h, w] of a still scene that was measured without them.

    What lies beside a subject's path is hidden in many frames, and so clashed. Now only the other frames count.
    """
    wide = widened(masks)
    views = [replace(view, moving=mask) for view, mask in zip(views, wide, strict=True)]
    evidence = np.empty(masks.shape, np.float32)
    for frame in each(range(len(views)), progress):
        total, count = count_clashes(views, nearness, frame)
        evidence[frame] = 3 * (total - 0.25 * count) / (count + 1)
    images = np.stack([view.image for view in views])
    evidence += np.where(masks, 0.6, -0.5).astype(np.float32) + 0.5 * _colour_odds(_colour_bins(images), masks)
    return _proven(_cut(np.where(widened(wide), evidence, np.float32(-2)), _bonds(images)), masks)
