"""The stages of the built-in reconstructor, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import SteerXError
from ..frames import as_bytes
from ..progress import Progress, portion, silent
from ..scene import Scene, Views
from ..splatting import joined, splat_surface, splat_views
from ..upright import stand_upright
from .depth import measure_depths
from .likeness import check_likeness
from .stereo import views_of
from .survey import SMALLEST_SIDE, survey_clip


@dataclass(frozen=True)
class BuiltinReconstructor:
    """Lifts a clip of a still scene from a travelling camera, on the CPU and with no weights."""

    depth_size: int = 256  # the longest side of the depth maps; they are never larger than the frames

    def __post_init__(self) -> None:
        if self.depth_size < SMALLEST_SIDE:
            raise SteerXError(f"The depth size must be at least {SMALLEST_SIDE}, not {self.depth_size}.")

    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        survey = survey_clip(frames, portion(progress, 0, 0.4))
        views = views_of(frames, survey.cameras, self.depth_size)
        measured, rows = measure_depths(views, survey, portion(progress, 0.4, 1)), list(wanted)
        return Views(
            survey.cameras[rows], torch.from_numpy(measured.depth[rows]), torch.from_numpy(measured.confidence[rows])
        )

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        images = as_bytes(frames)
        survey = survey_clip(images, portion(progress, 0, 0.3))
        views = views_of(images, survey.cameras, self.depth_size)
        measured = measure_depths(views, survey, portion(progress, 0.3, 0.75))

        normals = np.array([plane.normal for plane in measured.backdrop.planes], np.float32).reshape(-1, 3)
        cameras, depth = stand_upright(survey.cameras, torch.from_numpy(measured.depth), torch.from_numpy(normals))
        confidence = torch.from_numpy(measured.confidence)
        seen = splat_views(images, cameras, depth, confidence, measured.keyframes, portion(progress, 0.75, 0.98))

        middle = measured.keyframes[len(measured.keyframes) // 2]
        hidden = measured.backdrop.hidden(views[middle], 1 / measured.depth[middle])
        scale = depth[middle, 0, 0] / measured.depth[middle, 0, 0]
        colours, behind, mask = (torch.from_numpy(part) for part in (hidden.colours, hidden.depth, hidden.mask))
        unseen = splat_surface(colours, cameras[middle], behind * scale, mask)

        scene = Scene(images, cameras, depth, confidence, joined(seen, unseen))
        check_likeness(scene)
        progress(1)
        return scene
