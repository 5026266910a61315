"""What is wrong with a sampler's inputs, as far as that can be known before the first step."""

from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.limits import check_made_size
from .job import Job
from .latents import conditioning, streams

# These all have 16 channels, so only their classes tell them apart: each latent format's own VAE.
LOOKALIKES = {"Wan21": "WanVAE", "HunyuanVideo": "AutoencoderKL", "CogVideoX": "AutoencoderKLCogVideoX"}


def check_job(job: Job) -> None:
    """These would fail with one particle too, or spread NaN over the whole video."""
    for stream in streams(job.latent["samples"]):
        if not stream.numel():
            raise SteerXError(f"latent_image is empty: its shape is {list(stream.shape)}")
        if not stream.isfinite().all():
            raise SteerXError("latent_image holds NaN or infinity: check the VAE or the sampler that made it")
    if job.latent["samples"].is_nested and not job.noise_of(job.noise.seed).is_nested:
        raise SteerXError("latent_image holds video and sound, but this noise covers only one: use RandomNoise")
    for role, conds in (pair for stretch in job.stretches for pair in conditioning(stretch.guider).items()):
        if any(isinstance(value, Tensor) and value.isnan().any() for cond in conds for value in cond.values()):
            raise SteerXError(f"the {role} conditioning holds NaN: load its encoder in a higher precision")


def check_video_model(latent_format: Any) -> None:
    if getattr(latent_format, "latent_dimensions", 3) != 3:
        raise SteerXError(
            "this is not a video model: steering needs a latent with a time axis, not a single image or a batch of them"
        )


def check_vae(name: str, vae: Any, latent_format: Any, video: Tensor) -> None:
    """`video` [B, C, T, h, w] is what it will have to decode."""
    channels = video.shape[1]
    if vae.latent_channels != channels and vae.latent_channels == latent_format.latent_channels:
        raise SteerXError(
            f"latent_image has {channels} channels, and the model takes {vae.latent_channels}: encode it with this VAE"
        )
    if vae.latent_channels != channels or vae.latent_dim != 3:
        raise SteerXError(f"this {name} does not fit the model, which needs a video VAE of {channels} channels")
    family, network = type(latent_format).__name__, type(getattr(vae, "first_stage_model", None)).__name__
    owner = next((owner for owner, kind in LOOKALIKES.items() if kind == network), family)
    if family in LOOKALIKES and owner != family:
        raise SteerXError(f"this {name} does not fit the model: it is for {owner}, not {family}")
    if isinstance(ratios := getattr(vae, "upscale_ratio", None), tuple) and callable(ratios[0]):
        check_made_size(video.shape[4] * ratios[2], video.shape[3] * ratios[1], ratios[0](video.shape[2]))
