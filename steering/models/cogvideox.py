"""CogVideoX 1.0 and 1.5, from text or from an image. DimensionX is CogVideoX-5b-I2V with a LoRA."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLCogVideoX, CogVideoXTransformer3DModel
from diffusers.models.embeddings import get_3d_rotary_pos_embed
from diffusers.pipelines.cogvideo.pipeline_cogvideox import get_resize_crop_region_for_grid
from torch import Tensor, nn
from transformers import T5EncoderModel

from ...reconstruction.errors import SteerXError
from .flow_view import DDIM, DPM, FlowView, signal_and_noise, trained_timestep
from .parts import Denoiser, Vae, tokenised
from .video_model import Defaults, Dtypes, Sizes, VideoFormat, VideoModel, scaled
from .weights import load_part, load_scheduler, load_tokenizer

TOKENS, STEPS, CFG = 226, 50, 6.0
MOTION = 2.0  # what the pipeline always gives version 1.5 as `ofs`


class TextEncoder(nn.Module):
    def __init__(self, tokenizer: Any, encoder: nn.Module) -> None:
        super().__init__()
        self.tokenizer, self.encoder = tokenizer, encoder

    def forward(self, prompt: str) -> Tensor:
        ids, _ = tokenised(self.tokenizer, prompt, TOKENS, self.encoder)  # it was trained on unmasked padding
        return self.encoder(ids).last_hidden_state


class CogVideoX(Denoiser):
    lora_reader = "CogVideoXLoraLoaderMixin"

    def __init__(self, transformer: Any, dtype: torch.dtype, trained_sigmas: Tensor, vae_config: Any) -> None:
        super().__init__([transformer], dtype)
        self.config, self.trained_sigmas = transformer.config, trained_sigmas
        self.takes_image = self.config.in_channels == 2 * vae_config.latent_channels
        self.image_scale = vae_config.scaling_factor ** (-1 if vae_config.invert_scale_latents else 1)

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, image: Tensor | None = None) -> Tensor:
        sigma = timestep / 1000
        signal, noise = signal_and_noise(sigma.view(-1, 1, 1, 1, 1))
        seen = sample = (signal + noise) * x
        if image is not None:
            seen = torch.cat([sample, F.pad(self.image_scale * image, (0, 0, 0, 0, 0, x.shape[2] - 1))], 1)
        v = self.experts[0](
            seen.transpose(1, 2).to(self.dtype),
            context.to(self.dtype),
            trained_timestep(self.trained_sigmas, sigma),
            ofs=sigma.new_full((1,), MOTION),
            image_rotary_emb=self.rotation(x) if self.config.use_rotary_positional_embeddings else None,
            return_dict=False,
        )[0]
        return (noise - signal) * sample + (signal + noise) * v.transpose(1, 2)

    def rotation(self, x: Tensor) -> tuple[Tensor, ...]:
        """Version 1.0 stretches the positions over the grid that it was trained on, and 1.5 takes a corner of it."""
        config, patch = self.config, self.config.patch_size
        grid, trained = (x.shape[3] // patch, x.shape[4] // patch), (config.sample_height, config.sample_width)
        rows, columns = (side // patch for side in trained)
        if config.patch_size_t:
            times, crop, kind = x.shape[2] // config.patch_size_t, None, "slice"
        else:
            times, crop, kind = x.shape[2], get_resize_crop_region_for_grid(grid, columns, rows), "linspace"
        halves = get_3d_rotary_pos_embed(
            config.attention_head_dim, crop, grid, times, grid_type=kind, max_size=(rows, columns)
        )
        return tuple(half.to(x.device) for half in halves)


def format_of(config: Any, vae_config: Any) -> VideoFormat:
    pixels, frames = 2 ** (len(vae_config.block_out_channels) - 1), vae_config.temporal_compression_ratio
    width, height, length = pixels * config.sample_width, pixels * config.sample_height, config.sample_frames
    steps = pixels * config.patch_size, 2 * frames  # the VAE gives the frames asked for only from an odd latent count
    defaults, sizes, lead = Defaults(width, height, length, 8, STEPS, CFG), Sizes.multiples(*steps), 0
    if config.patch_size_t:  # 1.5, whose sample size is only a limit, and whose patches span two latents
        defaults = Defaults(min(width, 1360), min(height, 768), length, 16, STEPS, CFG)
        sizes, lead = Sizes.multiples(*steps, width, height), 1
    if config.use_learned_positional_embeddings:
        sizes = Sizes(*(range(only, only + 1) for only in (width, height, length)))
    mean, deviation = scaled(vae_config.latent_channels, vae_config.scaling_factor)
    return VideoFormat(mean, deviation, pixels, frames, sizes, defaults, lead)


def load(folder: Path, index: dict[str, Any], dtypes: Dtypes) -> VideoModel:
    name, scheduler = load_scheduler(folder / "scheduler", index)
    if name not in (DDIM, DPM) or scheduler.config.prediction_type != "v_prediction":
        raise SteerXError(f"the scheduler of {folder} is {name}; it must be {DDIM} or {DPM}, with v_prediction")
    flow, tokenizer = FlowView(scheduler), load_tokenizer(folder / "tokenizer")
    transformer = load_part(CogVideoXTransformer3DModel, folder / "transformer", dtypes.denoiser)
    transformer.patch_embed.to(dtypes.denoiser)  # its table of positions is made in float64, which Apple's GPUs lack
    encoder = load_part(T5EncoderModel, folder / "text_encoder", dtypes.text)
    vae = load_part(AutoencoderKLCogVideoX, folder / "vae", dtypes.vae)
    vae.enable_tiling()
    video_format = format_of(transformer.config, vae.config)
    return VideoModel(
        TextEncoder(tokenizer, encoder),
        CogVideoX(transformer, dtypes.denoiser, flow.trained_sigmas, vae.config),
        Vae(vae, video_format.lead),
        flow,
        video_format,
        dtypes,
    )
