"""A diffusers video model as ComfyUI's own MODEL, CLIP and VAE, under its memory management."""

import logging
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import comfy.conds
import comfy.latent_formats
import comfy.model_base
import comfy.model_management as memory
import comfy.ops
import comfy.sd
import comfy.supported_models_base
import folder_paths
import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError
from ...steering.models.flow_view import FlowView
from ...steering.models.parts import working_memory
from ...steering.models.preview import latent_to_rgb
from ...steering.models.residence import Residence, size_of
from ...steering.models.video_model import Dtypes, VideoFormat, VideoModel
from ..places import places
from .patcher import Budgeted, Whole


def model_roots() -> list[Path]:
    return [Path(root) for root in folder_paths.get_folder_paths("diffusers")]


def model_folder(name: str) -> Path | None:
    """A shared workflow reaches only into ComfyUI's diffusers folders, though links may lead on from there."""
    inside = places(name, model_roots())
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
    for layer in (layer for part in (model.text_encoder, model.denoiser, model.vae) for layer in part.modules()):
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):  # these hear Cancel, as ComfyUI's own do
            layer.register_forward_pre_hook(lambda *_: comfy.ops.run_every_op())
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
    """It has no layers of its own: a `VideoModel` is not a module, which keeps its weights from ComfyUI."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.model, self.dtype = model, model.dtypes.denoiser

    def forward(self, x: Tensor, timestep: Tensor, context: Tensor, **given: Any) -> Tensor:
        denoiser, residence = self.model.denoiser, self.model.residence
        expert = denoiser.expert(timestep[0])
        if not residence.holds(expert):
            residence.place(expert, x.device, residence.budget)
        return denoiser(x, timestep, context, **{name: given[name] for name in ("image", "guidance") if name in given})


class Diffusers(comfy.model_base.BaseModel):
    def __init__(self, model: VideoModel, latent_format: Format) -> None:
        config = comfy.supported_models_base.BASE({"disable_unet_model_creation": True})
        config.latent_format, config.sampling_settings = latent_format, {"shift": model.shift}
        super().__init__(config, comfy.model_base.ModelType.FLOW, device=torch.device("cpu"))
        self.video_model, self.residence, self.diffusion_model = model, model.residence, Denoiser(model)
        if isinstance(model.scheduler, FlowView):
            self.model_sampling.sigmas = model.scheduler.trained_sigmas.clone()

    def part(self) -> nn.Module:
        return self.video_model.denoiser.experts[0]

    def swaps(self, sigmas: Tensor) -> list[int]:
        """The steps of a schedule at which another expert takes over."""
        return self.video_model.denoiser.swaps(self.model_sampling.timestep(sigmas[:-1]))

    def memory_required(self, input_shape: Sequence[int], cond_shapes: Any = None) -> int:
        return working_memory(input_shape)

    def extra_conds(self, **given: Any) -> dict[str, Any]:
        model, image = self.video_model, given.get("concat_latent_image")
        model.denoiser.check_image(image is not None)
        extras = {} if image is None else {"image": image}
        if model.denoiser.takes_guidance:  # which ComfyUI's FluxGuidance sets
            extras["guidance"] = torch.tensor([float(given.get("guidance", model.format.defaults.cfg))])
        return super().extra_conds(**given) | {name: comfy.conds.CONDRegular(value) for name, value in extras.items()}


def stock_model(model: VideoModel, latent_format: Format) -> Any:
    base = Diffusers(model, latent_format)
    return Budgeted(base, memory.get_torch_device(), memory.unet_offload_device(), size_of(base.part()))


class Text(nn.Module):
    """Both halves of a CLIP. The encoder has its own tokenizer, so the tokens are the prompt itself."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.video_model, self.residence, self.dtypes = model, Residence(), {model.dtypes.text}

    def part(self) -> nn.Module:
        return self.video_model.text_encoder

    def tokenize_with_weights(self, text: str, *_: Any, **__: Any) -> dict[str, str]:
        return {"prompt": text}

    def encode_token_weights(self, tokens: dict[str, str]) -> tuple[Tensor, None]:
        return self.part()(tokens["prompt"]).float().to(memory.intermediate_device()), None

    def set_clip_options(self, options: dict[str, Any]) -> None:
        """It has no layers to skip."""

    def reset_clip_options(self) -> None:
        """It has no options."""


def stock_clip(model: VideoModel) -> Any:
    text = Text(model)
    target = SimpleNamespace(params={}, clip=lambda **_: text, tokenizer=lambda **_: text)
    cpu = torch.device("cpu")
    clip = comfy.sd.CLIP(target, model_options={"load_device": cpu, "initial_device": torch.device("meta")})
    clip.patcher = Budgeted(
        text, memory.text_encoder_device(), memory.text_encoder_offload_device(), size_of(text.part())
    )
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
    vae.upscale_ratio = (model.format.frames_in, pixels, pixels)
    vae.downscale_ratio = (model.format.latents_in, pixels, pixels)
    vae.upscale_index_formula = vae.downscale_index_formula = (frames, pixels, pixels)
    if isinstance(model.scheduler, FlowView):  # CogVideoX's VAE cannot start in mid-clip, so tiles span all the time
        vae.temporal_compression_decode = lambda: None
    vae.memory_used_encode = lambda shape, dtype: 6000 * shape[3] * shape[4] * dtype.itemsize
    vae.memory_used_decode = lambda shape, dtype: 7000 * shape[3] * shape[4] * pixels**2 * dtype.itemsize
    vae.device, vae.output_device = memory.vae_device(), memory.intermediate_device()
    vae.patcher = Whole(model.vae, vae.device, memory.vae_offload_device())
    return vae
