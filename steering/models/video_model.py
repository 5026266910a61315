"""What every family's adapter gives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError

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
class VideoFormat:
    """How a model's clips and latents relate."""

    mean: Tensor  # [1, C, 1, 1, 1]: the denoiser works on (the VAE's latent - mean) / deviation
    deviation: Tensor
    pixels: int  # a latent's side, in pixels
    frames: int  # frames to a latent, after the first
    patch: int  # the denoiser's patch, in latents
    defaults: Defaults

    @property
    def channels(self) -> int:
        return self.mean.shape[1]

    def for_denoiser(self, latent: Tensor) -> Tensor:
        return (latent - self.mean.to(latent)) / self.deviation.to(latent)

    def for_vae(self, latent: Tensor) -> Tensor:
        return latent * self.deviation.to(latent) + self.mean.to(latent)

    def latent_shape(self, width: int = 0, height: int = 0, frames: int = 0) -> tuple[int, ...]:
        """The shape [1, C, t, h, w] for a clip. Zero stands for the model's own size."""
        side = self.pixels * self.patch
        width = fitting("width", width or self.defaults.width, side, side, LONGEST_SIDE)
        height = fitting("height", height or self.defaults.height, side, side, LONGEST_SIDE)
        frames = fitting("frames", frames or self.defaults.frames, 1 + self.frames, self.frames, MOST_FRAMES)
        return 1, self.channels, (frames - 1) // self.frames + 1, height // self.pixels, width // self.pixels


@dataclass(frozen=True)
class Dtypes:
    text: torch.dtype = torch.float32
    denoiser: torch.dtype = torch.float32
    vae: torch.dtype = torch.float32


@dataclass(frozen=True)
class VideoModel:
    """The three parts are loaded on the CPU. Whoever runs one moves it to the device first."""

    text_encoder: nn.Module  # a prompt to its context [1, L, D]
    denoiser: nn.Module  # x [B, C, t, h, w], timestep [B] from 0 to 1000, and context, to the velocity: noise - x0
    vae: Any  # a module with encode and decode, between latents and video [B, 3, T, H, W] from -1 to 1
    scheduler: Any  # the folder's own diffusers scheduler
    shift: float
    format: VideoFormat
    dtypes: Dtypes


def fitting(name: str, value: int, least: int, step: int, most: int) -> int:
    valid = range(least, most + 1, step)
    if value not in valid:
        nearest = sorted(sorted(valid, key=lambda other: abs(other - value))[:2])
        raise SteerXError(
            f"{name} {value} does not fit this model: the nearest that do are {nearest[0]} and {nearest[1]}"
        )
    return value
