"""The stages of the built-in reconstructor, in order."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..errors import SteerXError
from ..frames import as_bytes
from ..maps import resized
from ..masked import ALL_MOVING, given_masks, still_splats
from ..parallax import camera_travels
from ..progress import Progress, portion, silent
from ..refusals import renumbered
from ..scene import Scene, Views
from ..splatting import joined, splat_surface, splat_views
from ..tracking import fitted_size
from ..upright import stand_upright
from .cutouts import cut_out
from .depth import Depths, carry_depths, guess_depths, measure_depths
from .likeness import check_likeness
from .masks import find_masks, trim_masks, widened
from .stereo import View, views_of
from .subjects import GUESSED, find_subjects, subject_depth
from .survey import SMALLEST_SIDE, Survey, check_frames, survey_clip, survey_tracks, track_clip
from .thinning import cameras_between, masks_between, measured_frames

MASK_SIZE = 256  # the longest side at which motion is looked for


@dataclass(frozen=True)
class Still:
    """The still part of a clip, which goes on behind what moves."""

    survey: Survey
    views: list[View]
    depths: Depths

    def for_masks(self, frames: Tensor) -> tuple[list[View], np.ndarray]:
        """The views and their nearness [T, h, w], at the size at which motion is looked for."""
        fits = max(self.depths.depth.shape[1:]) == min(MASK_SIZE, max(frames.shape[1:3]))
        views = self.views if fits else views_of(frames, self.survey.cameras, MASK_SIZE)
        return views, _resized(1 / self.depths.depth, views[0].image.shape[:2])


@dataclass(frozen=True)
class BuiltinReconstructor:
    """Lifts a clip on the CPU and with no weights."""

    depth_size: int = 256  # the longest side of the depth maps; they are never larger than the frames
    find_motion: bool = True
    mask: Tensor | None = None  # [T, H, W] or [1, H, W] of any size: over 0.5 is moving, besides what is found

    def __post_init__(self) -> None:
        if self.depth_size < SMALLEST_SIDE:
            raise SteerXError(f"The depth size must be at least {SMALLEST_SIDE}, not {self.depth_size}.")

    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        """A reward must not be handed guesses or excuses, so this masks nothing, and needs a camera that travels."""
        chosen = sorted({*measured_frames(frames, portion(progress, 0, 0.02)), *wanted})
        frames, rows = _some(frames, chosen), np.searchsorted(chosen, wanted).tolist()
        with renumbered(chosen):
            survey = survey_clip(frames, portion(progress, 0.02, 0.4))
        measured = self._still(frames, survey, None, portion(progress, 0.4, 1)).depths
        return Views(
            survey.cameras[rows], torch.from_numpy(measured.depth[rows]), torch.from_numpy(measured.confidence[rows])
        )

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        check_frames(frames)
        images = as_bytes(frames)
        chosen = measured_frames(images, portion(progress, 0, 0.02))
        size = fitted_size(images.shape[2], images.shape[1], self.depth_size)
        given = given_masks(self.mask, images, range(len(images)), *size).cpu().contiguous().numpy()
        if given.all():
            raise SteerXError(ALL_MOVING)
        measuring = 0.8 if len(chosen) == len(images) else 0.65
        with renumbered(chosen):
            still, moving = self._separated(_some(images, chosen), given[chosen], portion(progress, 0.02, measuring))
        if len(chosen) < len(images):
            still, moving = self._completed(
                images, chosen, still, moving & ~given[chosen], portion(progress, 0.65, 0.8)
            )
        moving |= given
        scene = _still_scene(images, still, torch.from_numpy(moving), portion(progress, 0.8, 0.97))
        scene = replace(scene, notes=check_likeness(scene, still.survey.rigid_share))
        if moving.any():
            subjects = find_subjects(moving)
            depth = subject_depth(subjects, scene.depth.numpy(), scene.cameras, scene.depth_measured)
            confidence = scene.confidence.masked_fill(torch.from_numpy(moving), GUESSED * scene.depth_measured)
            scene = replace(scene, depth=torch.from_numpy(depth), confidence=confidence)
            scene = replace(scene, actors=cut_out(scene, subjects))
        progress(1)
        return scene

    def _separated(self, images: Tensor, moving: np.ndarray, progress: Progress) -> tuple[Still, np.ndarray]:
        """The still scene and the masks [T, h, w]. What moves spoils the first measurement, so there is a second."""
        may_travel = camera_travels(images, portion(progress, 0, 0.04))
        tracks = track_clip(images, portion(progress, 0.04, 0.2))

        def measured(masks: np.ndarray, progress: Progress, earlier: Survey | None = None) -> Still:
            survey, surveying = None, portion(progress, 0, 0.25)
            if masks.any():
                with suppress(SteerXError):  # too few corners may be left
                    outside = tracks.outside(widened(masks))
                    survey = survey_tracks(outside, images, may_travel, lambda _: surveying(0), earlier)
            survey = survey or survey_tracks(tracks, images, may_travel, surveying)
            return self._still(images, survey, masks, portion(progress, 0.25, 1))

        still = measured(moving, portion(progress, 0.2, 0.86))
        if not self.find_motion:
            return still, moving
        found = find_masks(*still.for_masks(images), portion(progress, 0.86, 0.92))
        if not found.any():
            return still, moving
        still = measured(moving | _resized(found, moving.shape[1:]), portion(progress, 0.92, 0.98), still.survey)
        found = trim_masks(*still.for_masks(images), found, portion(progress, 0.98, 1))
        return still, moving | _resized(found, moving.shape[1:])

    def _completed(
        self, images: Tensor, chosen: list[int], still: Still, masks: np.ndarray, progress: Progress
    ) -> tuple[Still, np.ndarray]:
        """The still scene and the masks of all the images, from those of the chosen."""
        cameras = cameras_between(images, chosen, still.survey, portion(progress, 0, 0.4))
        views = views_of(images, cameras, self.depth_size)
        moving = masks_between([view.image for view in views], chosen, masks, portion(progress, 0.4, 0.7))
        for frame, view in zip(chosen, still.views, strict=True):
            views[frame] = view
        known, keys = still.depths, still.depths.keyframes
        if still.survey.travels:
            keyframes, carrying = [chosen[key] for key in keys], portion(progress, 0.7, 1)
            depths = carry_depths(views, keyframes, known.depth[keys], known.confidence[keys], known.backdrop, carrying)
        else:
            depths = guess_depths(views)
        return Still(replace(still.survey, cameras=cameras, landmarks=[]), views, depths), moving

    def _still(self, frames: Tensor, survey: Survey, moving: np.ndarray | None, progress: Progress) -> Still:
        views = views_of(frames, survey.cameras, self.depth_size)
        if moving is not None and moving.any():
            views = [replace(view, moving=mask) for view, mask in zip(views, widened(moving), strict=True)]
        return Still(survey, views, measure_depths(views, survey, progress) if survey.travels else guess_depths(views))


def _resized(maps: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    return resized(torch.from_numpy(maps), shape).numpy()


def _some(frames: Tensor, chosen: list[int]) -> Tensor:
    return frames if len(chosen) == len(frames) else frames[chosen]


def _still_scene(images: Tensor, still: Still, moving: Tensor, progress: Progress) -> Scene:
    measured, travels, keys = still.depths, still.survey.travels, still.depths.keyframes
    normals = np.array([plane.normal for plane in measured.backdrop.planes], np.float32).reshape(-1, 3)
    cameras, depth = stand_upright(still.survey.cameras, torch.from_numpy(measured.depth), torch.from_numpy(normals))
    confidence = torch.from_numpy(measured.confidence)
    trust = confidence if travels else torch.ones_like(confidence)  # all views agree on the dome
    if moving.any():
        rows = sorted({*keys, *((first + second) // 2 for first, second in pairwise(keys))})
        seen = still_splats(images[rows], cameras[rows], depth[rows], trust[rows], moving[rows], progress)
    else:
        seen = splat_views(images, cameras, depth, trust, keys, progress)

    middle = keys[len(keys) // 2]
    hidden = measured.backdrop.hidden(still.views[middle], 1 / measured.depth[middle])
    scale = depth[middle, 0, 0] / measured.depth[middle, 0, 0]
    colours, behind, mask = (torch.from_numpy(part) for part in (hidden.colours, hidden.depth, hidden.mask))
    unseen = splat_surface(colours, cameras[middle], behind * scale, mask)
    return Scene(images, cameras, depth, confidence, joined(seen, unseen), moving, depth_measured=travels)
