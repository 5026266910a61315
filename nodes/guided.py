"""A steered run on ComfyUI's noise, guider, sampler and VAE."""

import copy
from functools import partial
from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..steering.judge import Judge
from ..steering.report import Report
from ..steering.rewards.score import Reward
from ..steering.steer import Steering, steer
from . import host
from .replay import GuiderHost
from .reward import or_rigidity

Latent = dict[str, Any]  # ComfyUI's LATENT


def steer_guider(
    noise: Any,
    guider: Any,
    sampler: Any,
    sigmas: Tensor,
    latent: Latent,
    vae: Any,
    reward: Reward | None,
    steering: Steering,
) -> tuple[Latent, Latent, Report]:
    """The winner, its last clean prediction, and the report."""
    app = host.current()
    latent = app.fitted(guider.model_patcher, latent)
    if len(sigmas) < 2:  # no step is taken, so there is nothing to choose
        steering = Steering(steering.strategy, 1)
    if steering.particles > 1:
        check_video(video_of(latent["samples"]), vae)

    monitor = app.monitor(guider.model_patcher)
    replay = GuiderHost(guider, sampler, sigmas, latent, partial(noise_of, noise, latent), monitor.preview)
    judge = Judge(partial(decode, vae), or_rigidity(reward), app.cancels())
    winner, report = steer(replay, judge, steering, noise.seed, monitor.progress)
    output = latent | {"samples": winner.output.to(app.output_device())}
    return output, latent | {"samples": replay.denoised(winner)}, report


def noise_of(noise: Any, latent: Latent, seed: int) -> Any:
    """The user's kind of noise, from another seed."""
    if seed != noise.seed:
        noise = copy.copy(noise)
        noise.seed = seed
    return noise.generate_noise(latent)


def video_of(samples: Any) -> Tensor:
    """Models with sound hold the video first in a nested latent."""
    return samples.unbind()[0] if samples.is_nested else samples


def decode(vae: Any, samples: Any) -> Tensor:
    return vae.decode(video_of(samples)).flatten(0, -4)


def check_video(samples: Tensor, vae: Any) -> None:
    if samples.ndim != 5 or samples.shape[2] < 2:
        raise SteerXError(
            "steering needs a latent with a time axis, but this one holds a single image or a batch of them"
        )
    if len(samples) > 1:
        raise SteerXError(
            f"steering takes one video at a time, but this latent holds {len(samples)}; set its batch size to 1"
        )
    if vae.latent_channels != samples.shape[1] or vae.latent_dim != 3:
        raise SteerXError(f"this VAE does not fit the model, which needs a video VAE of {samples.shape[1]} channels")
