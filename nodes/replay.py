"""The search's host inside ComfyUI: it pauses, resumes and forks any guider and sampler, without knowing either.

Each stretch of a particle's run is one ordinary `guider.sample` call, which ends early at a checkpoint. To go on, the
sampler starts again and is served from the particle's tape until that runs out. This rebuilds its history and its
random state exactly, for no model call; and between calls ComfyUI is free to swap models.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import Progress
from .tape import Echo, Recording, Taped


@dataclass(frozen=True)
class Moment:
    """Where a sampler was paused. Tensors are on the CPU, in the model's space."""

    calls: int  # the length of the tape then
    x: Tensor
    x0: Tensor


@dataclass(frozen=True)
class Particle:
    noise_seed: int
    seed: int  # of the noise that the sampler adds as it goes
    first: int = 0  # the step at which its sampler starts
    origin: Tensor | None = None  # of a fork: the x0 that it noises afresh
    inherited: Moment | None = None  # of a copy: where it takes over its parent's noisy latent
    tape: tuple[Recording, ...] = ()
    step: int = -1
    pause: Moment | None = None
    output: Any = None  # in the VAE's space: x0 while paused, and the sample at the end
    last_x0: Any = None  # as the guider last showed it


class Paused(BaseException):
    """Leaves the sampler. It is no Exception, so that a sampler's own handlers let it pass."""


@dataclass
class GuiderHost:
    guider: Any
    sampler: Any
    sigmas: Tensor
    latent: dict[str, Any]
    noise: Callable[[int], Any]  # from a seed
    preview: Callable[[Any], None]

    @cached_property
    def noise_levels(self) -> list[float]:
        scaling = self.guider.model_patcher.get_model_object("model_sampling").noise_scaling
        shares = [
            [float(scaling(sigma, torch.tensor([noise]), torch.tensor([1 - noise]))) for noise in (1.0, 0.0)]
            for sigma in self.sigmas[:-1].cpu()
        ]
        return [noise / (noise + signal) for noise, signal in shares]

    @cached_property
    def stochastic(self) -> bool:
        """Found by trial, as it hangs on the sampler's options too: two seeds from one start, with no model call."""
        trials = [Trial(self.sampler), Trial(self.sampler)]
        for seed, trial in enumerate(trials):
            self.sample(trial, 0, 2 * seed, None)
        return not torch.equal(trials[0].path, trials[1].path)

    def sample(self, sampler: Any, noise_seed: int, seed: int, callback: Callable[..., None] | None) -> Any:
        # Making the noise here also leaves torch's own generator as the stock node leaves it.
        return self.guider.sample(
            self.noise(noise_seed),
            self.latent["samples"],
            sampler,
            self.sigmas.clone(),
            denoise_mask=self.latent.get("noise_mask"),
            callback=callback,
            disable_pbar=True,
            seed=seed,
        )

    def start(self, seed: int) -> Particle:
        return Particle(seed, seed)

    def advance(self, particle: Particle, step: int, progress: Progress) -> Particle:
        leg = Leg(self.sampler, particle, step if step < len(self.sigmas) - 2 else None)
        last_x0 = particle.last_x0

        def on_step(reached: int, x0: Any, x: Any, total: int) -> None:
            nonlocal last_x0
            last_x0 = x0
            self.preview(x0)
            progress(min(max(reached - particle.step, 0) / (step - particle.step), 1))

        output = self.sample(leg, particle.noise_seed, particle.seed, on_step)
        progress(1)
        last_x0 = None if last_x0 is None else last_x0.to("cpu")
        return replace(
            particle, tape=tuple(leg.tape), step=step, pause=leg.pause, output=output.to("cpu"), last_x0=last_x0
        )

    def denoised(self, particle: Particle) -> Any:
        if particle.last_x0 is None:
            return particle.output
        return self.guider.model_patcher.model.process_latent_out(particle.last_x0)

    def prediction(self, particle: Particle) -> Any:
        """A schedule that stops short of zero leaves noise in the sample, which is no fault of its geometry."""
        return particle.output if particle.pause or self.sigmas[-1] == 0 else self.denoised(particle)

    def fork(self, particle: Particle, seed: int, renoise: bool) -> Particle:
        if particle.pause is None:  # a sampler that reports no steps cannot be paused, and has run to its end
            return Particle(seed, seed)
        if renoise:
            return Particle(particle.noise_seed, seed, particle.step + 1, particle.pause.x0, step=particle.step)
        return replace(particle, seed=seed, inherited=particle.pause)


class StandIn:
    """Takes the place of the user's sampler in one `guider.sample` call."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def __getattr__(self, name: str) -> Any:
        return getattr(self.sampler, name)


class Trial(StandIn):
    """Runs the sampler against a model that costs nothing, and keeps a trace of where it went."""

    path: Tensor

    def sample(
        self, guider: Any, sigmas: Tensor, extra_args: dict[str, Any], _: Any, noise: Tensor, *rest: Any
    ) -> Tensor:
        echo = Echo(guider, extra_args)
        result = self.sampler.sample(echo, sigmas, extra_args, None, noise, *rest)
        self.path = torch.stack(echo.trace)
        return result


class Leg(StandIn):
    """Runs one particle on from where it was, to the step `stop` or to the end."""

    def __init__(self, sampler: Any, particle: Particle, stop: int | None) -> None:
        super().__init__(sampler)
        self.particle, self.stop = particle, stop
        self.tape = list(particle.tape)
        self.pause: Moment | None = None

    def sample(
        self,
        guider: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Callable[..., None],
        noise: Tensor,
        latent: Tensor,
        *rest: Any,
    ) -> Tensor:
        particle, levels = self.particle, sigmas[:-1].cpu()
        taped = Taped(guider, extra_args, self.tape, record=self.stop is not None)
        if particle.origin is not None:
            noise = renoised(guider.inner_model.model_sampling, sigmas[particle.first], particle, latent)

        def on_step(_: int, x0: Tensor, x: Tensor, total: int) -> None:
            if particle.inherited and taped.calls == particle.inherited.calls:
                x.copy_(particle.inherited.x)  # the sampler goes on from this very tensor
            if taped.calls <= len(particle.tape):
                return
            # Told by the noise level, since adaptive samplers count steps of their own.
            step = particle.first + int((levels[particle.first :] - taped.sigma).abs().argmin())
            callback(step, x0, x, len(levels))
            if self.stop is not None and step >= self.stop:
                if x0.shape != latent.shape:
                    raise SteerXError(
                        "this sampler makes the video piece by piece, and cannot be paused: use best-of-n"
                    )
                self.pause = Moment(taped.calls, x.to("cpu", copy=True), x0.to("cpu", copy=True))
                raise Paused

        try:  # uni_pc writes into its sigmas, hence the clone
            return self.sampler.sample(
                taped, sigmas[particle.first :].clone(), extra_args, on_step, noise, latent, *rest
            )
        except Paused:
            assert self.pause
            return self.pause.x0.to(noise.device, copy=True)


def renoised(model_sampling: Any, sigma: Tensor, particle: Particle, latent: Tensor) -> Tensor:
    """The noise that the sampler, mixing it with the user's latent, turns into the particle's origin noised afresh."""
    assert particle.origin is not None
    fresh = torch.randn(particle.origin.shape, generator=torch.Generator().manual_seed(particle.seed))
    zeros, ones = torch.zeros_like(latent), torch.ones_like(latent)
    offset = model_sampling.noise_scaling(sigma, zeros.clone(), particle.origin.to(latent) - latent)
    return fresh.to(latent) + offset / model_sampling.noise_scaling(sigma, ones, zeros)
