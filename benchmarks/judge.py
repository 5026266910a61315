"""A judge of rigidity that shares no correspondences, features or fitting code with any reward.

It takes dense DIS flow between frames a quarter of the clip apart, and sets what no homography explains (parallax)
against what no fundamental matrix explains (error). Run alone, it shows that it tells traced clips from generated ones.
"""

import argparse
import math
from dataclasses import dataclass

import cv2
import numpy as np
from torch import Tensor

from ..demo.tracer import traced_clip
from ..reconstruction.frames import as_bytes, evenly
from .rigidity import FIRST_SEED, Rooms, auc

PAIRS, STRIDE, MARGIN = 7, 3, 6
ROUND_TRIP = 1.0  # pixels by which the flow there and back may miss its start
KEPT = 0.7  # the share of the matches on which a model is refitted
NOISE = 0.01  # pixels


@dataclass(frozen=True)
class Ruling:
    """Medians over a pair's matches in pixels, and geometric means of those over the pairs."""

    error: float
    parallax: float
    motion: float

    @property
    def value(self) -> float:
        return math.log(self.parallax / self.error)


def rule(frames: Tensor) -> Ruling:
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in as_bytes(frames).numpy()]
    gap = max(1, len(greys) // 4)
    pairs = [_residuals(*_matches(greys[first], greys[first + gap])) for first in evenly(len(greys) - gap, PAIRS)]
    return Ruling(*np.exp(np.log(np.array(pairs) + NOISE).mean(0)).tolist())


def _matches(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points [M, 2] of a grid, on the better textured half of the picture, and where the flow takes them."""
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    there, back = (search.calc(a, b, None) for a, b in ((first, second), (second, first)))  # type: ignore[call-overload]
    start = np.dstack(np.meshgrid(np.arange(first.shape[1]), np.arange(first.shape[0]))).astype(np.float32)
    end = start + there
    miss = np.linalg.norm(there + cv2.remap(back, end, None, cv2.INTER_LINEAR, borderValue=(1e3, 1e3)), axis=2)
    texture = cv2.cornerMinEigenVal(first, 7)
    grid = np.s_[MARGIN:-MARGIN:STRIDE, MARGIN:-MARGIN:STRIDE]
    kept = ((miss < ROUND_TRIP) & (texture >= np.median(texture)))[grid]
    return start[grid][kept], end[grid][kept]


def _residuals(start: np.ndarray, end: np.ndarray) -> tuple[float, float, float]:
    """The fields of a Ruling, for one pair. A pair that fits nothing has a pixel of error and no parallax."""
    motion = float(np.median(np.linalg.norm(end - start, axis=1))) if len(start) else 0.0
    if len(start) < 20:
        return 1.0, 0.0, motion
    a, b = (np.c_[points, np.ones(len(points))] for points in (start, end))
    off_line = off_plane = np.zeros(len(start))
    for _ in range(4):
        rigid, flat = (errors <= np.quantile(errors, KEPT) for errors in (off_line, off_plane))
        fundamental = cv2.findFundamentalMat(start[rigid], end[rigid], cv2.FM_8POINT)[0]
        homography = cv2.findHomography(start[flat], end[flat])[0]
        if fundamental is None or homography is None:
            return 1.0, 0.0, motion
        lines = a @ fundamental.T
        off_line = np.abs((lines * b).sum(1)) / (np.linalg.norm(lines[:, :2], axis=1) + 1e-12)
        off_plane = np.linalg.norm(cv2.perspectiveTransform(start[None], homography)[0] - end, axis=1)
    return float(np.median(off_line)), float(np.median(off_plane)), motion


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=16, help="of each kind")
    seeds, rooms = range(FIRST_SEED, FIRST_SEED + parser.parse_args().clips), Rooms()
    traced = [traced_clip("orbit", seed).frames for seed in seeds]
    generated = [rule(rooms.orbits([seed])[0]).value for seed in seeds]
    print(f"Generated orbits: {np.mean(generated):.2f}, deviating by {np.std(generated, ddof=1):.2f}")
    for title, clips in (("Traced", traced), ("Traced through the VAE", [rooms.through_vae([c])[0] for c in traced])):
        values = [rule(clip).value for clip in clips]
        print(f"{title}: {np.mean(values):.2f}; AUC over generated {auc(values, generated):.3f}")


if __name__ == "__main__":
    main()
