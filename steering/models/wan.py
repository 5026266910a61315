"""Wan 2.1 and 2.2 text-to-video, and Rooms, which has the same architecture."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from torch import Tensor, nn
from transformers import UMT5EncoderModel

from .cpu import speed_up_on_cpu
from .parts import Denoiser, Vae
from .video_model import Defaults, Dtypes, Sizes, VideoFormat, VideoModel
from .weights import load_flow_scheduler, load_part, load_tokenizer

TOKENS = 512
WAN_480P = Defaults(width=832, height=480, frames=81, fps=16, steps=30, cfg=5.0)
DEFAULTS_BY_SHAPE = {  # a folder does not say what size it was trained at, but its heads and layers tell the model
    (2, 12): Defaults(width=192, height=128, frames=17, fps=8, steps=20, cfg=1.0),  # Rooms
    (24, 30): Defaults(width=1280, height=704, frames=121, fps=24, steps=30, cfg=5.0),  # Wan 2.2 5B
}


class TextEncoder(nn.Module):
    def __init__(self, tokenizer: Any, encoder: nn.Module) -> None:
        super().__init__()
        self.tokenizer, self.encoder = tokenizer, encoder

    def forward(self, prompt: str) -> Tensor:
        ids = self.tokenizer(
            " ".join(prompt.split()), max_length=TOKENS, truncation=True, return_tensors="pt"
        ).input_ids
        context = self.encoder(ids.to(next(self.parameters()).device)).last_hidden_state
        return F.pad(context, (0, 0, 0, TOKENS - context.shape[1]))


class Wan(Denoiser):
    lora_reader = "WanLoraLoaderMixin"

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        return self.expert(timestep[0])(x.to(self.dtype), timestep, context.to(self.dtype), return_dict=False)[0]


def load(folder: Path, index: dict[str, Any], dtypes: Dtypes) -> VideoModel:
    scheduler = load_flow_scheduler(folder / "scheduler", index)
    ratio = index.get("boundary_ratio")
    names = ("transformer", "transformer_2") if ratio else ("transformer",)
    experts = [load_part(WanTransformer3DModel, folder / name, dtypes.denoiser) for name in names]
    vae = load_part(AutoencoderKLWan, folder / "vae", dtypes.vae)
    speed_up_on_cpu(vae)
    if vae.config.patch_size:  # Wan 2.2 5B's, which is far larger
        vae.enable_tiling()
    tokenizer = load_tokenizer(folder / "tokenizer")
    # The published config unties the embeddings, and transformers 5.0 then leaves the encoder without any.
    encoder = load_part(UMT5EncoderModel, folder / "text_encoder", dtypes.text, tie_word_embeddings=True)
    mean, deviation = torch.tensor([vae.config.latents_mean, vae.config.latents_std]).view(2, 1, -1, 1, 1, 1)
    config, pixels, frames = experts[0].config, vae.config.scale_factor_spatial, vae.config.scale_factor_temporal
    defaults = DEFAULTS_BY_SHAPE.get((config.num_attention_heads, config.num_layers), WAN_480P)
    return VideoModel(
        TextEncoder(tokenizer, encoder),
        Wan(experts, dtypes.denoiser, 1000 * (ratio or 0)),
        Vae(vae),
        scheduler,
        VideoFormat(mean, deviation, pixels, frames, Sizes.multiples(pixels * config.patch_size[1], frames), defaults),
        dtypes,
    )
