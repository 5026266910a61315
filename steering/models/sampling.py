"""The search's host for the command: a video model under its own diffusers scheduler."""

import copy
import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError, within_memory
from ...reconstruction.progress import Progress, each
from .flow_view import FlowView, dynamic_cfg, trained_timestep
from .image import first_frame
from .lora import Lora
from .parts import working_memory
from .residence import free_memory
from .video_model import VideoModel

RESERVE = 2**30  # bytes of the device left free, beyond a denoiser's working memory


@dataclass(frozen=True)
class Particle:
    """Paused after the model call of `step`, and before the solver has used it. Tensors are on the CPU."""

    x: Tensor
    velocity: Tensor | None  # None before the first call, and at the end
    step: int
    scheduler: Any  # with the solver's history
    random_state: Tensor
    image: Tensor | None = None  # the first frame's latent, which the pipeline draws with the seed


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
        image: Tensor | None = None,  # [H, W, 3] from 0 to 1
        lora: Lora | None = None,
        dynamic: bool = False,  # CogVideoX's dynamic cfg
        tiny_decoder: nn.Module | None = None,
    ) -> None:
        denoiser = model.denoiser
        denoiser.check_image(image is not None)
        if negative and denoiser.takes_guidance:
            raise SteerXError("this model takes no negative prompt: its guidance is built in")
        self.model, self.shape, self.cfg, self.device = model, shape, cfg, device
        self.lora, self.dynamic, self.tiny_decoder = lora or Lora(), dynamic, tiny_decoder
        self.scheduler = copy.deepcopy(model.scheduler)
        self.scheduler.set_timesteps(steps, **({"sigmas": model.spacing(steps)} if model.spacing else {}))
        self.noise_levels: list[float] = self.scheduler.sigmas[:steps].tolist()
        self.stages = denoiser.swaps(self.scheduler.timesteps[:steps])
        encoder = self.on_device(model.text_encoder)
        prompts = [prompt] if cfg == 1 or denoiser.takes_guidance else [prompt, negative]
        self.contexts = [encoder(text) for text in prompts]
        self.image = None if image is None else self.encode(image)

    def on_device(self, part: Any) -> Any:
        """Only the part that is working takes up the device's memory, and only as much of it as is free."""
        residence = self.model.residence
        if not residence.holds(part):
            residence.clear()
            residence.place(part, self.device, free_memory(self.device) - working_memory(self.shape) - RESERVE)
        return part

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and deviation [1, C, 1, h, w] of the picture's latent."""
        height, width = (side * self.model.format.pixels for side in self.shape[3:])
        video = first_frame(image, width, height).movedim(-1, 0)[None] * 2 - 1
        posterior = self.on_device(self.model.vae).posterior(video.to(self.device, self.model.dtypes.vae))
        return posterior.mean.float().cpu(), posterior.std.float().cpu()

    @cached_property
    def stochastic(self) -> bool:
        x = torch.ones(1, 1, 1, 2, 2)
        steps = [solve(self.solver_at(0), 0, x, x / 2, torch.Generator().manual_seed(seed)) for seed in (0, 1)]
        return not torch.equal(*steps)

    def solver_at(self, step: int) -> Any:
        scheduler = copy.deepcopy(self.scheduler)
        scheduler.set_begin_index(step)
        return scheduler

    def noise(self, generator: torch.Generator) -> Tensor:
        if isinstance(self.scheduler, FlowView):
            return self.scheduler.noise(self.shape, generator)
        return torch.randn(self.shape, generator=generator)

    def start(self, seed: int) -> Particle:
        generator, image = torch.Generator().manual_seed(seed), None
        if self.image is not None:
            mean, deviation = self.image
            image = mean + deviation * torch.randn(mean.shape, generator=generator)
        x = self.noise(generator) * getattr(self.scheduler, "init_noise_sigma", 1)
        return Particle(x, None, -1, self.solver_at(0), generator.get_state(), image)

    def advance(self, particle: Particle, step: int, progress: Progress) -> Particle:
        scheduler, generator = copy.deepcopy(particle.scheduler), torch.Generator().set_state(particle.random_state)
        x, velocity = particle.x, particle.velocity
        for i in each(range(particle.step + 1, step + 1), progress):
            if velocity is not None:
                x = solve(scheduler, i - 1, x, velocity, generator)
            velocity = self.velocity(x, scheduler.timesteps[i], particle.image)
        if step == len(self.noise_levels) - 1 and velocity is not None:
            x, velocity = solve(scheduler, step, x, velocity, generator), None
        return Particle(x, velocity, step, scheduler, generator.get_state(), particle.image)

    def velocity(self, x: Tensor, timestep: Tensor, image: Tensor | None = None) -> Tensor:
        denoiser, cfg = self.model.denoiser, self.cfg
        self.on_device(denoiser.expert(timestep))
        if self.dynamic:
            own = trained_timestep(self.scheduler.trained_sigmas, timestep[None] / 1000)
            cfg = dynamic_cfg(cfg, int(own), len(self.noise_levels))
        x, timestep = x.to(self.device), timestep.to(self.device).expand(len(x))
        extras = {} if image is None else {"image": image.to(self.device)}
        if denoiser.takes_guidance:
            extras["guidance"] = x.new_full((len(x),), cfg)
        with self.lora.applied():
            wanted, *unwanted = (denoiser(x, timestep, context, **extras).float().cpu() for context in self.contexts)
        return unwanted[0] + cfg * (wanted - unwanted[0]) if unwanted else wanted

    def prediction(self, particle: Particle) -> Tensor:
        if particle.velocity is None:
            return particle.x
        return particle.x - self.noise_levels[particle.step] * particle.velocity

    video = prediction

    def shed(self, particle: Particle) -> Particle:
        return replace(particle, scheduler=None)

    def fork(self, particle: Particle, seed: int, renoise: float) -> Particle:
        generator, step = torch.Generator().manual_seed(seed), particle.step
        noise = self.noise(generator)
        if not renoise:
            return replace(particle, random_state=generator.get_state())
        x0 = self.prediction(particle)
        if renoise < 1 and particle.velocity is not None:
            noise = renoise * noise + (1 - renoise**2) ** 0.5 * (x0 + particle.velocity)
        x = x0.lerp(noise, self.noise_levels[step + 1])
        return Particle(x, None, step, self.solver_at(step + 1), generator.get_state(), particle.image)

    def decode(self, latent: Tensor) -> Tensor:
        """Frames [T, H, W, 3] from 0 to 1."""
        vae = self.on_device(self.model.vae)
        latent = self.model.format.for_vae(latent).to(self.device, self.model.dtypes.vae)

        def tiled() -> Tensor:
            vae.vae.enable_tiling()  # and so it stays, since every later clip is as large
            return vae.decode(latent)

        video = within_memory(lambda: vae.decode(latent), tiled)[0]
        return video.permute(1, 2, 3, 0).float().cpu().div_(2).add_(0.5).clamp_(0, 1)

    def preview(self, latent: Tensor) -> Tensor:
        """Frames to judge: the tiny decoder's, where there is one."""
        if self.tiny_decoder is None:
            return self.decode(latent)
        shown = latent[0, :, self.model.format.lead :]
        return self.on_device(self.tiny_decoder)(shown.to(self.device, self.model.dtypes.denoiser))


def solve(scheduler: Any, step: int, x: Tensor, velocity: Tensor, generator: torch.Generator) -> Tensor:
    noise = {"generator": generator} if "generator" in inspect.signature(scheduler.step).parameters else {}
    return scheduler.step(velocity, scheduler.timesteps[step], x, return_dict=False, **noise)[0]
