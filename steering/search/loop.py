"""The search: propose, weigh, resample; and at the end take the best."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import torch
from torch import Tensor

from .host import Host
from .plan import Plan
from .potentials import Ancestry, spread
from .selection import Offspring
from .settling import movement

LOOK_COST = 3  # decoding and scoring one candidate, in model calls; it only paces the progress bar


class Valued(Protocol):
    @property
    def value(self) -> float:
        """The reward. One that is not finite has failed, and loses."""


@dataclass(frozen=True)
class Round[Look: Valued]:
    """What happened at one checkpoint, or at the end."""

    step: int
    size: int
    looks: list[Look]  # empty where a lone particle left nothing to choose
    offspring: list[Offspring]  # the next round's particles; at the end, the winner


@dataclass(frozen=True)
class Outcome[Particle, Look: Valued]:
    particles: list[Particle]
    log_weights: Tensor  # [K]; under these the paper's particles follow p(x) exp(lambda r(x))
    lambda_: float  # in the reward's own units
    rounds: list[Round[Look]]
    seeds: list[int]  # of the starting particles
    cost: tuple[int, int]  # model calls and reward calls

    @property
    def winner(self) -> Particle:
        return self.particles[self.rounds[-1].offspring[0].parent]


@dataclass
class Meter:
    """Shares one progress bar out among the pieces of work, in the order that they are done."""

    progress: Callable[[float], None]
    total: int
    spent: int = 0

    def next(self, amount: int) -> Callable[[float], None]:
        start, self.spent = self.spent, self.spent + amount
        return lambda done: self.progress((start + done * amount) / max(self.total, 1))


def search[Particle, Look: Valued](
    host: Host[Particle],
    judge: Callable[[Any, Callable[[float], None]], Look],
    plan: Plan,
    seed: int,
    progress: Callable[[float], None],
) -> Outcome[Particle, Look]:
    """Run the plan. The first particle has `seed` itself, so it starts as the plain run would."""
    seeds = random.Random(seed)  # not seed + i: one seed's later noise can be the next one's first
    generator = torch.Generator().manual_seed(seeds.getrandbits(48))
    last = len(host.noise_levels) - 1
    meter = Meter(progress, plan.starts * (last + 1) * (1 + LOOK_COST))  # the most that any plan takes
    plan, trail = scout(host, plan, seed, meter)
    meter.total = work(plan, last)

    def advance(particle: Particle, start: int, stop: int) -> Particle:
        """From step `start` to `stop`. What was scouted is not run again."""
        if start + 1 < len(trail) and particle is trail[start + 1]:
            start = min(stop, len(trail) - 2)
            particle = trail[start + 1]
            if start == stop >= 0:
                return particle
        return host.advance(particle, stop, meter.next(stop - start))

    starts = [seeds.getrandbits(48) if i else seed for i in range(plan.starts)]
    particles = [trail[0], *map(host.start, starts[1:])]
    ancestry = Ancestry.empty(plan.starts)
    rounds: list[Round[Look]] = []

    for checkpoint in (*plan.checkpoints, None):
        step = checkpoint.step if checkpoint else last
        # All of one model's steps come before the next one's, and before the looks, so each model loads once.
        reached = rounds[-1].step if rounds else -1
        for start, stop in pairwise([reached, *(s - 1 for s in host.stages if reached < s - 1 < step), step]):
            particles = [advance(particle, start, stop) for particle in particles]
        looks = [judge(host.prediction(p), meter.next(LOOK_COST)) for p in particles] if len(particles) > 1 else []

        rewards = rewards_of(looks) if looks else torch.tensor([torch.nan], dtype=torch.float64)
        lambda_ = plan.lambda_ / (spread([*(rewards_of(r.looks) for r in rounds), rewards]) if plan.in_spreads else 1)
        if checkpoint is None:
            break
        log_potentials = failed_lose(lambda_ * plan.potential(rewards, ancestry), rewards)
        offspring = checkpoint.select(log_potentials, checkpoint.size, generator)
        rounds.append(Round(step, len(particles), looks, offspring))
        ancestry = ancestry.after(rewards, log_potentials)[[child.parent for child in offspring]]
        particles = [
            particles[child.parent]
            if child.renoise is None
            else host.fork(particles[child.parent], seeds.getrandbits(48), child.renoise)
            for child in offspring
        ]

    standing = failed_lose(rewards, rewards) if rewards.isfinite().any() else ancestry.best
    rounds.append(Round(last, len(particles), looks, [Offspring(int(standing.argmax()))]))
    log_weights = failed_lose(lambda_ * rewards - ancestry.log_product, rewards)  # Eq. 10
    return Outcome(particles, log_weights, lambda_, rounds, starts, plan.cost(last))


def scout[Particle](host: Host[Particle], plan: Plan, seed: int, meter: Meter) -> tuple[Plan, list[Particle]]:
    """Step the first particle until the plan is decided. Its trail holds it at its start, and after each step."""
    trail = [host.start(seed)]
    movements: list[Tensor] = []
    while plan.decide:
        trail[-1:] = host.shed(trail[-1]), host.advance(trail[-1], len(movements), meter.next(1))
        movements.append(movement(host.video(trail[-1])))
        plan = plan.decide(movements) or plan
    return plan, trail


def rewards_of[Look: Valued](looks: list[Look]) -> Tensor:
    return torch.tensor([look.value for look in looks], dtype=torch.float64)


def failed_lose(values: Tensor, rewards: Tensor) -> Tensor:
    return values.where(rewards.isfinite(), -torch.inf)


def work(plan: Plan, last: int) -> int:
    model_calls, reward_calls = plan.cost(last)
    return model_calls + LOOK_COST * reward_calls
