"""The interfaces behind which every family looks like one kind of flow model."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError

BYTES_PER_LATENT = 50_000  # kept free for each position of a latent: a quarter more than ComfyUI keeps for its own


class Denoiser(nn.Module):
    """x [B, C, t, h, w], timestep [B] and context [B, L, D] to the velocity, noise - x0.

    x is (1 - sigma) x0 + sigma noise, and the timestep is 1000 sigma. A second expert takes over below `boundary`.
    """

    lora_reader: ClassVar[str]  # the class in diffusers.loaders that knows the family's LoRA files
    takes_image = False  # as `image` [B, C, 1, h, w], the VAE's latent of the first frame
    takes_guidance = False  # as `guidance` [B], in place of a second call on a negative prompt

    def __init__(self, experts: Sequence[nn.Module], dtype: torch.dtype, boundary: float = 0) -> None:
        super().__init__()
        self.experts, self.dtype, self.boundary = nn.ModuleList(experts), dtype, boundary

    def expert(self, timestep: Tensor) -> Any:
        return self.experts[-1 if self.boundary and timestep < self.boundary else 0]

    def swaps(self, timesteps: Tensor) -> list[int]:
        """The steps at which another expert takes over."""
        experts = [self.expert(timestep) for timestep in timesteps]
        return [step for step in range(1, len(experts)) if experts[step] is not experts[step - 1]]

    def check_image(self, given: bool) -> None:
        if given and not self.takes_image:
            raise SteerXError("this model takes no image: only a CogVideoXImageToVideoPipeline does")
        if self.takes_image and not given:
            raise SteerXError("this model starts from an image: give --image, or in ComfyUI use SteerX Image to Video")


class Vae(nn.Module):
    """Between video [B, 3, T, H, W] from -1 to 1 and latents, which start with `lead` that are not shown."""

    def __init__(self, vae: Any, lead: int = 0) -> None:
        super().__init__()
        self.vae, self.lead = vae, lead

    def posterior(self, video: Tensor) -> Any:
        return self.vae.encode(video).latent_dist

    def encode(self, video: Tensor) -> Tensor:
        latent = self.posterior(video).mode()
        return torch.cat([latent[:, :, : self.lead], latent], 2)

    def decode(self, latent: Tensor) -> Tensor:
        return self.vae.decode(latent[:, :, self.lead :]).sample


def working_memory(shape: Sequence[int]) -> int:
    """The bytes to keep free for a denoiser's call on a latent [B, C, t, h, w]."""
    return shape[0] * math.prod(shape[2:]) * BYTES_PER_LATENT


def tokenised(tokenizer: Any, prompt: str, length: int, encoder: nn.Module) -> tuple[Tensor, Tensor]:
    """Ids and mask [1, length], padded, on the encoder's device."""
    tokens = tokenizer(prompt, max_length=length, padding="max_length", truncation=True, return_tensors="pt")
    device = next(encoder.parameters()).device
    return tokens.input_ids.to(device), tokens.attention_mask.to(device)


def without_padding(states: Tensor, mask: Tensor) -> Tensor:
    """A context that carries its own mask, as rows of zeros, and so goes through ComfyUI as one tensor."""
    return states.masked_fill(mask[..., None] == 0, 0)


def mask_of(context: Tensor) -> Tensor:
    return context.ne(0).any(-1)
