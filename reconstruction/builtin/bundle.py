"""Cameras and sparse points, and the steps that improve them. pycolmap does the estimating."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pycolmap

from .tracks import Tracks

TOLERANCE = 2.0  # pixels between a track and its point's projection
SOFTNESS = 0.15  # pixels of error past which a sighting loses weight
LEAST_ANGLE = np.radians(0.4)  # between the rays of a point
LEAST_POINTS = 10  # that place a camera
LEAST_INLIERS = 0.3  # the share of the points in view that must agree on it


@dataclass(frozen=True)
class Bundle:
    """What is known so far, with NaN for frames and tracks that have no place yet."""

    tracks: Tracks
    focal: float
    poses: np.ndarray  # [T, 3, 4], world to camera
    points: np.ndarray  # [P, 3], one for each track

    @staticmethod
    def empty(tracks: Tracks, focal: float) -> Bundle:
        return Bundle(tracks, focal, np.full((len(tracks), 3, 4), np.nan), np.full((tracks.count, 3), np.nan))

    @property
    def placed(self) -> np.ndarray:
        """The frames that have a camera."""
        return np.flatnonzero(np.isfinite(self.poses[:, 0, 0]))

    @property
    def centres(self) -> np.ndarray:  # [T, 3]
        return -np.einsum("tji,tj->ti", self.poses[:, :, :3], self.poses[:, :, 3])

    @property
    def intrinsics(self) -> np.ndarray:  # [3, 3]
        return np.array([[self.focal, 0, self.tracks.width / 2], [0, self.focal, self.tracks.height / 2], [0, 0, 1]])

    @property
    def camera(self) -> pycolmap.Camera:
        return pinhole(self.focal, self.tracks.width, self.tracks.height)

    def sightings(self, frames: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The frame [O], track [O] and pixel [O, 2] of everything that `frames` see."""
        ids = [self.tracks.ids[frame] for frame in frames]
        pixels = np.concatenate([self.tracks.pixels[frame] for frame in frames])
        return np.repeat(frames, [len(row) for row in ids]), np.concatenate(ids), pixels

    def errors(self, frames: np.ndarray, ids: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """The reprojection errors [O] of sightings: infinite for a point that is unplaced or behind the camera."""
        local = np.einsum("oij,oj->oi", self.poses[frames, :, :3], self.points[ids]) + self.poses[frames, :, 3]
        ahead = local[:, 2] > 1e-9
        projected = local @ self.intrinsics[:2].T / np.where(ahead, local[:, 2], 1)[:, None]
        return np.where(ahead, np.linalg.norm(projected - pixels, axis=1), np.inf)

    @property
    def misfit(self) -> float:
        """The mean of the loss that `adjust` lowers, over all sightings. One that no point explains costs the most."""
        return float(np.log1p((self.errors(*self.sightings(self.placed)).clip(max=TOLERANCE) / SOFTNESS) ** 2).mean())

    @property
    def rigid_shares(self) -> np.ndarray:  # [T]
        """In each frame, the share of the tracks that a still point explains. Fleeting tracks do not count."""
        frames, ids, pixels = self.sightings(self.placed)
        lasting = np.bincount(ids)[ids] >= 3
        return _mean((self.errors(frames, ids, pixels) < TOLERANCE)[lasting], frames[lasting], len(self.tracks))

    def seen_points(self, frame: int) -> np.ndarray:  # [S, 3]
        """The points that a frame sees where they should be."""
        frames, ids, pixels = self.sightings([frame])
        return self.points[ids[self.errors(frames, ids, pixels) < TOLERANCE]]


def pinhole(focal: float, width: int, height: int) -> pycolmap.Camera:
    params = [focal, width / 2, height / 2]
    return pycolmap.Camera(camera_id=1, model="SIMPLE_PINHOLE", width=width, height=height, params=params)


def ransac_options(tolerance: float) -> pycolmap.RANSACOptions:
    return pycolmap.RANSACOptions(max_error=tolerance, min_num_trials=50, max_num_trials=1000, random_seed=0)


def locate(bundle: Bundle, frame: int) -> np.ndarray | None:
    """The pose [3, 4] of a frame from the points that it sees, if they are enough."""
    points = bundle.points[bundle.tracks.ids[frame]]
    known = np.isfinite(points[:, 0])
    return pose_of(bundle.tracks.pixels[frame][known], points[known], bundle.camera)


def pose_of(pixels: np.ndarray, points: np.ndarray, camera: pycolmap.Camera) -> np.ndarray | None:
    """The pose [3, 4] from which a camera sees points [P, 3] at pixels [P, 2], if enough of them agree."""
    if len(points) < LEAST_POINTS:
        return None
    estimate = pycolmap.estimate_and_refine_absolute_pose(
        pixels,
        points,
        camera,
        pycolmap.AbsolutePoseEstimationOptions(ransac=ransac_options(1.5 * TOLERANCE)),
        pycolmap.AbsolutePoseRefinementOptions(loss_function_scale=SOFTNESS, gradient_tolerance=1e-3),
    )
    if not estimate or estimate["num_inliers"] < max(LEAST_POINTS, LEAST_INLIERS * len(points)):
        return None
    return estimate["cam_from_world"].matrix()


def triangulate(bundle: Bundle, frames: np.ndarray) -> Bundle:
    """The bundle with a point for each track of `frames` that fits one, where it had none or one that fits badly."""
    views, ids, pixels = bundle.sightings(frames)
    wanted = _mean(bundle.errors(views, ids, pixels) < TOLERANCE, ids, bundle.tracks.count)[ids] < 0.75
    views, ids, pixels = views[wanted], ids[wanted], pixels[wanted]
    tracks, rows = np.unique(ids, return_inverse=True)

    def total(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(tracks), *values.shape[1:]))
        np.add.at(sums, rows, values)
        return sums

    rotations = bundle.poses[views, :, :3]
    centres = -np.einsum("oji,oj->oi", rotations, bundle.poses[views, :, 3])
    rays = np.einsum("oji,oj->oi", rotations, np.c_[pixels, np.ones(len(ids))] @ np.linalg.inv(bundle.intrinsics).T)
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    across = np.eye(3) - rays[:, :, None] * rays[:, None]  # [O, 3, 3]: a point's offset from each ray
    nearest = np.linalg.solve(total(across) + 1e-12 * np.eye(3), total(across @ centres[..., None]))[..., 0]
    spread = 2 * np.arccos((np.linalg.norm(total(rays), axis=1) / np.bincount(rows)).clip(max=1))

    points = bundle.points.copy()
    points[tracks] = nearest
    fitting = _mean(replace(bundle, points=points).errors(views, ids, pixels) < TOLERANCE, rows, len(tracks))
    points[tracks[(spread < LEAST_ANGLE) | (fitting < 0.75)]] = np.nan
    return replace(bundle, points=points)


