"""From a candidate's latent to the frames that are judged: the video alone, without guides, by the cheapest VAE."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError, within_memory
from .checks import check_vae, check_video_model
from .latents import conditioning, video_of

LED_BY_A_PORTRAIT = ("animate", "animate2")  # Wan Animate's first latent frame is its character
TILE = 256  # pixels


def decoder(guider: Any, samples: Any, vae: Any, preview_vae: Any) -> Callable[[Any], Tensor]:
    """Checks that latents like `samples` can be judged, and gives the function from one to frames [T, H, W, 3]."""
    latent_format = guider.model_patcher.get_model_object("latent_format")
    check_video_model(latent_format)
    video = video_of(samples)  # [B, C, T, h, w]
    frames = own_frames(guider, video) if video.ndim == 5 else range(0)
    if len(frames) < 2:
        raise SteerXError("steering needs several frames, but latent_image holds a single image: make it longer")
    name, chosen = ("VAE", vae) if preview_vae is None else ("preview_vae", preview_vae)
    check_vae(name, chosen, latent_format, video)

    def decode(candidate: Any) -> Tensor:
        latent = video_of(candidate)[:, :, frames.start : frames.stop]
        return decoded(chosen, scaled_for(chosen, latent_format, latent)).flatten(0, -4)

    return decode


def decoded(vae: Any, latent: Tensor) -> Tensor:
    """ComfyUI turns to tiles by itself only on CUDA."""

    def tiled() -> Tensor:
        side = TILE // vae.spacial_compression_decode()
        return vae.decode_tiled(latent, tile_x=side, tile_y=side, overlap=side // 4)

    return within_memory(lambda: vae.decode(latent), tiled)


def scaled_for(vae: Any, latent_format: Any, latent: Tensor) -> Tensor:
    """TAEHV's own weights decode what the denoiser sees, and ComfyUI scales for them as if that were HunyuanVideo.

    That is wrong for taew2_1, so it is undone. The lighttae weights, like a full VAE, take the latent as it is.
    """
    network: Any = getattr(vae, "first_stage_model", None)
    if type(network).__name__ != "TAEHV" or network.latent_format is None:
        return latent
    return network.process_out(latent_format.process_in(latent))


def own_frames(guider: Any, video: Tensor) -> range:
    """The latent frames that TrimVideoLatent and LTXVCropGuides would leave."""
    model = guider.model_patcher
    conds = [cond for conds in conditioning(guider).values() for cond in conds]
    controls = [control for cond in conds for control in cond.get("vace_frames") or []]
    references = [vace_references(control, model.get_model_object("latent_format")) for control in controls]
    if model.get_model_object("model_config").unet_config.get("model_type") in LED_BY_A_PORTRAIT:
        references += [1 for cond in conds if "concat_latent_image" in cond]
    tokens = [cond["keyframe_idxs"].shape[2] for cond in conds if cond.get("keyframe_idxs") is not None]
    guides = max(tokens, default=0) // (video.shape[3] * video.shape[4])
    return range(max(references, default=0), video.shape[2] - guides)


def vace_references(control: Tensor, latent_format: Any) -> int:
    """VACE's control [1, 32, T, h, w] begins with its references, whose second half is zero for the denoiser."""
    blank = latent_format.process_in(control[:, 16:].float()).abs().amax((0, 1, 3, 4)) < 0.01
    return int(blank.cumprod(0).sum())
