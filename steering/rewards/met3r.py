"""The paper's rewards, GS-MEt3R and Dyn-MEt3R, for any reconstructor and any features. See docs/rewards.md."""

import math
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ...reconstruction.cameras import Cameras
from ...reconstruction.errors import NoParallaxError, SteerXError, TooDynamicError
from ...reconstruction.features import Features
from ...reconstruction.frames import check_clip, evenly
from ...reconstruction.learned.canvas import Canvas
from ...reconstruction.progress import Progress, portion, silent
from ...reconstruction.scene import Reconstructor, Views
from .carried import carry_pictures, compare_carried
from .comparison import Comparison, shrunk, unlikeness, with_colours
from .grading import beyond_repair, graded, without_parallax
from .held_out import render_held_out
from .merits import sharpness_merit, subject_merit, travel_merit
from .score import Score
from .timeline import other_views
from .travel import scene_depth, travels


@dataclass(frozen=True)
class Met3r(ABC):
    """Reconstruct some views, and compare the features of each with what the others say of it."""

    reconstructor: Reconstructor
    features: Features
    _: KW_ONLY
    size: int = 224  # the longer side of the pictures that the features are taken from
    stride: int = 4  # their pixels to one of a feature map's, along each side

    def __post_init__(self) -> None:
        if self.stride < 1:
            raise SteerXError(f"The stride of the feature maps must be at least 1, not {self.stride}.")

    @abstractmethod
    def compare(self, views: Views, pictures: Tensor, progress: Progress) -> Comparison:
        """How unlike each of pictures [N, H, W, 3] is to what the other views say of it."""

    @torch.inference_mode()
    def _score(self, frames: Tensor, count: int, still: bool, progress: Progress) -> Score:
        check_clip(frames)
        indices, canvas = evenly(len(frames), count), Canvas.of(frames, self.size, 1)
        try:
            views = self.reconstructor.measure(frames, indices, portion(progress, 0, 0.6))
        except NoParallaxError:
            views = _from_a_tripod(len(indices), None)
        except TooDynamicError:
            if not still:
                return beyond_repair(len(frames))
            views = _from_a_tripod(len(indices), None)
        moves = travels(views.cameras, scene_depth(views))
        if not moves and not still:
            progress(1)
            return without_parallax(len(frames))
        if still:
            views = _from_a_tripod(len(indices), views.moving)
        pictures = canvas.pictures(frames, indices, views.depth.device).permute(0, 2, 3, 1)
        comparison = self.compare(views, pictures, portion(progress, 0.6, 1))
        merit = sharpness_merit(pictures) + (subject_merit(pictures) if still else travel_merit(views, pictures))
        score = graded(comparison, views, merit, indices, len(frames))
        return replace(score, verdict="ok" if moves else "no_parallax", wants_travel=not still)

    def _features(self, pictures: Tensor, drawn: Tensor, progress: Progress) -> tuple[Tensor, Tensor]:
        """The maps [N, C, h, w] of the pictures and of their redrawn copies, from one use of the network."""
        size = math.ceil(pictures.shape[1] / self.stride), math.ceil(pictures.shape[2] / self.stride)
        own, theirs = self.features(torch.cat([pictures, drawn]), size, progress).chunk(2)
        return own, theirs


@dataclass(frozen=True)
class GsMet3r(Met3r):
    """For still scenes: does each view look like a rendering of the other views' Gaussians?"""

    views: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.views < 2:
            raise SteerXError(f"GS-MEt3R needs at least 2 views, not {self.views}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        return self._score(frames, self.views, False, progress)

    def compare(self, views: Views, pictures: Tensor, progress: Progress) -> Comparison:
        sources = other_views(len(pictures))
        drawn, seen = render_held_out(views, pictures, sources, portion(progress, 0, 0.4))
        error = unlikeness(*self._features(pictures, drawn, portion(progress, 0.4, 1))).to(seen.device)
        return with_colours(Comparison(error, shrunk(seen, (error.shape[1], error.shape[2]))), pictures, drawn)


@dataclass(frozen=True)
class DynMet3r(Met3r):
    """For scenes in which things move: does what stands still keep its features from view to view?

    With `camera="still"` the camera is held to one place, and the reconstructor only says what moves.
    """

    frames: int = 25
    camera: Literal["moving", "still"] = "moving"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frames < 2:
            raise SteerXError(f"Dyn-MEt3R needs at least 2 frames, not {self.frames}.")
        if self.camera not in ("moving", "still"):
            raise SteerXError(f"Dyn-MEt3R's camera is 'moving' or 'still', not {self.camera!r}.")

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Score:
        return self._score(frames, self.frames, self.camera == "still", progress)

    def compare(self, views: Views, pictures: Tensor, progress: Progress) -> Comparison:
        sources = other_views(len(pictures))
        drawn = carry_pictures(views, pictures, sources, portion(progress, 0, 0.2))
        own, theirs = self._features(pictures, drawn, portion(progress, 0.2, 0.9))
        return with_colours(compare_carried(views, own, theirs, sources, portion(progress, 0.9, 1)), pictures, drawn)


def _from_a_tripod(count: int, moving: Tensor | None) -> Views:
    """Views in which every pixel keeps its place. No depth or focal length changes that, so any will do."""
    flat = torch.ones(count, 1, 1) if moving is None else torch.ones_like(moving, dtype=torch.float32)
    poses, intrinsics = (torch.eye(side, device=flat.device).expand(count, -1, -1) for side in (4, 3))
    return Views(Cameras(poses, intrinsics, 1, 1), flat, flat, moving)
