"""A long clip is measured in as many of its frames as its motion needs. The frames between are placed afterwards."""

from __future__ import annotations

import math
from itertools import pairwise

import cv2
import numpy as np
import pycolmap
import torch
from torch import Tensor

from ..cameras import Cameras
from ..progress import Progress, each
from ..tracking import dense_flow, follow, small_greys
from .bundle import LEAST_POINTS, pinhole, pose_of
from .survey import TRACKING_SIZE, Survey
from .tripod import aimed

MEASURED = 128  # frames, unless the picture moves too far between that many
GLANCE = 96  # the longest side at which that motion is gauged
LONGEST_STEP = 0.05  # in longest sides: how far the fastest tenth of the picture may move between measured frames
LANDMARKS = 80  # of each measured frame, that place those beside it


def measured_frames(frames: Tensor, progress: Progress) -> list[int]:
    """The frames to measure, the first and the last included."""
    gap = math.ceil(len(frames) / MEASURED)
    if gap == 1:
        return list(range(len(frames)))
    stride = max(1, max(frames.shape[1:3]) // (2 * GLANCE))
    greys = small_greys(frames[:, ::stride, ::stride], GLANCE)
    chosen, moved = [0], 0.0
    for frame in each(range(1, len(frames)), progress):
        flow = dense_flow(greys[frame - 1], greys[frame], quick=True)
        step = float(np.quantile(cv2.magnitude(*cv2.split(flow)), 0.9)) / max(greys.shape[1:])
        if chosen[-1] < frame - 1 and (moved + step > LONGEST_STEP or frame - chosen[-1] > gap):
            chosen.append(frame - 1)
            moved = 0
        moved += step
    return [*chosen, len(frames) - 1]


def cameras_between(frames: Tensor, chosen: list[int], survey: Survey, progress: Progress) -> Cameras:
    """A camera for each of the frames, from the survey of the `chosen`: its landmarks are followed from either side."""
    poses, focals = np.tile(np.eye(4), (len(frames), 1, 1)), np.empty(len(frames))
    height, width = small_greys(frames[:1], TRACKING_SIZE).shape[1:]
    known = survey.cameras.resized(width, height)
    poses[chosen], focals[chosen] = known.world_to_camera.numpy(), known.intrinsics[:, 0, 0].numpy()
    zooms, middle = bool(np.ptp(focals[chosen])), np.array([width, height]) / 2
    for index, (start, end) in enumerate(each(list(pairwise(chosen)), progress)):
        if end - start == 1:
            continue
        greys = small_greys(frames[start : end + 1], TRACKING_SIZE)
        ends = [_landmarks(survey, known, index + side) for side in (0, 1)]
        for frame in range(start + 1, end):
            share = (frame - start) / (end - start)
            poses[frame] = _blended(poses[start], poses[end], share)
            focals[frame] = focals[start] + share * (focals[end] - focals[start])
            sightings = []
            for grey, (points, pixels) in zip((greys[0], greys[-1]), ends, strict=True):
                local = points @ poses[frame, :3, :3].T + poses[frame, :3, 3]
                guess = focals[frame] * local[:, :2] / local[:, 2:].clip(min=1e-6) + middle
                moved, found = follow(grey, greys[frame - start], pixels, guess=guess, window=11, levels=2)
                sightings.append(np.c_[points, moved][found])
            points, pixels = np.split(np.concatenate(sightings), [3], 1)
            if len(points) < LEAST_POINTS:  # as in a flash
                continue
            if not survey.travels:
                weights, rotation = np.ones(len(points)), poses[frame, :3, :3]
                poses[frame, :3, :3], focals[frame], _ = aimed(
                    points, pixels - middle, weights, rotation, focals[frame], zooms
                )
            elif (pose := pose_of(pixels, points, pinhole(focals[frame], width, height))) is not None:
                poses[frame, :3] = pose
    intrinsics = known.intrinsics[:1].repeat(len(frames), 1, 1)
    intrinsics[:, 0, 0] = intrinsics[:, 1, 1] = torch.from_numpy(focals)
    cameras = Cameras(torch.from_numpy(poses).float(), intrinsics, width, height)
    return cameras.resized(frames.shape[2], frames.shape[1])


def masks_between(images: list[np.ndarray], chosen: list[int], masks: np.ndarray, progress: Progress) -> np.ndarray:
    """Masks [T, h, w] for images [h, w, 3], carried along the flow from the `masks` of the chosen on either side."""
    every = np.zeros((len(images), *masks.shape[1:]), bool)
    every[chosen] = masks
    pixels = np.indices(masks.shape[1:], np.float32)[::-1]  # [2, h, w]
    for start, end in each(list(pairwise(chosen)), progress):
        if end - start == 1 or not every[[start, end]].any():
            continue
        greys = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in images[start : end + 1]]
        for frame in range(start + 1, end):
            votes = np.zeros(masks.shape[1:], np.float32)
            for side, weight in ((start, end - frame), (end, frame - start)):
                x, y = pixels + dense_flow(greys[frame - start], greys[side - start], quick=True).transpose(2, 0, 1)
                mask = every[side].astype(np.float32)
                votes += weight * cv2.remap(mask, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            every[frame] = votes > (end - start) / 2
    return every


def _landmarks(survey: Survey, cameras: Cameras, index: int) -> tuple[np.ndarray, np.ndarray]:
    """Points [P, 3] that a measured frame sees, and their pixels [P, 2]. The oldest tracks come first, and are best."""
    points = survey.landmarks[index][:LANDMARKS]
    return points, cameras[index].project(torch.from_numpy(points).float())[0][0].numpy()


def _blended(start: np.ndarray, end: np.ndarray, share: float) -> np.ndarray:
    """The pose [4, 4] at that share of the way between two."""
    first, second = (pycolmap.Rigid3d(pose[:3]) for pose in (start, end))
    return np.r_[pycolmap.Rigid3d.interpolate(first, second, share).matrix(), np.eye(4)[3:]]
