"""A camera's pose from points and the pixels at which it sees them."""

import cv2
import numpy as np
from torch import Tensor, from_numpy

FEWEST_POINTS = 12
TOLERANCE = 0.02  # of the focal length: how far from its pixel a point may land
LEAST_SUPPORT = 0.15  # the share of the points that must agree with a pose


def locate(points: Tensor, slopes: Tensor) -> Tensor | None:
    """World to camera [4, 4] for points [P, 3] seen at `slopes` [P, 2], which are x / z and y / z; all on the CPU.

    None if too few points agree on any pose.
    """
    if len(points) < FEWEST_POINTS:
        return None
    world, seen, lens = points.double().numpy(), slopes.double().numpy(), np.eye(3)
    plain = np.zeros(4)  # no distortion
    try:
        found, turn, shift, agreeing = cv2.solvePnPRansac(
            world, seen, lens, plain, iterationsCount=200, reprojectionError=TOLERANCE, flags=cv2.SOLVEPNP_SQPNP
        )
    except cv2.error:  # the points lie on a line, or in one place
        return None
    if not found or agreeing is None:
        return None

    pose, rows = np.eye(4), agreeing.ravel().astype(np.intp)
    for _ in range(2):
        turn, shift = cv2.solvePnPRefineLM(world[rows], seen[rows], lens, plain, turn, shift)
        pose[:3, :3], pose[:3, 3] = cv2.Rodrigues(turn)[0], shift.ravel()
        local = world @ pose[:3, :3].T + pose[:3, 3]
        misses = np.linalg.norm(local[:, :2] / local[:, 2:].clip(min=1e-9) - seen, axis=1)
        near = (misses < TOLERANCE) & (local[:, 2] > 0)
        if near.sum() < max(FEWEST_POINTS, LEAST_SUPPORT * len(world)):
            return None
        rows = np.flatnonzero(near & (misses <= 3 * np.median(misses[near])))
    return from_numpy(pose).float()
