"""Mochi 1."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLMochi, MochiTransformer3DModel
from torch import Tensor, nn
from transformers import T5EncoderModel

from .parts import Denoiser, Vae, mask_of, tokenised, without_padding
from .video_model import Defaults, Dtypes, Sizes, VideoFormat, VideoModel
from .weights import load_euler_scheduler, load_part, load_tokenizer

TOKENS = 256
DEFAULTS = Defaults(width=848, height=480, frames=85, fps=30, steps=64, cfg=4.5)
FIRST_HALF = 0.025  # the noise that the first half of the steps removes


class TextEncoder(nn.Module):
    def __init__(self, tokenizer: Any, encoder: nn.Module, empty_is_nothing: bool) -> None:
        super().__init__()
        self.tokenizer, self.encoder, self.empty_is_nothing = tokenizer, encoder, empty_is_nothing

    def forward(self, prompt: str) -> Tensor:
        ids, mask = tokenised(self.tokenizer, prompt, TOKENS, self.encoder)
        states = self.encoder(ids, attention_mask=mask).last_hidden_state
        return torch.zeros_like(states) if self.empty_is_nothing and not prompt else without_padding(states, mask)


class Mochi(Denoiser):
    """The published model is `backwards`: its time runs from noise at 0 to the clip at 1000."""

    lora_reader = "Mochi1LoraLoaderMixin"

    def __init__(self, transformer: nn.Module, dtype: torch.dtype, backwards: bool) -> None:
        super().__init__([transformer], dtype)
        self.backwards = backwards

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        time = 1000 - timestep if self.backwards else timestep
        output = self.experts[0](x.to(self.dtype), context.to(self.dtype), time, mask_of(context), return_dict=False)[0]
        return -output if self.backwards else output


def linear_then_quadratic(steps: int) -> list[float]:
    """A line for half of the steps, from which a parabola then bends away to reach 0."""
    half = max(1, steps // 2)
    slope = FIRST_HALF / half
    bend = (1 - slope * steps) / max(1, steps - half) ** 2
    return [1 - slope * step - bend * max(0, step - half) ** 2 for step in range(steps)]


def load(folder: Path, index: dict[str, Any], dtypes: Dtypes) -> VideoModel:
    dtypes = dtypes.with_range()
    scheduler, tokenizer = load_euler_scheduler(folder / "scheduler", index), load_tokenizer(folder / "tokenizer")
    transformer = load_part(MochiTransformer3DModel, folder / "transformer", dtypes.denoiser)
    encoder = load_part(T5EncoderModel, folder / "text_encoder", dtypes.text)
    vae = load_part(AutoencoderKLMochi, folder / "vae", dtypes.vae)
    vae.enable_tiling()
    mean, deviation = torch.tensor([vae.config.latents_mean, vae.config.latents_std]).view(2, 1, -1, 1, 1, 1)
    pixels, frames = vae.spatial_compression_ratio, vae.temporal_compression_ratio
    sizes = Sizes.multiples(pixels * transformer.config.patch_size, frames)
    return VideoModel(
        TextEncoder(tokenizer, encoder, bool(index.get("force_zeros_for_empty_prompt"))),
        Mochi(transformer, dtypes.denoiser, scheduler.config.invert_sigmas),
        Vae(vae),
        type(scheduler).from_config(dict(scheduler.config), invert_sigmas=False),
        VideoFormat(mean, deviation / vae.config.scaling_factor, pixels, frames, sizes, DEFAULTS),
        dtypes,
        linear_then_quadratic,
    )
