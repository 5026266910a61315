"""The search's host for the command: a video model under its own diffusers scheduler."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ...reconstruction.progress import Progress, each
from .video_model import VideoModel


@dataclass(frozen=True)
class Particle:
    """Paused after the model call of `step`, and before the solver has used it. Tensors are on the CPU."""

    x: Tensor
    velocity: Tensor | None  # None before the first call, and at the end
    step: int
    scheduler: Any  # with the solver's history
    random_state: Tensor


class SchedulerHost:
    def __init__(
        self,
        model: VideoModel,
        prompt: str,
        negative: str,
        shape: tuple[int, ...],
        steps: int,
        cfg: float,
        device: torch.device,
    ) -> None:
        self.model, self.shape, self.cfg, self.device = model, shape, cfg, device
        self.scheduler = copy.deepcopy(model.scheduler)
        self.scheduler.set_timesteps(steps)
        self.noise_levels: list[float] = self.scheduler.sigmas[:steps].tolist()
        experts = [model.denoiser.expert(timestep) for timestep in self.scheduler.timesteps]  # type: ignore[operator]
        self.stages = [step for step in range(1, steps) if experts[step] is not experts[step - 1]]
        self.working: nn.Module | None = None
        encoder = self.on_device(model.text_encoder)
        self.contexts = [encoder(text) for text in ([prompt] if cfg == 1 else [prompt, negative])]

    def on_device(self, part: Any) -> Any:
        """Only the part that is working takes up the device's memory."""
        if part is not self.working:
            if self.working is not None:
                self.working.cpu()
            self.working = part.to(self.device)
        return part

    @cached_property
    def stochastic(self) -> bool:
        x = torch.ones(1, 1, 1, 2, 2)
        steps = [solve(self.solver_at(0), 0, x, x / 2, torch.Generator().manual_seed(seed)) for seed in (0, 1)]
        return not torch.equal(*steps)

    def solver_at(self, step: int) -> Any:
        scheduler = copy.deepcopy(self.scheduler)
        scheduler.set_begin_index(step)
        return scheduler

    def start(self, seed: int) -> Particle:
        generator = torch.Generator().manual_seed(seed)
        return Particle(
            torch.randn(self.shape, generator=generator), None, -1, self.solver_at(0), generator.get_state()
        )

    def advance(self, particle: Particle, step: int, progress: Progress) -> Particle:
        scheduler, generator = copy.deepcopy(particle.scheduler), torch.Generator().set_state(particle.random_state)
        x, velocity = particle.x, particle.velocity
        for i in each(range(particle.step + 1, step + 1), progress):
            if velocity is not None:
                x = solve(scheduler, i - 1, x, velocity, generator)
            velocity = self.velocity(x, scheduler.timesteps[i])
        if step == len(self.noise_levels) - 1 and velocity is not None:
            x, velocity = solve(scheduler, step, x, velocity, generator), None
        return Particle(x, velocity, step, scheduler, generator.get_state())

    def velocity(self, x: Tensor, timestep: Tensor) -> Tensor:
        denoiser = self.on_device(self.model.denoiser)
        x, timestep = x.to(self.device), timestep.to(self.device).expand(len(x))
        wanted, *unwanted = (denoiser(x, timestep, context).float().cpu() for context in self.contexts)
        return unwanted[0] + self.cfg * (wanted - unwanted[0]) if unwanted else wanted

    def prediction(self, particle: Particle) -> Tensor:
        if particle.velocity is None:
            return particle.x
        return particle.x - self.noise_levels[particle.step] * particle.velocity

    def fork(self, particle: Particle, seed: int, renoise: bool) -> Particle:
        fresh, step = self.start(seed), particle.step
        if not renoise:
            return replace(particle, random_state=fresh.random_state)
        x = self.prediction(particle).lerp(fresh.x, self.noise_levels[step + 1])
        return Particle(x, None, step, self.solver_at(step + 1), fresh.random_state)

    def decode(self, latent: Tensor) -> Tensor:
        """Frames [T, H, W, 3] from 0 to 1."""
        latent = self.model.format.for_vae(latent).to(self.device, self.model.dtypes.vae)
        video = self.on_device(self.model.vae).decode(latent)[0]
        return video.permute(1, 2, 3, 0).float().cpu().div_(2).add_(0.5).clamp_(0, 1)


def solve(scheduler: Any, step: int, x: Tensor, velocity: Tensor, generator: torch.Generator) -> Tensor:
    noise = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}
    return scheduler.step(velocity, scheduler.timesteps[step], x, return_dict=False, **noise)[0]
