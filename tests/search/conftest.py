"""A toy diffusion whose answers are known in closed form: the data are N(MEAN, DEVIATION^2), on one axis."""

import math
import random
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest
import torch

from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.search.loop import search
from comfyui_steerx.steering.search.strategies import Settings, make_plan

MEAN, DEVIATION = 0.5, 1.0


@dataclass(frozen=True)
class Toy:
    x: float  # (1 - sigma) x0 + sigma noise, at `step`
    step: int
    seed: int


@dataclass
class ToyHost:
    """Both samplers are exact: the stochastic one draws from the true reverse kernel, the other follows the flow."""

    stochastic: bool = True
    steps: int = 20
    shift: float = 3.0
    stages: tuple = ()
    size: float = 8.0  # how strong the signal of its video is: a larger one shows at a higher noise level
    calls: int = 0
    legs: list = field(default_factory=list)
    forks: list = field(default_factory=list)

    @property
    def noise_levels(self):
        return [self.sigma(step) for step in range(self.steps)]

    def sigma(self, step):
        t = 1 - step / self.steps
        return self.shift * t / (1 + (self.shift - 1) * t)

    def marginal(self, step):
        sigma = self.sigma(step)
        return (1 - sigma) * MEAN, math.hypot((1 - sigma) * DEVIATION, sigma)

    def start(self, seed):
        return Toy(random.Random(seed).gauss(0, 1), -1, seed)

    def advance(self, particle, step, progress):
        self.legs.append((particle.step, step))
        self.calls += step - particle.step
        now, then = max(particle.step, 0), self.steps if step == self.steps - 1 else step
        progress(1)
        if now == then:
            return replace(particle, step=then)
        (mean, deviation), (next_mean, next_deviation) = self.marginal(now), self.marginal(then)
        correlation = (1 - self.sigma(now)) / (1 - self.sigma(then)) * next_deviation / deviation
        correlation = correlation if self.stochastic else 1
        noise = random.Random(particle.seed * 1000 + then).gauss(0, 1)
        z = correlation * (particle.x - mean) / deviation + math.sqrt(1 - correlation**2) * noise
        return replace(particle, x=next_mean + next_deviation * z, step=then)

    def prediction(self, particle):
        mean, deviation = self.marginal(particle.step)
        return MEAN + (1 - self.sigma(particle.step)) * (DEVIATION / deviation) ** 2 * (particle.x - mean)

    def video(self, particle):
        """Three frames, as large as the exact prediction of a Gaussian of deviation `size` would be."""
        signal = (1 - self.sigma(particle.step)) * self.size
        return torch.arange(3.0).view(1, 1, 3) * signal / math.hypot(signal, self.sigma(particle.step))

    def shed(self, particle):
        return replace(particle, seed=None)  # without which it cannot advance

    def fork(self, particle, seed, renoise):
        self.forks.append(renoise)
        if not renoise:
            return replace(particle, seed=seed)
        # The noise is scaled so that the marginal stays exact; noising the mean x0 alone would narrow it.
        sigma, deviation = self.sigma(particle.step), self.marginal(particle.step)[1]
        explained = ((1 - sigma) * DEVIATION) ** 2 / deviation
        noise = math.sqrt(deviation**2 - explained**2) * random.Random(seed).gauss(0, 1)
        return Toy((1 - sigma) * self.prediction(particle) + noise, particle.step, seed)


@pytest.fixture
def toy_host():
    return ToyHost


@pytest.fixture
def run():
    def run(host, reward, strategy="steerx", particles=4, seed=0, progress=silent, **settings):
        plan = make_plan(strategy, host, particles, Settings(**settings))
        return search(host, lambda x0, _: SimpleNamespace(value=reward(x0)), plan, seed, progress)

    return run
