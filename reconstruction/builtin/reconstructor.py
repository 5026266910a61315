"""The stages of the built-in reconstructor, in order."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..cameras import Cameras
from ..errors import NoParallaxError, SteerXError
from ..frames import as_bytes
from ..parallax import camera_travels
from ..progress import Progress, portion, silent
from ..scene import Scene
from ..splatting import splat_views
from ..tracking import small_frames, small_greys
from ..upright import gravity, stand_upright
from .depth import measure_depths
from .mapping import solve_cameras
from .stereo import View
from .tracks import track_corners

TRACKING_SIZE = 640
SMALLEST_SIDE = 32


@dataclass(frozen=True)
class BuiltinReconstructor:
    """Lifts a clip of a still scene from a travelling camera, on the CPU and with no weights."""

    depth_size: int = 256  # the longest side of the depth maps; they are never larger than the frames

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        images = as_bytes(frames)
        cameras, sparse = estimate_cameras(images, portion(progress, 0, 0.35))
        small = small_frames(images, self.depth_size)
        intrinsics = cameras.resized(small.shape[2], small.shape[1]).intrinsics[0].double().numpy()
        intrinsics[:2, 2] -= 0.5
        poses = cameras.world_to_camera.double().numpy()
        views = [View(image, intrinsics, pose) for image, pose in zip(small, poses, strict=True)]
        measured = measure_depths(
            views, sparse, gravity(cameras, torch.empty(0, 3)).numpy(), portion(progress, 0.35, 0.85)
        )

        normals = np.array([plane.normal for plane in measured.planes if plane.bounding], np.float32).reshape(-1, 3)
        cameras, depth = stand_upright(cameras, torch.from_numpy(measured.depth), torch.from_numpy(normals))
        confidence = torch.from_numpy(measured.confidence)
        gaussians = splat_views(images, cameras, depth, confidence, measured.keyframes, portion(progress, 0.85, 1))
        return Scene(images, cameras, depth, confidence, gaussians)


def estimate_cameras(frames: Tensor, progress: Progress = silent) -> tuple[Cameras, list[np.ndarray]]:
    """A camera for each of frames [T, H, W, 3], and the z-depths of the corners that it sees. Their median is 1."""
    count, height, width, _ = frames.shape
    if count < 3:
        raise SteerXError(f"A scene needs at least 3 frames, and this clip has {count}.")
    if min(width, height) < SMALLEST_SIDE:
        raise SteerXError(f"Frames of {width} x {height} are too small: each side needs {SMALLEST_SIDE} pixels.")
    if not camera_travels(frames, portion(progress, 0, 0.1)):
        raise NoParallaxError("The camera stands still or only turns, so the clip holds no depth to measure.")
    tracks = track_corners(small_greys(frames, TRACKING_SIZE), portion(progress, 0.1, 0.5))
    bundle = solve_cameras(tracks, portion(progress, 0.5, 1))

    depths = [bundle.seen_points(frame) @ pose[2, :3] + pose[2, 3] for frame, pose in enumerate(bundle.poses)]
    unit = np.median(np.concatenate(depths))
    world_to_camera = torch.eye(4).repeat(count, 1, 1)
    world_to_camera[:, :3] = torch.from_numpy(bundle.poses / [1, 1, 1, unit])
    intrinsics = torch.from_numpy(bundle.intrinsics).float().repeat(count, 1, 1)
    cameras = Cameras(world_to_camera, intrinsics, tracks.width, tracks.height).resized(width, height)
    return cameras, [depth / unit for depth in depths]
