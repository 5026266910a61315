"""Frames that only repeat the one before, as a change of frame rate or a pause leaves them."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from .frames import as_bytes

SIDE = 96  # frames are compared at about SIDE x SIDE pixels, where most of compression's noise has averaged out
ROUNDING = 1  # in grey levels: a frame none of whose pixels changes by more is the same picture
# Compression touches a repeat up. It still changes far less than the frames round it, and nowhere by much.
SHARE, NEARBY = 0.2, 6
MOST_TOUCHED, MOST_ON_AVERAGE = 24, 1.2  # grey levels


def distinct(frames: Tensor) -> list[int]:
    """The indices of the frames [T, H, W, 3] that are no repeat of the one before. The first is always 0."""
    return distinct_greys(map(_thumbnail, frames))


def distinct_greys(greys: Iterable[np.ndarray]) -> list[int]:
    """The same, for small and smooth uint8 images [h, w]."""
    images = iter(greys)
    before = held = next(images)
    changes, peaks, same = [], [], []
    for grey in images:
        changes.append(cv2.norm(before, grey, cv2.NORM_L1) / grey.size)
        peaks.append(cv2.norm(before, grey, cv2.NORM_INF))
        same.append(cv2.norm(held, grey, cv2.NORM_INF) <= ROUNDING)  # not with the one before: a creep adds up
        before, held = grey, held if same[-1] else grey
    if not changes:
        return [0]
    # The lesser of the two sides, since a camera that comes to rest, or a cut, has large changes on one side only.
    largest = sliding_window_view(np.pad(changes, NEARBY, "reflect"), NEARBY).max(1)
    usual = np.minimum(largest[: len(changes)], largest[NEARBY + 1 :])
    touched_up = (np.array(changes) < np.minimum(SHARE * usual, MOST_ON_AVERAGE)) & (np.array(peaks) <= MOST_TOUCHED)
    return [0, *(np.flatnonzero(~(touched_up | same)) + 1).tolist()]


def _thumbnail(frame: Tensor) -> np.ndarray:
    stride = max(1, round((frame.shape[0] * frame.shape[1]) ** 0.5 / (2 * SIDE)))
    grey = cv2.cvtColor(as_bytes(frame[::stride, ::stride]).numpy(), cv2.COLOR_RGB2GRAY)
    return cv2.pyrDown(grey)
