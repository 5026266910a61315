"""A diffusers video model as ComfyUI's own MODEL, CLIP and VAE, under its memory management."""

import logging
import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import comfy.latent_formats
import comfy.model_base
import comfy.model_management as memory
import comfy.sd
import comfy.supported_models_base
import folder_paths
import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError
from ...steering.models.preview import latent_to_rgb
from ...steering.models.video_model import Dtypes, VideoFormat, VideoModel
from .patcher import Whole


def model_folder(name: str) -> Path | None:
    """A shared workflow reaches only into ComfyUI's diffusers folders, though links may lead on from there."""
    roots = [os.path.normpath(root) for root in folder_paths.get_folder_paths("diffusers")]
    paths = [Path(os.path.normpath(Path(root, name))) for root in roots]
    inside = [path for path in paths if any(path.is_relative_to(root) for root in roots)]
    if not inside:
        raise SteerXError(
            f"{name} is outside models/diffusers: move or link it there, or list it in extra_model_paths.yaml"
        )
    return next((path for path in inside if path.is_dir()), None)


def dtypes() -> Dtypes:
    device = memory.get_torch_device()
    half = torch.bfloat16 if memory.should_use_bf16(device) else torch.float16
    dtype = half if memory.should_use_bf16(device) or memory.should_use_fp16(device) else torch.float32
    return Dtypes(dtype, dtype, memory.vae_dtype(memory.vae_device(), [torch.bfloat16, torch.float32]))


def as_stock(model: VideoModel) -> tuple[Any, Any, Any]:
    vae = stock_vae(model)
    return stock_model(model, Format(model.format, vae)), stock_clip(model), vae


class Format(comfy.latent_formats.LatentFormat):
    latent_dimensions = 3

    def __init__(self, video_format: VideoFormat, vae: Any) -> None:
        self.latent_channels = video_format.channels
        self.spacial_downscale_ratio, self.temporal_downscale_ratio = video_format.pixels, video_format.frames
        self.process_in, self.process_out = video_format.for_denoiser, video_format.for_vae
        factors, bias = latent_to_rgb(lambda frame: self.process_in(vae.encode(frame)))
        self.latent_rgb_factors, self.latent_rgb_factors_bias = factors.tolist(), bias.tolist()


class Denoiser(nn.Module):
    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.denoiser, self.dtype = model.denoiser, model.dtypes.denoiser

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, **_: Any) -> Tensor:
        return self.denoiser(x, timestep, context)


def stock_model(model: VideoModel, latent_format: Format) -> Any:
    config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
    config.latent_format, config.sampling_settings = latent_format, {"shift": model.shift}
    base = comfy.model_base.BaseModel(config, comfy.model_base.ModelType.FLOW, device=torch.device("cpu"))
    base.diffusion_model = Denoiser(model)
    return Whole(base, memory.get_torch_device(), memory.unet_offload_device())


class Text(nn.Module):
    """Both halves of a CLIP. The encoder has its own tokenizer, so the tokens are the prompt itself."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.encoder, self.dtypes = model.text_encoder, {model.dtypes.text}

    def tokenize_with_weights(self, text: str, *_: Any, **__: Any) -> dict[str, str]:
        return {"prompt": text}

    def encode_token_weights(self, tokens: dict[str, str]) -> tuple[Tensor, None]:
        return self.encoder(tokens["prompt"]).float().to(memory.intermediate_device()), None

    def set_clip_options(self, options: dict[str, Any]) -> None:
        """It has no layers to skip."""

    def reset_clip_options(self) -> None:
        """It has no options."""


def stock_clip(model: VideoModel) -> Any:
    text = Text(model)
    target = SimpleNamespace(params={}, clip=lambda **_: text, tokenizer=lambda **_: text)
    cpu = torch.device("cpu")
    clip = comfy.sd.CLIP(target, model_options={"load_device": cpu, "initial_device": torch.device("meta")})
    clip.patcher = Whole(text, memory.text_encoder_device(), memory.text_encoder_offload_device())
    return clip


def stock_vae(model: VideoModel) -> Any:
    def quiet(record: logging.LogRecord) -> bool:
        return "No VAE weights detected" not in record.getMessage()

    logging.root.addFilter(quiet)
    try:
        vae = comfy.sd.VAE(sd={})  # an empty one, with this version's defaults
    finally:
        logging.root.removeFilter(quiet)
    pixels, frames = model.format.pixels, model.format.frames
    vae.first_stage_model, vae.vae_dtype = model.vae, model.dtypes.vae
    vae.latent_dim, vae.latent_channels = 3, model.format.channels
    vae.upscale_ratio = (lambda count: max(0, (count - 1) * frames + 1), pixels, pixels)
    vae.downscale_ratio = (lambda count: max(0, (count - 1) // frames + 1), pixels, pixels)
    vae.upscale_index_formula = vae.downscale_index_formula = (frames, pixels, pixels)
    vae.memory_used_encode = lambda shape, dtype: 6000 * shape[3] * shape[4] * dtype.itemsize
    vae.memory_used_decode = lambda shape, dtype: 7000 * shape[3] * shape[4] * pixels**2 * dtype.itemsize
    vae.device, vae.output_device = memory.vae_device(), memory.intermediate_device()
    vae.patcher = Whole(model.vae, vae.device, memory.vae_offload_device())
    return vae
