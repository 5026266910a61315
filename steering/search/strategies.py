"""Strategies turn a budget of K plain runs into a plan for the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .auto import auto
from .host import Host
from .plan import Plan
from .potentials import POTENTIALS
from .resamplers import RESAMPLERS
from .schedules import scheduled
from .selection import Checkpoint, resample


@dataclass(frozen=True)
class Settings:
    """The paper's settings. The defaults are those for 4D; its lambda of 10 is 0.27 spreads of its reward."""

    lambda_: float = 0.27
    in_spreads: bool = True
    potential: str = "max"
    schedule: str | tuple[int, ...] = "early"  # a name, or the steps themselves
    checkpoints: int = 2  # M, for a named schedule
    resampler: str = "multinomial"


def best_of_n(host: Host, particles: int, settings: Settings) -> Plan:
    return Plan(particles)


def steerx(host: Host, particles: int, settings: Settings) -> Plan:
    """Algorithm 1 for a stochastic sampler. Copies would never part under any other, which gets Algorithm 2."""
    if isinstance(settings.schedule, str):
        steps = scheduled(settings.schedule, settings.checkpoints, host.noise_levels)
    else:
        steps = sorted(set(settings.schedule))
    select = partial(resample, RESAMPLERS[settings.resampler], 0.0 if host.stochastic else 1.0)
    checkpoints = tuple(Checkpoint(step, particles, select) for step in steps)
    return Plan(particles, checkpoints, POTENTIALS[settings.potential], settings.lambda_, settings.in_spreads)


STRATEGIES: dict[str, Callable[[Host, int, Settings], Plan]] = {
    "auto": lambda host, particles, _: auto(host, particles),
    "steerx": steerx,
    "best-of-n": best_of_n,
}


def make_plan(strategy: str, host: Host, particles: int, settings: Settings) -> Plan:
    """With one particle, every strategy is a plain run."""
    return STRATEGIES[strategy](host, particles, settings) if particles > 1 else Plan(1)
