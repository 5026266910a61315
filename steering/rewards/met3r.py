"""The paper's rewards, GS-MEt3R and Dyn-MEt3R, for any reconstructor and any features. See docs/rewards.md."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ...reconstruction.errors import NoParallaxError
from ...reconstruction.features import Features
from ...reconstruction.frames import evenly
from ...reconstruction.learned.canvas import Canvas
from ...reconstruction.progress import Progress, portion, silent
from ...reconstruction.scene import Reconstructor
from .carried import compare_carried
from .comparison import Comparison, shrunk, unlikeness
from .grading import graded, view_errors, without_parallax
from .held_out import render_held_out
from .score import Score
from .timeline import check_clip, neighbours
from .travel import parallax, scene_depth, travels


@dataclass(frozen=True)
class GsMet3r:
    """For still scenes."""

    reconstructor: Reconstructor
    features: Features
    views: int = 8
    size: int = 224

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        check_clip(frames)
        indices = evenly(len(frames), self.views)
        try:
            views = self.reconstructor.measure(frames, indices, portion(progress, 0, 0.6))
        except NoParallaxError:
            return without_parallax(len(frames))
        if not travels(views.cameras, scene_depth(views)):
            return without_parallax(len(frames))
        pictures = Canvas.of(frames, self.size, 1).pictures(frames, indices, views.depth.device).permute(0, 2, 3, 1)
        size = pictures.shape[1] // 4, pictures.shape[2] // 4
        drawn, seen = render_held_out(views, pictures, neighbours(len(indices), (1,)), portion(progress, 0.6, 0.7))
        error = unlikeness(*self.features(torch.cat([pictures, drawn]), size, portion(progress, 0.7, 1)).chunk(2))
        comparison = Comparison(error.to(seen.device), shrunk(seen, size))
        return graded(view_errors(comparison, views), parallax(views).log(), comparison, indices, len(frames), "ok")


@dataclass(frozen=True)
class DynMet3r:
    """For scenes in which things move."""

    reconstructor: Reconstructor
    features: Features
    frames: int = 25
    camera: Literal["moving", "still"] = "moving"
    size: int = 224

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        check_clip(frames)
        indices = evenly(len(frames), self.frames)
        try:
            views = self.reconstructor.measure(frames, indices, portion(progress, 0, 0.6))
        except NoParallaxError:
            return without_parallax(len(frames))
        pictures = Canvas.of(frames, self.size, 1).pictures(frames, indices, views.depth.device).permute(0, 2, 3, 1)
        maps = self.features(pictures, (pictures.shape[1] // 4, pictures.shape[2] // 4), portion(progress, 0.6, 0.9))
        comparison = compare_carried(views, maps, neighbours(len(indices), (1, 3)), portion(progress, 0.9, 1))
        return graded(view_errors(comparison, views), parallax(views).log(), comparison, indices, len(frames), "ok")
