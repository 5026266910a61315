"""HunyuanVideo text-to-video."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLHunyuanVideo, HunyuanVideoTransformer3DModel
from diffusers.pipelines.hunyuan_video.pipeline_hunyuan_video import DEFAULT_PROMPT_TEMPLATE
from torch import Tensor, nn
from transformers import CLIPTextModel, LlamaModel

from .parts import Denoiser, Vae, mask_of, tokenised, without_padding
from .video_model import Defaults, Dtypes, Sizes, VideoFormat, VideoModel, scaled
from .weights import load_euler_scheduler, load_part, load_tokenizer

TOKENS, CLIP_TOKENS = 256, 77
LLAMA_LAYER = -3
DEFAULTS = Defaults(width=848, height=480, frames=73, fps=24, steps=50, cfg=6.0)


class TextEncoder(nn.Module):
    """Each row of the context is a token's state in Llama, followed by CLIP's summary of the prompt."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        super().__init__()
        self.tokenizers = [load_tokenizer(folder / name) for name in ("tokenizer", "tokenizer_2")]
        self.llama = load_part(LlamaModel, folder / "text_encoder", dtype)
        self.clip = load_part(CLIPTextModel, folder / "text_encoder_2", dtype)

    def forward(self, prompt: str) -> Tensor:
        template: dict[str, Any] = DEFAULT_PROMPT_TEMPLATE
        preamble = template["crop_start"]
        ids, mask = tokenised(self.tokenizers[0], template["template"].format(prompt), preamble + TOKENS, self.llama)
        states = self.llama(ids, mask, use_cache=False, output_hidden_states=True).hidden_states[LLAMA_LAYER]
        summary = self.clip(tokenised(self.tokenizers[1], prompt, CLIP_TOKENS, self.clip)[0]).pooler_output
        return torch.cat([without_padding(states, mask)[:, preamble:], summary[:, None].expand(-1, TOKENS, -1)], -1)


class Hunyuan(Denoiser):
    lora_reader = "HunyuanVideoLoraLoaderMixin"
    takes_guidance = True

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, guidance: Tensor) -> Tensor:
        transformer = self.expert(timestep[0])
        states, summary = context.to(self.dtype).tensor_split([transformer.config.text_embed_dim], -1)
        mask = mask_of(states)
        mask[:, 0] = True  # a conditioning that was zeroed out must still have a token to average
        guidance = guidance.to(self.dtype) * 1000
        return transformer(x.to(self.dtype), timestep, states, mask, summary[:, 0], guidance, return_dict=False)[0]


def linear(steps: int) -> list[float]:
    return [1 - step / steps for step in range(steps)]


def load(folder: Path, index: dict[str, Any], dtypes: Dtypes) -> VideoModel:
    dtypes = dtypes.with_range()
    scheduler = load_euler_scheduler(folder / "scheduler", index)
    transformer = load_part(HunyuanVideoTransformer3DModel, folder / "transformer", dtypes.denoiser)
    vae = load_part(AutoencoderKLHunyuanVideo, folder / "vae", dtypes.vae)
    vae.enable_tiling()
    pixels, frames = vae.spatial_compression_ratio, vae.temporal_compression_ratio
    sizes = Sizes.multiples(pixels * transformer.config.patch_size, frames)
    return VideoModel(
        TextEncoder(folder, dtypes.text),
        Hunyuan([transformer], dtypes.denoiser),
        Vae(vae),
        scheduler,
        VideoFormat(*scaled(vae.config.latent_channels, vae.config.scaling_factor), pixels, frames, sizes, DEFAULTS),
        dtypes,
        linear,
    )
