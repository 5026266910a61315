"""A steered run from start to finish, for the nodes and the command alike."""

import logging
import time
from dataclasses import dataclass

from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import Progress, silent
from .judge import Judge
from .report import Report
from .search.host import Host
from .search.loop import search
from .search.strategies import Settings, make_plan

MOST_PARTICLES = 64

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Steering:
    """What the user asked for."""

    strategy: str = "auto"
    particles: int = 2
    settings: Settings | None = None


def steer[Particle](
    host: Host[Particle], judge: Judge, steering: Steering, seed: int, progress: Progress = silent
) -> tuple[Particle, Report]:
    """The winner, finished, and the report of how it was found."""
    if not 1 <= steering.particles <= MOST_PARTICLES:
        raise SteerXError(f"particles must be from 1 to {MOST_PARTICLES}, not {steering.particles}")
    began = time.perf_counter()
    last = len(host.noise_levels) - 1
    plan = make_plan(steering.strategy, host, steering.particles, steering.settings or Settings())
    for checkpoint in plan.checkpoints:
        if not 0 <= checkpoint.step < last:
            raise SteerXError(
                f"cannot steer at step {checkpoint.step}: steps count from 0, and must come before the last, {last}"
            )
    outcome = search(host, judge, plan, seed, progress)
    if last >= 0 and not host.video(outcome.winner).isfinite().all():
        raise SteerXError("the model gave NaN instead of a video: try a higher precision, a lower cfg, or no LoRA")
    report = Report(
        steering.strategy,
        steering.particles,
        seed,
        list(host.noise_levels),
        outcome.rounds,
        *outcome.cost,
        seconds=time.perf_counter() - began,
        settings_ignored=steering.settings is not None and steering.strategy != "steerx",
        seeds=outcome.seeds,
        finalists=outcome.particles,
    )
    for warning in report.warnings:
        logger.warning("SteerX: %s", warning)
    return outcome.winner, report
