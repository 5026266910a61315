"""The one scene type that every reconstructor gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Protocol

import torch
from torch import Tensor

from .cameras import Cameras
from .progress import Progress, silent

SH_C0 = 0.28209479177387814  # the constant spherical harmonic: colour = 0.5 + SH_C0 * coefficient
DOUBTFUL = 0.03  # the least confident share of the pixels, which the paper leaves out


@dataclass(frozen=True)
class Gaussians:
    """G splats in world space. Every value is activated: no logs and no logits."""

    means: Tensor  # [G, 3]
    scales: Tensor  # [G, 3], standard deviations
    wxyz: Tensor  # [G, 4], unit quaternions
    opacities: Tensor  # [G], 0 to 1
    colours: Tensor  # [G, 3], sRGB from 0 to 1

    def __len__(self) -> int:
        return len(self.means)

    def to(self, device: torch.device) -> Gaussians:
        return Gaussians(*(getattr(self, field.name).to(device) for field in fields(self)))

    @property
    def sh(self) -> Tensor:  # [G, 1, 3]
        """The colours as spherical harmonics of degree 0."""
        return (self.colours[:, None] - 0.5) / SH_C0


@dataclass(frozen=True)
class Actors:
    """What moves: Gaussians at rest, each carried by a blend of four of B bones. `skinning.at` puts them in place."""

    gaussians: Gaussians
    bones: Tensor  # [G, 4], long
    weights: Tensor  # [G, 4], summing to 1, the heaviest first
    wxyz: Tensor  # [N, B, 4]: at frame n, bone b takes a point p at rest to wxyz p + translations
    translations: Tensor  # [N, B, 3]

    @property
    def stiff(self) -> bool:
        """Whether every splat follows a single bone, as in a reconstructor's cut-outs, which no fit has made."""
        return not self.weights[:, 1:].any()


@dataclass(frozen=True)
class Scene:
    """A clip in 3D, on the CPU, with one view for every input frame. Up is -y."""

    images: Tensor  # [N, H, W, 3], uint8
    cameras: Cameras  # N views of W x H
    depth: Tensor  # [N, h, w], positive z-depth over the whole image, at the reconstructor's working size
    confidence: Tensor  # [N, h, w], from 0 (a guess) to 1 (measured)
    gaussians: Gaussians  # of what stands still
    moving: Tensor | None = None  # [N, h, w], bool; None from a reconstructor that does not look for motion
    actors: Actors | None = None  # from Fit 4D, or stiff cut-outs from the built-in reconstructor
    depth_measured: bool = True  # False where the camera did not travel, so that all depth is a guess
    notes: tuple[str, ...] = ()  # sentences for the user, on how it was lifted; they are not saved


@dataclass(frozen=True)
class Views:
    """What a reconstructor measures in some frames, on its own device, in any world: all that a reward needs."""

    cameras: Cameras  # N views of the frames' own size
    depth: Tensor  # [N, h, w], as in Scene
    confidence: Tensor  # [N, h, w], as in Scene
    moving: Tensor | None = None  # [N, h, w], as in Scene
    splats: Gaussians | None = None  # one for each of the N * h * w pixels, in that order, where a network gives them


class Reconstructor(Protocol):
    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        """The views of the `wanted` frames, which are in rising order. It may look at the other frames too."""

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        """Lift frames [T, H, W, 3]. Raises SteerXError, naming the cause, where that cannot be done."""
