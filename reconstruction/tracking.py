"""Corners, and where they go from one image to another. Points are float32 (x, y), with pixel centres at +0.5."""

import cv2
import numpy as np
from torch import Tensor

from .frames import as_bytes

SMALLEST_FLOW = 64  # the least side that the dense search is given


def fitted_size(width: int, height: int, longest: int) -> tuple[int, int]:
    """The (width, height) with the same shape and no side over `longest`. Nothing is enlarged."""
    scale = min(1.0, longest / max(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))


def small_frames(frames: Tensor, longest: int) -> np.ndarray:
    """Frames [T, H, W, 3] as RGB uint8 [T, h, w, 3] of `fitted_size`."""
    size = fitted_size(frames.shape[2], frames.shape[1], longest)
    return np.stack([cv2.resize(as_bytes(frame).numpy(), size, interpolation=cv2.INTER_AREA) for frame in frames])


def small_greys(frames: Tensor, longest: int) -> np.ndarray:
    """Frames [T, H, W, 3] as grey uint8 [T, h, w] of `fitted_size`."""
    size = fitted_size(frames.shape[2], frames.shape[1], longest)
    greys = (cv2.cvtColor(as_bytes(frame).numpy(), cv2.COLOR_RGB2GRAY) for frame in frames)
    return np.stack([cv2.resize(grey, size, interpolation=cv2.INTER_AREA) for grey in greys])


def find_corners(
    grey: np.ndarray,
    *,
    count: int = 400,
    spacing: float = 5.0,
    quality: float = 0.01,
    block: int = 3,
    avoid: np.ndarray | None = None,
) -> np.ndarray:
    """At most `count` corners [P, 2], strongest first, `spacing` pixels from each other and from `avoid` [Q, 2].

    A corner is at least `quality` times as strong as the strongest, measured over `block` pixels.
    """
    free = np.full_like(grey, 255)
    if avoid is not None:
        for x, y in avoid.astype(int).tolist():
            cv2.circle(free, (x, y), round(spacing), (0,), cv2.FILLED)
    corners = cv2.goodFeaturesToTrack(grey, count, quality, spacing, mask=free, blockSize=block) if count > 0 else None
    return np.empty((0, 2), np.float32) if corners is None else corners.reshape(-1, 2) + np.float32(0.5)


def follow(
    source: np.ndarray,
    target: np.ndarray,
    points: np.ndarray,
    *,
    guess: np.ndarray | None = None,
    window: int = 15,
    levels: int = 3,
    tolerance: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Where `points` [P, 2] of one grey image lie in another [P, 2], and which of them were found [P].

    Pyramidal Lucas-Kanade over `levels` halvings, starting from `guess` [P, 2]. A point is found if it stays
    in the image and, followed back again, ends within `tolerance` pixels of where it began.
    """
    if not len(points):
        return points.copy(), np.zeros(0, bool)

    def flow(a: np.ndarray, b: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            a, b, start, end, winSize=(window, window), maxLevel=levels, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
        )
        return end.reshape(-1, 2), status.ravel() == 1

    start = (points - 0.5).astype(np.float32)  # OpenCV's pixel centres are whole numbers
    shift = np.zeros_like(start) if guess is None else (guess - points).astype(np.float32)
    end, forward = flow(source, target, start, start + shift)
    back, backward = flow(target, source, end, end - shift)
    moved = end + np.float32(0.5)
    inside = ((moved > 0) & (moved < target.shape[::-1])).all(1)
    return moved, forward & backward & inside & (np.linalg.norm(back - start, axis=1) < tolerance)


def dense_flow(source: np.ndarray, target: np.ndarray, *, quick: bool = False) -> np.ndarray:
    """The shift [h, w, 2] of every pixel from one grey image to another, by OpenCV's dense inverse search."""
    height, width = source.shape
    padding = (0, max(0, SMALLEST_FLOW - height)), (0, max(0, SMALLEST_FLOW - width))
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST if quick else cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(int(quick))
    first, second = (np.pad(grey, padding, "edge") for grey in (source, target))
    return search.calc(first, second, None)[:height, :width]  # type: ignore[call-overload]
