"""What every family's adapter gives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError
from ...reconstruction.limits import check_made_size
from .parts import Denoiser, Vae
from .residence import Residence

MOST_FRAMES, LONGEST_SIDE = 1025, 4096


@dataclass(frozen=True)
class Defaults:
    """The size and settings that a model was made for."""

    width: int
    height: int
    frames: int
    fps: float
    steps: int
    cfg: float


@dataclass(frozen=True)
class Sizes:
    """Those that a model can make."""

    widths: range
    heights: range
    frames: range

    @classmethod
    def multiples(cls, pixels: int, frames: int, width: int = LONGEST_SIDE, height: int = LONGEST_SIDE) -> "Sizes":
        """Sides in steps of `pixels` up to `width` and `height`; one frame, and then steps of `frames`."""
        sides = (range(pixels, most + 1, pixels) for most in (width, height))
        return cls(next(sides), next(sides), range(1 + frames, MOST_FRAMES + 1, frames))


@dataclass(frozen=True)
class VideoFormat:
    """How a model's clips and latents relate."""

    mean: Tensor  # [1, C, 1, 1, 1]: the denoiser works on (the VAE's latent - mean) / deviation
    deviation: Tensor
    pixels: int  # a latent's side, in pixels
    frames: int  # frames to a latent, after the first
    sizes: Sizes
    defaults: Defaults
    lead: int = 0  # latents that are sampled before the clip's first, and never shown

    @property
    def channels(self) -> int:
        return self.mean.shape[1]

    def for_denoiser(self, latent: Tensor) -> Tensor:
        return (latent - self.mean.to(latent)) / self.deviation.to(latent)

    def for_vae(self, latent: Tensor) -> Tensor:
        return latent * self.deviation.to(latent) + self.mean.to(latent)

    def latents_in(self, frames: int) -> int:
        return (frames - 1) // self.frames + 1 + self.lead

    def frames_in(self, latents: int) -> int:
        return max(0, (latents - self.lead - 1) * self.frames + 1)

    def latent_shape(self, width: int = 0, height: int = 0, frames: int = 0) -> tuple[int, ...]:
        """The shape [1, C, t, h, w] for a clip. Zero stands for the model's own size."""
        width = fitting("width", width or self.defaults.width, self.sizes.widths)
        height = fitting("height", height or self.defaults.height, self.sizes.heights)
        frames = fitting("frames", frames or self.defaults.frames, self.sizes.frames)
        check_made_size(width, height, frames)
        return 1, self.channels, self.latents_in(frames), height // self.pixels, width // self.pixels


@dataclass(frozen=True)
class Dtypes:
    text: torch.dtype = torch.float32
    denoiser: torch.dtype = torch.float32
    vae: torch.dtype = torch.float32

    def with_range(self) -> "Dtypes":
        """For a denoiser that overflows float16. A GPU without bfloat16 of its own imitates it, slowly."""
        return replace(self, denoiser=torch.bfloat16) if self.denoiser == torch.float16 else self


@dataclass(frozen=True)
class VideoModel:
    """The three parts are loaded on the CPU. Whoever runs one puts it on the device first."""

    text_encoder: nn.Module  # a prompt to its context [1, L, D]
    denoiser: Denoiser
    vae: Vae
    scheduler: Any  # the folder's own diffusers scheduler, as one for a flow model
    format: VideoFormat
    dtypes: Dtypes
    spacing: Callable[[int], list[float]] | None = None  # sigmas before the shift, where the pipeline chooses them
    residence: Residence = field(default_factory=Residence)  # shared by all the hosts that run this model

    @property
    def shift(self) -> float:
        return self.scheduler.config.get("flow_shift") or self.scheduler.config.get("shift", 1.0)


def scaled(channels: int, factor: float) -> tuple[Tensor, Tensor]:
    """The mean and deviation of a format whose denoiser works on `factor` times the VAE's latent."""
    return torch.zeros(1, channels, 1, 1, 1), torch.full((1, channels, 1, 1, 1), 1 / factor)


def fitting(name: str, value: int, valid: range) -> int:
    if value not in valid:
        nearest = sorted(sorted(valid, key=lambda other: abs(other - value))[:2])
        advice = "the nearest that do are {} and {}" if len(nearest) > 1 else "it makes only {}"
        raise SteerXError(f"{name} {value} does not fit this model: {advice.format(*nearest)}")
    return value
