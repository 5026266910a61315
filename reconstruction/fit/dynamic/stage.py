"""The frames, and the still background that the actors are seen against."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...cameras import Cameras
from ...maps import resized
from ...progress import Progress
from ...render import render
from ...scene import Scene
from ...tracking import fitted_size, small_frames

FAR = 4.0  # where the background has a hole, it counts as this many times farther than the farthest surface


@dataclass(frozen=True)
class Stage:
    """N views of one size, on the CPU."""

    cameras: Cameras
    images: Tensor  # [N, h, w, 3], from 0 to 1
    moving: Tensor  # [N, h, w], bool
    depth: Tensor  # [N, h, w], the reconstructor's
    confidence: Tensor  # [N, h, w]
    backdrop: Tensor  # [N, h, w, 3], the background drawn alone
    backdrop_depth: Tensor  # [N, h, w]

    def __len__(self) -> int:
        return len(self.cameras)


def stage_of(scene: Scene, longest: int, device: torch.device, progress: Progress) -> Stage:
    """The scene with no side over `longest`. Its background is drawn once, here, and not at every step."""
    width, height = fitted_size(scene.cameras.width, scene.cameras.height, longest)
    cameras = scene.cameras.resized(width, height)
    drawn = render(scene.gaussians.to(device), cameras, progress)
    moving = torch.zeros_like(scene.depth) if scene.moving is None else scene.moving
    depth, confidence = (resized(maps, (height, width), "nearest-exact") for maps in (scene.depth, scene.confidence))
    return Stage(
        cameras,
        torch.from_numpy(small_frames(scene.images, longest)) / 255,
        resized(moving.float(), (height, width)) > 0.5,
        depth,
        confidence,
        drawn.colour,
        torch.where(drawn.alpha > 0.5, drawn.depth, FAR * depth.max()),
    )
