"""A variance-preserving model and its scheduler, seen as a flow model's.

Such a model works on a x0 + s noise, with a^2 + s^2 = 1, and predicts v = a noise - s x0. Divided by a + s, that is a
flow's (1 - sigma) x0 + sigma noise with sigma = s / (a + s). The change of variables is exact, holds where a is 0, and
lets previews, forks and ComfyUI's samplers treat every family alike.
"""

import math
from typing import Any

import torch
from torch import Tensor

DDIM, DPM = "CogVideoXDDIMScheduler", "CogVideoXDPMScheduler"


def signal_and_noise(sigma: Tensor) -> tuple[Tensor, Tensor]:
    """a and s."""
    norm = torch.hypot(1 - sigma, sigma)
    return (1 - sigma) / norm, sigma / norm


class FlowView:
    """One of CogVideoX's schedulers behind the interface of a flow scheduler. A copy carries the solver's history."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler, self.config = scheduler, scheduler.config
        signal, noise = scheduler.alphas_cumprod.sqrt(), (1 - scheduler.alphas_cumprod).sqrt()
        self.trained_sigmas: Tensor = (noise / (signal + noise)).float()  # [1000], for each of the model's timesteps
        self.set_begin_index(0)

    def set_timesteps(self, steps: int) -> None:
        self.scheduler.set_timesteps(steps)
        self.sigmas = torch.cat([self.trained_sigmas[self.scheduler.timesteps[:steps]], torch.zeros(1)])
        self.timesteps = 1000 * self.sigmas[:-1]
        self.init_noise_sigma = 1 / sum(signal_and_noise(self.sigmas[0]))

    def set_begin_index(self, step: int) -> None:
        self.step_index = step
        self.last_prediction: Tensor | None = None

    def noise(self, shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        """Drawn with time before channels, as the pipeline's is."""
        return torch.randn(shape[0], shape[2], shape[1], *shape[3:], generator=generator).transpose(1, 2)

    def step(
        self, velocity: Tensor, timestep: Tensor, x: Tensor, generator: torch.Generator, return_dict: bool
    ) -> tuple[Tensor]:
        step, times = self.step_index, self.scheduler.timesteps
        signal, noise = signal_and_noise(self.sigmas[step])
        sample = (signal + noise) * x
        v = (velocity - (noise - signal) * sample) / (signal + noise)
        sample, v = sample.transpose(1, 2), v.transpose(1, 2)
        if type(self.scheduler).__name__ == DPM:
            before = None if self.last_prediction is None else times[step - 1]
            sample, self.last_prediction = self.scheduler.step(
                v, self.last_prediction, times[step], before, sample, generator=generator, return_dict=False
            )
        else:
            sample = self.scheduler.step(v, times[step], sample, return_dict=False)[0]
        self.step_index += 1
        return (sample.transpose(1, 2) / sum(signal_and_noise(self.sigmas[step + 1])),)

    def with_dpm(self) -> "FlowView":
        import diffusers

        return FlowView(getattr(diffusers, DPM).from_config(dict(self.config), timestep_spacing="trailing"))


def dynamic_cfg(cfg: float, timestep: int, steps: int) -> float:
    """CogVideoX's guidance at one of the model's own timesteps: from 1 to 1 + cfg.

    The pipeline puts the timestep where a count of steps was meant, so that the scale jumps about instead of rising.
    The paper's results were made that way.
    """
    return 1 + cfg * (1 - math.cos(math.pi * ((steps - timestep) / steps) ** 5.0)) / 2 if cfg > 1 else cfg


def trained_timestep(trained_sigmas: Tensor, sigma: Tensor) -> Tensor:
    """The model's own timesteps [B] that are nearest to sigma [B]."""
    return (trained_sigmas.to(sigma.device) - sigma[:, None]).abs().argmin(1)