def adjust(bundle: Bundle, free: np.ndarray, held: np.ndarray, *, refine_focal: bool, steps: int) -> Bundle:
    """Bundle adjustment of the `free` frames and their points. The `held` frames constrain those but stay."""
    frames = np.concatenate([free, held])
    views, ids, pixels = bundle.sightings(frames)
    used = (bundle.errors(views, ids, pixels) < 2 * TOLERANCE) & np.isin(ids, ids[np.isin(views, free)])
    used &= np.bincount(ids[used], minlength=bundle.tracks.count)[ids] >= 2
    views, ids, pixels = views[used], ids[used], pixels[used]

    model, config = pycolmap.Reconstruction(), pycolmap.BundleAdjustmentConfig()
    model.add_camera_with_trivial_rig(bundle.camera)
    elements: dict[int, list[pycolmap.TrackElement]] = {}
    seeing = np.unique(views).tolist()
    for frame in seeing:
        image = pycolmap.Image(name=str(frame), keypoints=pixels[views == frame], camera_id=1, image_id=frame)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(bundle.poses[frame]))
        config.add_image(frame)
        if frame in held:
            config.set_constant_rig_from_world_pose(frame)
        for index, track in enumerate(ids[views == frame].tolist()):
            elements.setdefault(track, []).append(pycolmap.TrackElement(frame, index))
    handles = {track: model.add_point3D(bundle.points[track], pycolmap.Track(seen)) for track, seen in elements.items()}
    if not handles:
        return bundle

    options = pycolmap.BundleAdjustmentOptions(refine_focal_length=refine_focal, print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = SOFTNESS
    options.ceres.solver_options.max_num_iterations = steps
    options.ceres.solver_options.function_tolerance = 1e-4
    options.ceres.solver_options.max_trust_region_radius = 1e7  # damping holds the gauge and the farthest points
    options.ceres.solver_options.num_threads = 1  # threads would sum in a different order on every run
    pycolmap.create_default_bundle_adjuster(options, config, model).solve()

    poses, points = bundle.poses.copy(), bundle.points.copy()
    poses[seeing] = [model.image(frame).cam_from_world().matrix() for frame in seeing]
    points[list(handles)] = [model.point3D(handle).xyz for handle in handles.values()]
    return Bundle(bundle.tracks, model.camera(1).focal_length, poses, points)


def _mean(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The mean of each group's values."""
    return np.bincount(groups, values, count) / np.bincount(groups, minlength=count).clip(min=1)
