"""The sparse half of the built-in reconstructor: from frames to cameras."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cameras import Cameras
from ..errors import NoParallaxError, SteerXError
from ..parallax import camera_travels
from ..progress import Progress, portion, silent
from ..tracking import small_greys
from .mapping import solve_cameras
from .tracks import track_corners

TRACKING_SIZE = 640
SMALLEST_SIDE = 32


@dataclass(frozen=True)
class Survey:
    """What the corners tell of a clip. Its unit of length is their median depth."""

    cameras: Cameras  # one for every frame
    corner_depths: list[np.ndarray]  # T x [S], the z-depths of the corners that each frame sees
    rigid_share: float  # of the tracks, those that a still point explains


def survey_clip(frames: Tensor, progress: Progress = silent) -> Survey:
    """A camera for each of frames [T, H, W, 3]. Raises SteerXError, naming the cause, where there is none."""
    count, height, width, _ = frames.shape
    if count < 3:
        raise SteerXError(f"A scene needs at least 3 frames, and this clip has {count}.")
    if min(width, height) < SMALLEST_SIDE:
        raise SteerXError(f"Frames of {width} x {height} are too small: each side needs {SMALLEST_SIDE} pixels.")
    if not camera_travels(frames, portion(progress, 0, 0.1)):
        raise NoParallaxError(
            "The camera stands still, only turns, or jumps too far between frames, so there is no depth to measure."
        )
    tracks = track_corners(small_greys(frames, TRACKING_SIZE), portion(progress, 0.1, 0.5))
    bundle = solve_cameras(tracks, portion(progress, 0.5, 1))

    depths = [bundle.seen_points(frame) @ pose[2, :3] + pose[2, 3] for frame, pose in enumerate(bundle.poses)]
    unit = np.median(np.concatenate(depths))
    world_to_camera = torch.eye(4).repeat(count, 1, 1)
    world_to_camera[:, :3] = torch.from_numpy(bundle.poses / [1, 1, 1, unit])
    intrinsics = torch.from_numpy(bundle.intrinsics).float().repeat(count, 1, 1)
    cameras = Cameras(world_to_camera, intrinsics, tracks.width, tracks.height).resized(width, height)
    return Survey(cameras, [depth / unit for depth in depths], float(bundle.rigid_shares.mean()))
