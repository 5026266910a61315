"""Strategies turn a budget of K plain runs into a plan for the loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .host import Host
from .potentials import POTENTIALS, Potential, importance
from .resamplers import RESAMPLERS
from .schedules import scheduled, when_formed
from .selection import Checkpoint, Move, beam, resample

LATE_BEAM = (0.2, 0.35, 0.5, 0.7)  # shares of the steps: fork at the first, refork at the next, keep one at the last


@dataclass(frozen=True)
class Settings:
    """The paper's settings. The defaults are those for 4D; its lambda of 10 is 0.27 spreads of its reward."""

    lambda_: float = 0.27
    in_spreads: bool = True
    potential: str = "max"
    schedule: str | tuple[int, ...] = "early"  # a name, or the steps themselves
    checkpoints: int = 2  # M, for a named schedule
    resampler: str = "multinomial"


@dataclass(frozen=True)
class Plan:
    starts: int
    checkpoints: tuple[Checkpoint, ...] = ()
    potential: Potential = importance
    lambda_: float = 1.0
    in_spreads: bool = False


def best_of_n(host: Host, particles: int, settings: Settings) -> Plan:
    return Plan(particles)


def steerx(host: Host, particles: int, settings: Settings) -> Plan:
    """Algorithm 1 for a stochastic sampler. Copies would never part under any other, which gets Algorithm 2."""
    if isinstance(settings.schedule, str):
        steps = scheduled(settings.schedule, settings.checkpoints, host.noise_levels)
    else:
        steps = sorted(set(settings.schedule))
    move: Move = "copy" if host.stochastic else "renoise"
    select = partial(resample, RESAMPLERS[settings.resampler], move)
    checkpoints = tuple(Checkpoint(step, particles, select) for step in steps)
    return Plan(particles, checkpoints, POTENTIALS[settings.potential], settings.lambda_, settings.in_spreads)


def auto(host: Host, particles: int, settings: Settings) -> Plan:
    """One particle until the picture forms, then as wide a beam as the budget buys, then one again."""
    total = len(host.noise_levels)
    first, *later = (max(round(share * total), 1) - 1 for share in LATE_BEAM)
    looks = when_formed(sorted({max(step, first + 1) for step in later}), host.noise_levels)
    if not looks:
        return Plan(particles)
    width = 1 + (particles - 1) * total // (looks[-1] - first)
    forks = (Checkpoint(step, width, partial(beam, max(1, width // 3))) for step in (first, *looks[:-1]))
    return Plan(1, (*forks, Checkpoint(looks[-1], 1, partial(beam, 1))))


STRATEGIES: dict[str, Callable[[Host, int, Settings], Plan]] = {"auto": auto, "steerx": steerx, "best-of-n": best_of_n}


def make_plan(strategy: str, host: Host, particles: int, settings: Settings) -> Plan:
    """With one particle, every strategy is a plain run."""
    return STRATEGIES[strategy](host, particles, settings) if particles > 1 else Plan(1)
