"""What a search tried, what it kept, and what it cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .judge import Look
from .search.loop import Round


@dataclass(frozen=True)
class Report:
    strategy: str
    particles: int
    seed: int
    noise_levels: list[float]
    rounds: list[Round[Look]]
    model_calls: int  # steps taken, summed over particles
    reward_calls: int
    seconds: float
    settings_ignored: bool = False
    seeds: Sequence[int | None] = ()  # with which the stock sampler gives each starting particle, where one does
    finalists: Sequence[Any] = ()  # the last round's particles, which are finished

    def line_to(self, round_index: int, index: int) -> list[int]:
        """Which particle of each round so far this one comes from."""
        line = [index]
        for round_ in reversed(self.rounds[:round_index]):
            line.append(round_.offspring[line[-1]].parent)
        return line[::-1]

    def stock_seed_of(self, round_index: int, index: int) -> int | None:
        """The seed whose plain run is this particle. There is none once its line has forked."""
        first, *later = self.line_to(round_index, index)
        kept = all(round_.offspring[child].move == "keep" for round_, child in zip(self.rounds, later, strict=False))
        return self.seeds[first] if kept else None

    @property
    def lineage(self) -> list[int]:
        """The winner's line."""
        return self.line_to(len(self.rounds), 0)[:-1]

    @property
    def stock_seed(self) -> int | None:
        return self.stock_seed_of(len(self.rounds), 0)

    @property
    def summary(self) -> str:
        runs = self.model_calls / max(len(self.noise_levels), 1)
        return (
            f"{self.model_calls} model calls ({runs:.1f} x a plain run), "
            f"{self.reward_calls} reward calls, {self.seconds:.1f} s"
        )

    @property
    def reproducible(self) -> str:
        if self.stock_seed is None:
            return f"The stock sampler cannot give this video. The same search with seed {self.seed} does."
        return f"The stock sampler gives this video with seed {self.stock_seed}."

    @property
    def warnings(self) -> list[str]:
        looks = [look for round_ in self.rounds for look in round_.looks]
        failures = Counter(look.failure for look in looks if look.failure)
        warnings = []
        if looks and failures.total() == len(looks):
            warnings.append(f"Every reward failed, so this video is not steered: {'; '.join(failures)}")
        elif failures:
            warnings.append(f"{failures.total()} of {len(looks)} rewards failed, and lost: {'; '.join(failures)}")
        if len(looks) > 1 and not failures and len({look.value for look in looks}) == 1:
            warnings.append("Every candidate got the same score, so there was nothing to choose.")
        if self.settings_ignored:
            warnings.append(f"The paper's settings were not used: they are for steerx, not {self.strategy}.")
        return warnings

    def as_json(self) -> dict[str, Any]:
        return {
            "strategy": self.strategy,
            "particles": self.particles,
            "seed": self.seed,
            "stock_seed": self.stock_seed,
            "steps": len(self.noise_levels),
            "model_calls": self.model_calls,
            "reward_calls": self.reward_calls,
            "seconds": round(self.seconds, 3),
            "warnings": self.warnings,
            "checkpoints": [
                {
                    "step": round_.step,
                    "chosen": self.lineage[index],
                    "candidates": [self.candidate(index, i) for i in range(round_.size)],
                }
                for index, round_ in enumerate(self.rounds)
            ],
        }

    def candidate(self, round_index: int, index: int) -> dict[str, Any]:
        origin = self.rounds[round_index - 1].offspring[index] if round_index else None
        looks = self.rounds[round_index].looks
        look = looks[index] if looks else None
        return {
            "parent": origin.parent if origin else None,
            "origin": origin.move if origin else "start",
            "score": look.value if look and not look.failure else None,
            "verdict": look.verdict if look else None,
            "failure": look.failure if look else None,
            "stock_seed": self.stock_seed_of(round_index, index),
        }
