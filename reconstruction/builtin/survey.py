"""The sparse half of the built-in reconstructor: from frames to cameras."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cameras import Cameras
from ..errors import NoParallaxError, SteerXError, TooDynamicError
from ..frames import check_clip
from ..parallax import camera_travels
from ..progress import Progress, portion, silent
from ..refusals import TOO_DYNAMIC
from ..tracking import small_greys
from .bundle import Bundle
from .mapping import FEWEST_FRAMES, check_unbroken, solve_cameras, too_few_still
from .tracks import Tracks, track_corners
from .tripod import solve_tripod

TRACKING_SIZE = 640
SMALLEST_SIDE = 32


@dataclass(frozen=True)
class Survey:
    """What the corners tell of a clip. Its unit of length is their median depth."""

    cameras: Cameras  # one for every frame
    landmarks: list[np.ndarray]  # T x [S, 3], the corners that each frame sees; from one spot, only their directions
    corner_depths: list[np.ndarray]  # T x [S], their z-depths, from before the cameras were rounded; none from one spot
    rigid_share: float  # of the tracks, those that a still point explains

    @property
    def travels(self) -> bool:
        return bool(self.corner_depths)


def survey_clip(frames: Tensor, progress: Progress = silent) -> Survey:
    """A camera for each of frames [T, H, W, 3], if it plainly travels. Raises SteerXError, naming the cause, if not."""
    check_frames(frames)
    if not camera_travels(frames, portion(progress, 0, 0.1)):
        raise NoParallaxError(
            "The camera stands still, only turns, or jumps too far between frames, so there is no depth to measure."
        )
    tracks = track_clip(frames, portion(progress, 0.1, 0.5))
    return _of_bundle(solve_cameras(tracks, portion(progress, 0.5, 1)), frames)


def track_clip(frames: Tensor, progress: Progress = silent) -> Tracks:
    return track_corners(small_greys(frames, TRACKING_SIZE), progress)


def survey_tracks(
    tracks: Tracks, frames: Tensor, may_travel: bool, progress: Progress = silent, earlier: Survey | None = None
) -> Survey:
    """A camera for each of the frames, which may all have been taken from one spot."""
    check_unbroken(tracks)
    if may_travel:
        with suppress(NoParallaxError):
            known = earlier.cameras if earlier and earlier.travels else None
            return _of_bundle(solve_cameras(tracks, portion(progress, 0, 0.9), known), frames)
    tripod = solve_tripod(tracks, portion(progress, 0.9 * may_travel, 1))
    if too_few_still(tripod.rigid_shares):
        raise TooDynamicError(TOO_DYNAMIC)
    poses = np.pad(tripod.rotations, ((0, 0), (0, 0), (0, 1)))
    middle = np.array([tracks.width, tracks.height]) / 2
    directions = [
        np.c_[(pixels - middle) / focal, np.ones(len(pixels))] @ rotation
        for pixels, focal, rotation in zip(tracks.pixels, tripod.focals, tripod.rotations, strict=True)
    ]
    return Survey(_cameras(poses, tripod.focals, tracks, frames), directions, [], float(tripod.rigid_shares.mean()))


def check_frames(frames: Tensor) -> None:
    check_clip(frames, least=FEWEST_FRAMES)
    height, width = frames.shape[1:3]
    if min(width, height) < SMALLEST_SIDE:
        raise SteerXError(f"Frames of {width} x {height} are too small: each side needs {SMALLEST_SIDE} pixels.")


def _of_bundle(bundle: Bundle, frames: Tensor) -> Survey:
    seen = [bundle.seen_points(frame) for frame in range(len(frames))]
    depths = [points @ pose[2, :3] + pose[2, 3] for points, pose in zip(seen, bundle.poses, strict=True)]
    unit = np.median(np.concatenate(depths))
    cameras = _cameras(bundle.poses / [1, 1, 1, unit], np.full(len(frames), bundle.focal), bundle.tracks, frames)
    landmarks, depths = ([values / unit for values in by_frame] for by_frame in (seen, depths))
    return Survey(cameras, landmarks, depths, float(bundle.rigid_shares.mean()))


def _cameras(poses: np.ndarray, focals: np.ndarray, tracks: Tracks, frames: Tensor) -> Cameras:
    """Poses [T, 3, 4] and focal lengths [T], in the pixels of the tracks, as cameras of the frames' size."""
    world_to_camera = torch.eye(4).repeat(len(poses), 1, 1)
    world_to_camera[:, :3] = torch.from_numpy(poses)
    lenses = [[[focal, 0, tracks.width / 2], [0, focal, tracks.height / 2], [0, 0, 1]] for focal in focals.tolist()]
    cameras = Cameras(world_to_camera, torch.tensor(lenses), tracks.width, tracks.height)
    return cameras.resized(frames.shape[2], frames.shape[1])
