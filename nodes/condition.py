"""Nodes that go between Load Video Model and a sampler: a first frame, a LoRA, and CogVideoX's guidance."""

from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..steering.models.flow_view import FlowView, dynamic_cfg, trained_timestep
from ..steering.models.image import first_frame
from .base import Inputs, Node, integer, number, socket
from .host import loras
from .load import LOADED_MODEL, video_model_of

Conditioning = list[list[Any]]


class ImageToVideo(Node):
    TITLE = "Image to Video"
    DESCRIPTION = "Gives an image-to-video CogVideoX from Load Video Model its first frame."
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("CONDITIONING", "CONDITIONING", "LATENT")
    RETURN_NAMES = ("positive", "negative", "latent")
    OUTPUT_TOOLTIPS = ("For the sampler.", "For the sampler.", "For the sampler; it is the one that came in.")

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {
                "positive": socket("CONDITIONING", "The prompt."),
                "negative": socket("CONDITIONING", "The negative prompt."),
                "vae": socket("VAE", "From Load Video Model."),
                "latent": socket("LATENT", "From Empty Latent. It sets the size."),
                "image": socket("IMAGE", "The first frame. It is scaled and cropped to the size, never stretched."),
            }
        }

    def run(
        self, positive: Conditioning, negative: Conditioning, vae: Any, latent: dict[str, Any], image: Tensor
    ) -> tuple[Conditioning, Conditioning, dict[str, Any]]:
        height, width = (side * vae.spacial_compression_encode() for side in latent["samples"].shape[-2:])
        start = {"concat_latent_image": vae.encode(first_frame(image[0], width, height))[:, :, :1]}
        positive, negative = ([[text, rest | start] for text, rest in parts] for parts in (positive, negative))
        return positive, negative, latent


class LoadLora(Node):
    TITLE = "Load LoRA"
    DESCRIPTION = "Adds a LoRA to a model from Load Video Model, to which ComfyUI's own LoRA nodes do nothing."
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("MODEL",)
    OUTPUT_TOOLTIPS = ("For any sampler, or for another LoRA.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        strength = "As diffusers' lora_scale. DimensionX's LoRAs need 1/256, which is 0.00390625."
        return {
            "required": {
                "model": LOADED_MODEL,
                "lora_name": (loras.names(), {"tooltip": "A .safetensors file in models/loras."}),
                "strength": number(1.0, -100, 100, 0.0001, strength, round=False),
            }
        }

    def run(self, model: Any, lora_name: str, strength: float) -> tuple[Any]:
        from ..steering.models.lora import load_lora

        denoiser = video_model_of(model, "use ComfyUI's own LoRA loader").denoiser
        lora = load_lora(loras.path_of(lora_name), denoiser, strength)

        def with_lora(apply_model: Any, *args: Any, **kwargs: Any) -> Tensor:
            with lora.applied():
                return apply_model(*args, **kwargs)

        patched = model.clone()
        patched.add_wrapper("apply_model", with_lora)
        return (patched,)


class DynamicCfg(Node):
    TITLE = "Dynamic CFG"
    DESCRIPTION = "CogVideoX's dynamic guidance, as in the paper: it varies from 1 to 1 + cfg with the timestep."
    CATEGORY = "SteerX/Load"
    RETURN_TYPES = ("MODEL",)
    OUTPUT_TOOLTIPS = ("For any sampler.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"model": LOADED_MODEL, "steps": integer(50, 1, 1000, "The sampler's steps.")}}

    def run(self, model: Any, steps: int) -> tuple[Any]:
        scheduler = video_model_of(model, "dynamic cfg is only for its CogVideoX").scheduler
        if not isinstance(scheduler, FlowView):
            raise SteerXError("dynamic cfg is only for CogVideoX")

        def guided(call: dict[str, Any]) -> Tensor:
            timestep = int(trained_timestep(scheduler.trained_sigmas, call["sigma"][:1]))
            return call["uncond"].lerp(call["cond"], dynamic_cfg(call["cond_scale"], timestep, steps))

        patched = model.clone()
        patched.set_model_sampler_cfg_function(guided)
        return (patched,)
