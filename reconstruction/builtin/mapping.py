"""From tracks to a camera for every frame: incremental structure from motion along the clip."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pycolmap
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.transform import Rotation

from ..cameras import LEAST_TRAVEL, Cameras
from ..errors import NoParallaxError, SteerXError, TooDynamicError
from ..progress import Progress, each, portion
from ..refusals import BLANK, JUMP, LOST, LOW_TEXTURE, NO_LINKS, TOO_DYNAMIC, LostError, RangeError
from .bundle import LEAST_POINTS, TOLERANCE, Bundle, adjust, locate, ransac_options, triangulate
from .tracks import Tracks

USUAL_FOCAL = 0.87  # in longest sides: a field of view of 60 degrees
PLAUSIBLE_FOCALS = (0.3, 3.0)
LEAST_TURN = math.radians(4)  # a camera that only shifts does not show its focal length
WINDOW = 10  # keyframes that are adjusted together while the map grows
KEYFRAMES = 48  # about this many, unless the picture moves far
CUT = 0.08  # the share of tracks that must last from each frame to the next
LEAST_RIGID = 0.2  # the share of tracks that must stand still, in nine frames of ten
TOO_NEAR = "The camera does not travel far enough to measure depth."
SLIP, SLIP_SPAN = 2.0, 5  # a change of scale by this factor, within this many keyframes, is taken for an error
TRIES = 6  # pairs of frames to start from, while the map slips so, loses the camera or explains too little
FEWEST_FRAMES = 3
NO_FRAMES = np.empty(0, int)


def solve_cameras(tracks: Tracks, progress: Progress, earlier: Cameras | None = None) -> Bundle:
    """A pose for every frame, one focal length, and the points of the tracks that stand still.

    A poor first pair can bend a whole map, so `earlier` cameras are adjusted to the tracks too, and the better is kept.
    """
    check_unbroken(tracks)
    keyframes = keyframes_of(tracks)
    seeds = _seeds(tracks, keyframes, portion(progress, 0, 0.1))
    bundle = _steadiest(seeds[:TRIES], keyframes, portion(progress, 0.1, 0.9))
    if earlier is not None:
        rival = _polished(_from_cameras(earlier, tracks, keyframes), lambda _: progress(0.9))
        bundle = min(bundle, rival, key=lambda one: (_scale_slip(one) >= SLIP, one.misfit))
    poses = bundle.poses.copy()
    for frame in each(np.setdiff1d(np.arange(len(tracks)), keyframes), portion(progress, 0.9, 1)):
        poses[frame] = _located(bundle, frame)
    bundle = replace(bundle, poses=poses)
    _check_sound(bundle)
    return bundle


def _steadiest(seeds: list[Bundle], keyframes: np.ndarray, progress: Progress) -> Bundle:
    """The first map that keeps the camera and its scale and explains enough, or else that which slips least."""
    best, least, losses = None, np.inf, []
    for count, seed in enumerate(seeds):
        try:
            bundle = _mapped(seed, keyframes, (lambda _: progress(1)) if count else progress)
        except LostError as error:
            losses.append(error)
            continue
        slip = np.inf if too_few_still(bundle.rigid_shares[bundle.placed]) else _scale_slip(bundle)
        if best is None or slip < 0.8 * least:
            best, least = bundle, slip
        if least < SLIP:
            break
    if best is None:
        raise losses[0]
    return best


def _mapped(seed: Bundle, keyframes: np.ndarray, progress: Progress) -> Bundle:
    return _polished(_grow(seed, keyframes, portion(progress, 0, 0.6)), portion(progress, 0.6, 1))


def _polished(bundle: Bundle, progress: Progress) -> Bundle:
    for _ in each(range(3), progress):
        bundle = _polish(bundle, steps=10)
    return bundle


def _from_cameras(cameras: Cameras, tracks: Tracks, keyframes: np.ndarray) -> Bundle:
    bundle = Bundle.empty(tracks, float(cameras.resized(tracks.width, tracks.height).intrinsics[0, 0, 0]))
    bundle.poses[keyframes] = cameras.world_to_camera.numpy()[keyframes, :3]
    return triangulate(bundle, keyframes)


def _scale_slip(bundle: Bundle) -> float:
    """The largest factor by which the camera's speed and the scene's depth change at once.

    Where only far things can be followed for a moment, the map may go on in another scale.
    """
    frames = bundle.placed
    centres = bundle.centres[frames]
    distances = [np.linalg.norm(bundle.seen_points(frame) - bundle.centres[frame], axis=1) for frame in frames[1:]]
    if len(distances) < 2 * SLIP_SPAN or not all(map(len, distances)):
        return 1.0
    speeds = np.linalg.norm(np.diff(centres, axis=0), axis=1) / np.diff(frames)
    logs = np.log([speeds + 1e-9, [np.median(row) for row in distances]])  # [2, K]
    usual = np.median(sliding_window_view(logs, SLIP_SPAN, 1), 2)
    speed, depth = usual[:, SLIP_SPAN:] - usual[:, :-SLIP_SPAN]
    return float(np.exp((np.minimum(np.abs(speed), np.abs(depth)) * (speed * depth > 0)).max()))


def check_unbroken(tracks: Tracks) -> None:
    """Refuse tracks that do not link every frame to the next, and name the longest range in which they do."""
    bare = np.array([len(ids) < 2 * LEAST_POINTS for ids in tracks.ids])
    linked = np.array([_linked(tracks, frame) for frame in range(1, len(tracks))])
    starts = np.flatnonzero(bare[:-1] | bare[1:] | ~linked) + 1
    if not len(starts):
        return
    longest = max((range(*ends) for ends in pairwise([0, *starts.tolist(), len(tracks)])), key=len)
    if len(longest) < FEWEST_FRAMES:
        raise SteerXError(LOW_TEXTURE if 2 * bare.sum() > len(bare) else NO_LINKS)
    before, after = (longest.start - 1, longest.start) if longest.start else (longest.stop - 1, longest.stop)
    if bare[before] or bare[after]:
        raise RangeError(BLANK, longest[0], longest[-1], before if bare[before] else after)
    raise RangeError(JUMP, longest[0], longest[-1], before, after)


def _linked(tracks: Tracks, frame: int) -> bool:
    """Whether enough tracks reach a frame. A few will do if they stay put all across it, as land does under clouds."""
    before, after = tracks.shared(frame - 1, frame)
    if len(before) >= max(LEAST_POINTS, CUT * len(tracks.ids[frame - 1])):
        return True
    put = after[np.linalg.norm(after - before, axis=1) < 2 * TOLERANCE]
    return len(put) >= LEAST_POINTS and bool((np.ptp(put, axis=0) > [tracks.width / 2, tracks.height / 2]).any())


def _check_sound(bundle: Bundle) -> None:
    """Refuse a solution that rests on too short a path, or on too few of the tracks."""
    centres = bundle.centres
    distance = np.nanmedian(np.linalg.norm(bundle.points - centres[len(centres) // 2], axis=1))
    if not np.linalg.norm(np.ptp(centres, axis=0)) > LEAST_TRAVEL * distance:
        raise NoParallaxError(TOO_NEAR)
    if too_few_still(bundle.rigid_shares):
        raise TooDynamicError(TOO_DYNAMIC)


def too_few_still(rigid_shares: np.ndarray) -> bool:
    return bool(np.quantile(rigid_shares, 0.1) < LEAST_RIGID)


def keyframes_of(tracks: Tracks) -> np.ndarray:
    """The frames between which the picture moves enough to matter, the first and the last included."""

    def motion(first: int, second: int) -> float:
        a, b = tracks.shared(first, second)
        return float(np.quantile(np.linalg.norm(a - b, axis=1), 0.75)) if len(a) else 0.0

    total = sum(motion(frame - 1, frame) for frame in range(1, len(tracks)))
    stride = np.clip(total / KEYFRAMES, 0.5, 0.05 * max(tracks.width, tracks.height))
    chosen = [0]
    for frame in range(1, len(tracks) - 1):
        fading = len(tracks.shared(chosen[-1], frame + 1)[0]) < 0.6 * len(tracks.ids[chosen[-1]])
        if fading or motion(chosen[-1], frame) > stride:
            chosen.append(frame)
    return np.array([*chosen, len(tracks) - 1])


def _seeds(tracks: Tracks, keyframes: np.ndarray, progress: Progress) -> list[Bundle]:
    """Wide pairs of frames with their points, beginning with those whose points best fit the frame between them."""
    empty = Bundle.empty(tracks, USUAL_FOCAL * max(tracks.width, tracks.height))
    pairs = set()
    for first in keyframes[: -1 : max(1, len(keyframes) // 6)]:
        later = keyframes[keyframes > first][: 3 * WINDOW]
        shared = np.array([len(tracks.shared(first, second)[0]) for second in later])
        for share in (0.6, 0.3):
            enough = later[shared >= max(2 * LEAST_POINTS, share * shared[0])]
            pairs |= {(first, second) for second in enough[-1:]}
    seeds = [_from_pair(empty, *pair) for pair in each(sorted(pairs), progress)]
    ranked = [bundle for merit, bundle in sorted(seeds, key=lambda seed: -seed[0]) if merit]
    if not ranked:
        raise NoParallaxError(TOO_NEAR)
    return ranked


def _from_pair(empty: Bundle, first: int, second: int) -> tuple[float, Bundle]:
    """The bundle of two frames, and its merit: many points, seen from well apart, that a third frame confirms."""
    a, b = empty.tracks.shared(first, second)
    estimate = pycolmap.estimate_essential_matrix(a, b, empty.camera, empty.camera, ransac_options(TOLERANCE / 2))
    if not estimate:
        return 0, empty
    poses = empty.poses.copy()
    poses[first], poses[second] = np.eye(3, 4), estimate["cam2_from_cam1"].matrix()
    bundle = triangulate(replace(empty, poses=poses), np.array([first, second]))
    middle = (first + second) // 2
    pose = locate(bundle, middle)
    if pose is None:
        return 0, empty
    poses = poses.copy()
    poses[middle] = pose
    frames, ids, pixels = bundle.sightings([middle])
    confirmed = bundle.points[ids[replace(bundle, poses=poses).errors(frames, ids, pixels) < TOLERANCE / 2]]
    rays = np.stack([confirmed, confirmed + poses[second, :, 3] @ poses[second, :, :3]])
    cosines = (rays / np.linalg.norm(rays, axis=2, keepdims=True)).prod(0).sum(1)
    return float(np.degrees(np.arccos(cosines.clip(-1, 1))).clip(max=10).sum()), bundle


def _grow(bundle: Bundle, keyframes: np.ndarray, progress: Progress) -> Bundle:
    """The bundle with every keyframe placed: first those within the seed, then those after and before it."""
    first, second = bundle.placed
    order = [*keyframes[(keyframes > first) & (keyframes != second)], *keyframes[keyframes < first][::-1]]
    polished = 2
    for count, frame in enumerate(each(order, progress), 3):
        poses = bundle.poses.copy()
        poses[frame] = _located(bundle, frame)
        bundle = replace(bundle, poses=poses)
        near = bundle.placed[np.argsort(np.abs(bundle.placed - frame), kind="stable")]
        bundle = triangulate(bundle, near[: 3 * WINDOW])
        if count >= 2 * polished:
            bundle, polished = _polish(bundle, steps=6), count
        elif count > WINDOW and count % 4 == 0:
            bundle = adjust(bundle, near[: WINDOW // 2], near[WINDOW // 2 : WINDOW], refine_focal=False, steps=3)
    return bundle


def widest_turn(rotations: np.ndarray) -> float:
    """The most, in radians, that cameras [N, 3, 3] pan or tilt from the first. A roll shows nothing of the lens."""
    turns = Rotation.from_matrix(rotations @ rotations[0].T).as_rotvec()
    return float(np.linalg.norm(turns[:, :2], axis=1).max())


def _polish(bundle: Bundle, steps: int) -> Bundle:
    """Adjust everything. The focal length moves only if the camera turns, and only among those of real lenses."""
    frames = bundle.placed
    turning = widest_turn(bundle.poses[frames, :, :3]) > LEAST_TURN
    adjusted = adjust(bundle, frames, NO_FRAMES, refine_focal=turning, steps=steps)
    if not PLAUSIBLE_FOCALS[0] < adjusted.focal / max(bundle.tracks.width, bundle.tracks.height) < PLAUSIBLE_FOCALS[1]:
        adjusted = adjust(bundle, frames, NO_FRAMES, refine_focal=False, steps=steps)
    return triangulate(adjusted, frames)


def _located(bundle: Bundle, frame: int) -> np.ndarray:
    pose = locate(bundle, frame)
    if pose is None:
        before, after = bundle.placed[bundle.placed < frame], bundle.placed[bundle.placed > frame]
        if len(before) and (not len(after) or 2 * frame > len(bundle.tracks)):
            raise LostError(LOST, 0, before[-1], frame)
        raise LostError(LOST, after[0], len(bundle.tracks) - 1, frame)
    return pose
