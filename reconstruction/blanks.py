"""Frames that show nothing of their scene: a blank wall, the dark end of a fade, or a flash."""

import cv2
import numpy as np
from scipy.ndimage import median_filter
from torch import Tensor

from .tracking import small_greys

SIDE = 128  # the longest side at which frames are looked at
FAINTEST = 1.5  # grey levels, which next to no detail of a blank frame exceeds
FLASH, NEARBY = 1.4, 4  # a flash is this many times lighter or darker than is usual within this many frames


def blank_frames(frames: Tensor) -> np.ndarray:
    """Which of the frames [T, H, W, 3] are blank or a flash [T]."""
    stride = max(1, max(frames.shape[1:3]) // (2 * SIDE))
    greys = small_greys(frames[:, ::stride, ::stride], SIDE)
    light = np.log(greys.mean((1, 2)) + 16)  # a few levels are no flash, however dark the clip
    flashes = np.abs(light - median_filter(light, 2 * NEARBY + 1, mode="nearest")) > np.log(FLASH)
    return flashes | (np.array([_detail(grey) for grey in greys]) < FAINTEST)


def _detail(grey: np.ndarray) -> float:
    fine, coarse = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), sigma) for sigma in (1, 2))
    return float(np.quantile(np.abs(fine - coarse), 0.999))
