"""Stand-ins for what moves, so that a scene shows its subjects before any 4D fit."""

from __future__ import annotations

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from ..frames import evenly
from ..holes import filled
from ..maps import resized
from ..scene import Actors, Scene
from ..splatting import joined, splat_surface
from ..tracking import fitted_size

MOST_SUBJECTS = 16
LONGEST = 512  # the side of the picture whose pixels become splats
OUTLINES = 48  # that are compared, to choose the frame
OFF_CENTRE = 0.05  # between outlines that are alike, the one nearer the clip's middle wins


def cut_out(scene: Scene, subjects: np.ndarray) -> Actors:
    """The labelled subjects [T, h, w] of one frame as stiff bodies, which follow their masks and face the camera."""
    import roma  # it loads torch's compiler, which scoring a clip should not wait for

    frame = _typical_frame(subjects > 0)
    labels, counts = np.unique(subjects[frame][subjects[frame] > 0], return_counts=True)
    labels = labels[np.argsort(-counts, kind="stable")][:MOST_SUBJECTS]

    cameras = scene.cameras
    size = fitted_size(2 * cameras.width, 2 * cameras.height, LONGEST)
    parts = []
    for label in labels:
        mask = torch.from_numpy(subjects[frame] == label)
        depth, wanted = (resized(values, size[::-1]) for values in (filled(scene.depth[frame], ~mask), mask))
        parts.append(splat_surface(scene.images[frame], cameras[frame], depth, wanted))

    widths = [float((part.means.amax(0) - part.means.amin(0)).norm()) if len(part) else 0.0 for part in parts]
    paths = torch.stack([_path(scene, subjects == n, w) for n, w in zip(labels, widths, strict=True)], 1)  # [T, B, 3]
    turns = cameras.camera_to_world[:, :3, :3] @ cameras.world_to_camera[frame, :3, :3]
    wxyz = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(turns))[:, None].repeat(1, len(labels), 1)
    bones = torch.cat([torch.full((len(part), 4), bone) for bone, part in enumerate(parts)])
    weights = torch.eye(4)[0].repeat(len(bones), 1)
    return Actors(joined(*parts), bones, weights, wxyz, paths - paths[frame] @ turns.mT)


def _typical_frame(masks: np.ndarray) -> int:
    """The frame whose outline is most like the others of masks [T, h, w], among the larger and less hidden half."""
    areas = masks.sum((1, 2))
    frames = np.flatnonzero(areas)
    frames = frames[evenly(len(frames), OUTLINES)]
    centred = [np.roll(mask, [-round(x) for x in np.argwhere(mask).mean(0)], (0, 1)).ravel() for mask in masks[frames]]
    outlines = np.array(centred, np.float32)
    shared = outlines @ outlines.T
    likeness = (shared / (areas[frames] + areas[frames, None] - shared)).mean(1)
    worth = (areas[frames] >= np.median(areas[frames])) + likeness - OFF_CENTRE * np.abs(frames / len(masks) - 0.5)
    return int(frames[worth.argmax()])


def _path(scene: Scene, masks: np.ndarray, width: float) -> Tensor:
    """The middle [T, 3] of a subject. Where it is out of sight, that is taken from the frames on either side.

    Before it enters over an edge of the picture, and after it leaves, it waits its own width beyond that edge.
    """
    frames = np.flatnonzero(masks.any((1, 2))).tolist()
    seen = np.array([scene.cameras[t].unproject(scene.depth[t, None])[0].numpy()[masks[t]].mean(0) for t in frames])
    path = np.stack([np.interp(np.arange(len(masks)), frames, axis) for axis in seen.T], 1)
    path = gaussian_filter1d(path, 0.5, axis=0, mode="nearest")
    for end, unseen in ((frames[0], np.s_[: frames[0]]), (frames[-1], np.s_[frames[-1] + 1 :])):
        outward = [int(lines[-1].any()) - int(lines[0].any()) for lines in (masks[end].T, masks[end])]
        path[unseen] += width * scene.cameras.camera_to_world[end, :3, :2].numpy() @ outward
    return torch.from_numpy(path).float()
