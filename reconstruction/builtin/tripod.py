"""Cameras for a clip that is filmed from one spot: they turn and zoom, and show no depth."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import minimize_scalar

from ..progress import Progress, each, portion, silent
from .bundle import LEAST_POINTS, TOLERANCE
from .mapping import LEAST_TURN, PLAUSIBLE_FOCALS, USUAL_FOCAL, keyframes_of, widest_turn
from .tracks import Tracks

LEAST_ZOOM = 1.03  # a smaller change of the focal length is drift
CELLS = 8  # along each side. Each cell has one vote, so that a subject full of corners does not carry the camera along
SOFTNESS = (8.0, 4.0, 2.0, 1.0, 0.5, 0.5)  # pixels of error past which a track loses weight, step by step
STRAYED = 0.1  # the weight of a track that has once left its place


@dataclass(frozen=True)
class Tripod:
    rotations: np.ndarray  # [N, 3, 3], world to camera
    focals: np.ndarray  # [N]
    rigid_shares: np.ndarray  # [N], of the picture, where the tracks have kept their direction since they began
    misfit: float


def solve_tripod(tracks: Tracks, progress: Progress) -> Tripod:
    """A rotation and a focal length for every frame."""
    longest, keyframes = max(tracks.width, tracks.height), keyframes_of(tracks)
    focal = USUAL_FOCAL * longest
    rough = _followed(tracks, keyframes, focal, True, portion(progress, 0, 0.1))
    if widest_turn(rough.rotations) > LEAST_TURN:

        def misfit(log_focal: float) -> float:
            return _followed(tracks, keyframes, longest * np.exp(log_focal), True, lambda _: progress(0.1)).misfit

        focal = longest * np.exp(minimize_scalar(misfit, bounds=np.log(PLAUSIBLE_FOCALS), options={"xatol": 0.02}).x)
        rough = _followed(tracks, keyframes, focal, True)
    zooms = bool(rough.focals.max() > LEAST_ZOOM * rough.focals.min())
    return _followed(tracks, np.arange(len(tracks)), focal, zooms, portion(progress, 0.7, 1))


def _followed(tracks: Tracks, frames: np.ndarray, focal: float, zooms: bool, progress: Progress = silent) -> Tripod:
    """Each of `frames` in turn, held to the directions in which its tracks were first seen."""
    size = np.array([tracks.width, tracks.height])
    directions, trust = np.full((tracks.count, 3), np.nan), np.ones(tracks.count)
    rotation, rotations, focals, shares, misfit = np.eye(3), [], [], [], 0.0
    for frame in each(frames, progress):
        ids, pixels = tracks.ids[frame], tracks.pixels[frame] - size / 2
        known, share = np.isfinite(directions[ids, 0]), 1.0
        if known.sum() >= LEAST_POINTS:
            old = ids[known]
            cells = ((pixels[known] / size + 0.5) * CELLS).astype(int) @ [1, CELLS]
            votes = 1 / np.bincount(cells)[cells]
            rotation, focal, errors = aimed(directions[old], pixels[known], votes * trust[old], rotation, focal, zooms)
            trust[old[errors > TOLERANCE]] = STRAYED
            share = np.average(errors < TOLERANCE, weights=votes)
            misfit += np.average(np.log1p(errors**2), weights=votes)
        directions[ids[~known]] = np.c_[pixels[~known] / focal, np.ones((~known).sum())] @ rotation
        rotations.append(rotation)
        focals.append(focal)
        shares.append(share)
    return Tripod(np.array(rotations), np.array(focals), np.array(shares), misfit)


def aimed(
    directions: np.ndarray, pixels: np.ndarray, weights: np.ndarray, rotation: np.ndarray, focal: float, zooms: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    """The rotation and focal length that put directions [P, 3] at centred pixels [P, 2], and their errors [P]."""
    for softness in (np.inf, *SOFTNESS):
        local = directions @ rotation.T
        x, y = local[:, :2].T / local[:, 2].clip(min=1e-3)
        residuals = pixels.T - focal * np.stack([x, y])  # [2, P]
        errors = np.hypot(*residuals)
        slopes = focal * np.array([[-x * y, 1 + x * x, -y, zooms * x], [-1 - y * y, x * y, x, zooms * y]])  # [2, 4, P]
        weighted = slopes * weights / (1 + (errors / softness) ** 2)
        normal = (weighted @ slopes.transpose(0, 2, 1)).sum(0) + 1e-6 * np.eye(4)
        step = np.linalg.solve(normal, (weighted @ residuals[..., None]).sum(0))[:, 0]
        rotation, focal = cv2.Rodrigues(step[:3])[0] @ rotation, focal * np.exp(step[3].clip(-0.5, 0.5))
    return rotation, focal, errors
