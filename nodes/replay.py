"""The search's host inside ComfyUI: it pauses, resumes and forks any guider and sampler, without knowing either.

Each leg of a particle's run is one ordinary `guider.sample` call, which ends early at a checkpoint. To go on, the
sampler starts again and is served from the particle's tape until that runs out. This rebuilds its history and its
random state exactly, for no model call; and between calls ComfyUI is free to swap models. From one stage to the next
a particle passes as it would between two stock nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import Progress, portion
from . import host
from .caches import Caches, CacheState
from .closures import Closures, Memories
from .job import Job, derived
from .latents import video_of
from .stages import Stretch
from .tape import Echo, Recording, Taped


@dataclass(frozen=True)
class Moment:
    """Where a sampler was paused, or ended its stage. Tensors are on the CPU, in the model's space."""

    calls: int  # the length of the tape then
    x: Tensor
    x0: Tensor
    noise: Tensor  # what the model took for the noise in its input
    caches: CacheState


def moment(calls: int, x: Tensor, x0: Tensor, noise: Tensor, caches: CacheState) -> Moment:
    return Moment(calls, x.to("cpu", copy=True), x0.to("cpu", copy=True), noise.cpu(), caches)


@dataclass(frozen=True)
class Run:
    """How a particle's sampler is started, and the model calls that it has made since."""

    stage: int = 0
    first: int = 0  # the step at which it starts
    handed: Any = None  # the last stage's output, which it takes as its latent, with no noise
    origin: Tensor | None = None  # or what it starts from, in the model's space, while the latent stays the user's
    fresh: int | None = None  # of a fork: the seed of the noise that is added to the origin
    renoise: float = 1.0  # the share of that noise
    old_noise: Tensor | float = 0.0  # and the rest, from its parent
    inherited: Moment | None = None  # of a copy: where it takes over its parent's noisy latent
    tape: tuple[Recording, ...] = ()


@dataclass(frozen=True)
class Particle:
    noise_seed: int
    seed: int  # of the noise that the sampler adds as it goes
    forked: bool = False
    run: Run = Run()
    step: int = -1
    pause: Moment | None = None
    output: Any = None  # in the VAE's space: x0 while paused, and the sample at the end of a stage
    last_x0: Any = None  # as the guider last showed it
    memories: Memories = field(default_factory=dict)  # of the model's patches


class Paused(BaseException):
    """Leaves the sampler. It is no Exception, so that a sampler's own handlers let it pass."""


