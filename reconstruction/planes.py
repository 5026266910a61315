"""The large planes of a scene. Stereo is blind on a bare wall or floor, but the plane through its edges is not."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

FEWEST_POINTS, SAMPLES, TRIALS, MOST_PLANES = 100, 4000, 300, 8
REFITS = 25  # each takes in only the points near the last, so a tilted trial needs many
LEAST_SUPPORT = 0.03  # the share of all points that a plane must hold
MOST_BEHIND = 0.03  # the share that may lie behind a plane that bounds the scene
ROUGHNESS = 0.12  # the share of its distance by which a point may miss a plane that bounds the scene
PARALLEL = 0.98  # the cosine past which a second bounding plane is only the stray points of the first
CLEARANCE = 0.05  # between a plane and the cameras, in whose images it would otherwise be only a line
SUNKEN = 2.0  # how much more a point under the ground counts against it than one on it counts for it
STEEPEST = 0.25  # the slope of the ground against the cameras' idea of level


@dataclass(frozen=True)
class Plane:
    """The points x with normal . x + offset = 0. The cameras are on its positive side."""

    normal: np.ndarray  # [3], of unit length
    offset: float
    bounding: bool  # nothing lies behind it, as with a floor or a wall

    def nearness(self, centre: np.ndarray, rays: np.ndarray) -> np.ndarray:
        """The inverse of how far along `rays` [..., 3] from `centre` the plane lies; negative where they miss it."""
        return -np.einsum("...i,i", rays, self.normal) / (centre @ self.normal + self.offset)


def find_planes(points: np.ndarray, centres: np.ndarray, slack: np.ndarray) -> list[Plane]:
    """Planes, largest first, through points [P, 3] that were seen from `centres` [P, 3].

    A point may be off along its ray by the share `slack` [P] of its distance.
    """
    if len(points) < FEWEST_POINTS:
        return []
    random = np.random.default_rng(0)
    rows = random.permutation(len(points))[:SAMPLES]
    points, centres, slack = points[rows], centres[rows], slack[rows]
    seen, seers = (np.c_[places, np.ones(len(places))] for places in (points, centres))

    def misses(equations: np.ndarray) -> np.ndarray:
        """How far each point lies before each plane [..., 4], in units of its slack: [..., P]."""
        return (equations @ seen.T) / ((np.abs(equations @ seers.T) + 1e-9) * slack)

    planes: list[Plane] = []
    unclaimed = np.ones(len(points), bool)
    while len(planes) < MOST_PLANES and unclaimed.mean() > 2 * LEAST_SUPPORT:
        trials = _trial_planes(points[unclaimed], random)
        equation = trials[(1 - misses(trials)[:, unclaimed] ** 2).clip(min=0).sum(1).argmax()]
        for _ in range(REFITS):
            weights = unclaimed * (1 - (misses(equation) / 1.5) ** 2).clip(min=0) ** 2 / slack**2
            equation = _refitted(equation, seen, seers, weights)
        equation *= np.sign(np.median(seers @ equation)) / np.linalg.norm(equation[:3])
        offsets = misses(equation)
        support = float((unclaimed & (np.abs(offsets) < 1)).mean())
        if support < LEAST_SUPPORT:
            break
        unclaimed &= np.abs(offsets) > 2
        if (seers @ equation).min() > CLEARANCE:
            behind = offsets < -np.maximum(3, ROUGHNESS / slack)
            bounding = bool(behind.mean() < MOST_BEHIND)
            if not (bounding and any(plane.bounding and plane.normal @ equation[:3] > PARALLEL for plane in planes)):
                planes.append(Plane(equation[:3], equation[3], bounding))
    return planes


def find_ground(points: np.ndarray, centres: np.ndarray, down: np.ndarray) -> Plane | None:
    """The roughly level plane on which points [P, 3], seen from `centres` [P, 3], stand; if enough come near it.

    A generated floor slides, so its own points lie on no plane, but the feet of everything on it still do.
    """
    if len(points) < FEWEST_POINTS:
        return None
    points, centres = (places[:: 1 + len(places) // (SAMPLES // 3)] for places in (points, centres))
    across = np.linalg.svd(down[None])[2][1:]  # [2, 3]
    tilts = np.mgrid[-6:7, -6:7].reshape(2, -1).T * STEEPEST / 6  # [N, 2]
    normals = tilts @ across - down
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    heights, eyes = (np.einsum("ni,pi->np", normals, places) for places in (points, centres))
    offsets = -np.quantile(heights, (0.02, 0.05, 0.09), axis=1, keepdims=True)  # [Q, N, 1]
    misses = (heights + offsets) / (ROUGHNESS * (eyes + offsets).clip(min=1e-9))  # [Q, N, P]
    support = (1 - misses**2).clip(min=0).mean(2) - SUNKEN * (misses < -1.5).mean(2)
    support *= ((eyes + offsets).min(2) > CLEARANCE) * np.exp(-0.5 * (tilts**2).sum(1) / STEEPEST**2)
    level, tilt = np.unravel_index(support.argmax(), support.shape)
    return Plane(normals[tilt], offsets[level, tilt, 0], bounding=True) if support.max() > 0 else None


def _trial_planes(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Equations [TRIALS, 4] of planes through three points that are not far apart."""
    first = points[random.integers(len(points), size=TRIALS)]
    near = KDTree(points).query(first, max(3, len(points) // 8))[1]
    second, third = points[np.take_along_axis(near, random.integers(1, near.shape[1], size=(TRIALS, 2)), 1).T]
    normals = np.cross(second - first, third - first) + 1e-12
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    return np.c_[normals, -(normals * first).sum(1)]


def _refitted(equation: np.ndarray, seen: np.ndarray, seers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The least-squares plane that keeps the cameras' mean distance, so that errors count along the rays."""
    moments = seen.T @ (seen * weights[:, None]) + 1e-9 * np.eye(4)
    refitted = np.linalg.solve(moments, weights @ seers + 1e-9 * equation)
    return refitted / np.linalg.norm(refitted[:3])