@dataclass
class GuiderHost:
    job: Job
    preview: Callable[[Any], None]
    mends_mask: bool = False  # a stock chain takes a stage's noisy output for what the mask keeps; this does not
    mends_seeds: bool = False  # stock nodes that share a seed add the same noise again; these stages do not

    @property
    def stretches(self) -> list[Stretch]:
        return self.job.stretches

    @cached_property
    def stages(self) -> list[int]:
        """A model that holds several experts says where it swaps them."""
        steps = set()
        for stretch in self.stretches:
            swaps: Any = getattr(stretch.guider.model_patcher.model, "swaps", lambda sigmas: [])
            steps |= {stretch.first + step for step in (0, *swaps(stretch.sigmas))}
        return sorted(steps - {0})

    @cached_property
    def closures(self) -> Closures:
        return Closures(stretch.guider for stretch in self.stretches)

    @cached_property
    def noise_levels(self) -> list[float]:
        levels = []
        for stretch in self.stretches:
            scaling = stretch.guider.model_patcher.get_model_object("model_sampling").noise_scaling
            for sigma in stretch.sigmas[:-1].cpu():
                noise, signal = (float(scaling(sigma, torch.tensor([n]), torch.tensor([1 - n]))) for n in (1.0, 0.0))
                levels.append(noise / (noise + signal))
        return levels

    @cached_property
    def stochastic(self) -> bool:
        """Found by trial, as it hangs on the sampler's options too: two seeds from one start, with no model call."""
        whole = replace(self.stretches[0], last=self.stretches[-1].last)
        trials = [Trial(self.job.sampler), Trial(self.job.sampler)]
        for seed, trial in enumerate(trials):
            self.sample(whole, trial, Particle(0, 2 * seed), None)
        return not torch.equal(trials[0].path, trials[1].path)

    def sample(self, stretch: Stretch, sampler: Any, particle: Particle, callback: Callable[..., None] | None) -> Any:
        # Making the noise here also leaves torch's own generator as the stock node leaves it.
        noise, handed = self.job.noise_of(particle.noise_seed), particle.run.handed
        return stretch.guider.sample(
            noise if handed is None else noise * 0,
            self.job.latent["samples"] if handed is None else handed,
            sampler,
            stretch.sigmas.clone(),
            denoise_mask=self.job.latent.get("noise_mask"),
            callback=callback,
            disable_pbar=True,
            seed=particle.seed,
        )

    def start(self, seed: int) -> Particle:
        return Particle(seed, seed)

    def advance(self, particle: Particle, step: int, progress: Progress) -> Particle:
        began = particle.step
        if step < 0:  # a schedule of no steps
            return self.leg(particle, step, progress)
        while particle.step < step:
            if particle.step == self.stretches[particle.run.stage].last:
                particle = self.handed_over(particle)
            stop = min(step, self.stretches[particle.run.stage].last)
            shares = [(reached - began) / (step - began) for reached in (particle.step, stop)]
            particle = self.leg(particle, stop, portion(progress, *shares))
        return particle

    def handed_over(self, particle: Particle) -> Particle:
        """The particle at the start of the next stage."""
        stage = particle.run.stage + 1
        run = Run(stage, particle.step + 1, handed=self.job.passed_on(particle.output))
        if self.mends_mask and particle.pause:
            run = replace(run, handed=None, origin=particle.pause.x)
        seed = derived(particle.seed, "stage") if particle.forked or self.mends_seeds else self.stretches[stage].seed
        return replace(particle, seed=seed, run=run, pause=None)

    def leg(self, particle: Particle, step: int, progress: Progress) -> Particle:
        """Run on within one stage. Its last step is run to the end, so that its model is not needed again."""
        run = particle.run
        stretch = self.stretches[run.stage]
        lone = run.fresh is not None and run.first == stretch.last
        sampler = host.current().for_one_step(self.job.sampler) if lone else self.job.sampler
        leg = Leg(sampler, particle, stretch.first, step if step < stretch.last else None)
        last_x0 = particle.last_x0

        def on_step(reached: int, x0: Any, x: Any, total: int) -> None:
            nonlocal last_x0
            last_x0 = x0
            self.preview(x0)
            progress(min(max(reached - particle.step, 0) / (step - particle.step), 1))

        with self.closures.recalled(particle.memories) as memories:
            output = self.sample(stretch, leg, particle, on_step).to("cpu")
        progress(1)
        last_x0 = None if last_x0 is None else last_x0.to("cpu")
        run = replace(run, tape=tuple(leg.tape)) if step < stretch.last else Run(run.stage)
        return replace(particle, run=run, step=step, pause=leg.pause, output=output, last_x0=last_x0, memories=memories)

    def denoised(self, particle: Particle) -> Any:
        if particle.last_x0 is None:
            return particle.output
        return self.stretches[particle.run.stage].guider.model_patcher.model.process_latent_out(particle.last_x0)

    def prediction(self, particle: Particle) -> Any:
        """A stage that stops short of zero leaves noise in the sample, which is no fault of its geometry."""
        stretch = self.stretches[particle.run.stage]
        paused = particle.pause and particle.step < stretch.last
        return particle.output if paused or stretch.sigmas[-1] == 0 else self.denoised(particle)

    def video(self, particle: Particle) -> Tensor:
        return video_of(self.prediction(particle))

    def shed(self, particle: Particle) -> Particle:
        return replace(particle, pause=particle.pause and replace(particle.pause, caches=CacheState()), memories={})

    def fork(self, particle: Particle, seed: int, renoise: float) -> Particle:
        if particle.pause is None:  # a sampler that reports no steps cannot be paused, and has run to its end
            return Particle(seed, seed)
        child, first = replace(particle, seed=seed, forked=True), particle.step + 1
        if not renoise:
            return replace(child, run=replace(particle.run, inherited=particle.pause))
        stage = sum(stretch.first <= first for stretch in self.stretches[1:])
        run = Run(stage, first, origin=particle.pause.x0, fresh=derived(seed, "fork"))
        if renoise < 1:
            run = replace(run, renoise=renoise, old_noise=(1 - renoise**2) ** 0.5 * particle.pause.noise)
        # What its parent cached fits no other noise.
        return replace(self.shed(child), run=run, output=self.prediction(particle))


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
    """Runs one particle on from where it was, to the step `stop` or to the end of its stage."""

    def __init__(self, sampler: Any, particle: Particle, stage_start: int, stop: int | None) -> None:
        super().__init__(sampler)
        self.run, self.stage_start, self.stop = particle.run, stage_start, stop
        self.caches = particle.pause.caches if particle.pause else CacheState()
        self.tape = list(particle.run.tape)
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
        run = self.run
        sigmas = sigmas[run.first - self.stage_start :]
        levels = sigmas[:-1].cpu()
        taped = Taped(guider, extra_args, self.tape, record=self.stop is not None)
        caches = Caches(guider, extra_args["model_options"])
        sampling = guider.inner_model.model_sampling
        if run.origin is not None:
            noise = first_noise(run, sampling, sigmas[0], latent)
        latest: tuple[Tensor, Tensor] | None = None  # x0, and the noise that went with it

        def on_step(_: int, x0: Tensor, x: Tensor, total: int) -> None:
            nonlocal latest
            if taped.seen:
                latest = x0, noise_in(*taped.seen, sampling, torch.tensor(taped.sigma))
            if run.inherited and taped.calls == run.inherited.calls:
                x.copy_(run.inherited.x)  # the sampler goes on from this very tensor
            if taped.calls <= len(run.tape):
                return
            # Told by the noise level, since adaptive samplers count steps of their own.
            step = run.first + int((levels - taped.sigma).abs().argmin())
            callback(step, x0, x, run.first + len(levels))
            if self.stop is not None and step >= self.stop:
                if x0.shape != latent.shape:
                    raise SteerXError(
                        "this sampler makes the video piece by piece, and cannot be paused: use best-of-n"
                    )
                assert latest
                self.pause = moment(taped.calls, x, *latest, caches.save())
                raise Paused

        caches.load(self.caches)
        try:  # uni_pc writes into its sigmas, hence the clone
            result = self.sampler.sample(taped, sigmas.clone(), extra_args, on_step, noise, latent, *rest)
        except Paused:
            assert self.pause
            return self.pause.x0.to(noise.device, copy=True)
        finally:
            caches.clear()
        if self.stop is None and latest is not None and latest[0].shape == latent.shape:
            self.pause = moment(taped.calls, result, *latest, CacheState())
        return result


def noise_in(x: Tensor, x0: Tensor, model_sampling: Any, sigma: Tensor) -> Tensor:
    """The noise that, mixed with x0 at `sigma`, gives x."""
    zeros = torch.zeros_like(x)
    clean = model_sampling.noise_scaling(sigma, zeros.clone(), x0)
    return (x - clean) / model_sampling.noise_scaling(sigma, torch.ones_like(x), zeros)


def first_noise(run: Run, model_sampling: Any, sigma: Tensor, latent: Tensor) -> Tensor:
    """The noise that the sampler, mixing it with the user's latent, turns into the run's origin, noised if a fork."""
    assert run.origin is not None
    noise = -noise_in(torch.zeros_like(latent), run.origin.to(latent) - latent, model_sampling, sigma)
    if run.fresh is None:
        return noise
    fresh = torch.randn(run.origin.shape, generator=torch.Generator().manual_seed(run.fresh))
    return noise + (run.renoise * fresh + run.old_noise).to(latent)
