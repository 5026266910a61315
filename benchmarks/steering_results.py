"""The steering benchmark's records, and its table and plot."""

from __future__ import annotations

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from .judge import Ruling


@dataclass(frozen=True)
class Run:
    model: str
    setting: str
    prompt: str
    seed: int
    reward: str
    strategy: str
    particles: int

    @property
    def plain(self) -> Run:
        return replace(self, reward="none", strategy="best-of-n", particles=1)  # one particle is never scored


@dataclass(frozen=True)
class Result:
    ruling: Ruling
    sharpness: float
    obedience: float | None
    model_calls: int
    reward_calls: int
    seconds: float | None


@dataclass(frozen=True)
class Row:
    """One search in one setting: each of its results beside the plain run's."""

    like: Run
    pairs: list[tuple[Result, Result]]

    @property
    def name(self) -> str:
        return "plain" if self.like.particles == 1 else f"{self.like.strategy} {self.like.particles}"

    def change(self, measure: Callable[[Result], float]) -> tuple[float, float]:
        """The mean difference from the plain run, and its standard error."""
        changes = [measure(ours) - measure(plain) for ours, plain in self.pairs]
        error = statistics.stdev(changes) / math.sqrt(len(changes)) if len(changes) > 1 else math.nan
        return statistics.mean(changes), error

    @property
    def gain(self) -> tuple[float, float]:
        return self.change(attrgetter("ruling.value"))

    def share(self, field: str) -> str:
        """The geometric mean, as a share of the plain run's."""
        mean, error = self.change(lambda result: math.log(attrgetter(field)(result)))
        return f"{100 * math.exp(mean):.0f} ± {100 * error:.0f}%"

    def mean(self, field: str) -> float:
        values = [value for ours, _ in self.pairs if (value := getattr(ours, field)) is not None]
        return statistics.mean(values) if values else math.nan


def recorded(path: Path) -> dict[Run, Result]:
    lines = map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else [])
    return {
        Run(**line["run"]): Result(**line["result"] | {"ruling": Ruling(**line["result"]["ruling"])}) for line in lines
    }


def rows(results: dict[Run, Result]) -> list[Row]:
    pairs = defaultdict(list)
    for run, result in results.items():
        pairs[replace(run, prompt="", seed=0)].append((result, results[run.plain]))
    return [Row(*item) for item in pairs.items()]


def table(results: dict[Run, Result]) -> str:
    lines = [
        "Setting|Search|Runs|Model calls|Looks|Seconds|Gain|Error|Motion|Sharpness|Obedience",
        "|".join(["---"] * 11),
    ]
    for row in rows(results):
        costs = (f"{row.mean(field):.0f}" for field in ("model_calls", "reward_calls", "seconds"))
        shares = map(row.share, ("ruling.error", "ruling.motion", "sharpness"))
        gain, obeyed = "{:.3f} ± {:.3f}".format(*row.gain), f"{row.mean('obedience'):.2f}"
        lines.append("|".join([row.like.setting, row.name, str(len(row.pairs)), *costs, gain, *shares, obeyed]))
    return "\n".join(f"| {line.replace('nan', '').replace('|', ' | ')} |" for line in lines)


def plot(results: dict[Run, Result], path: Path) -> None:
    """Gain against model calls and against seconds, in the first setting."""
    from matplotlib.figure import Figure

    plain, *others = rows(results)
    others = [row for row in others if row.like.setting == plain.like.setting]
    figure = Figure((9, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, field, label in ((left, "model_calls", "Model calls"), (right, "seconds", "Seconds")):
        for strategy in dict.fromkeys(row.like.strategy for row in others):
            line = [plain, *(row for row in others if row.like.strategy == strategy)]
            gains, errors = zip(*(row.gain for row in line), strict=True)
            axes.errorbar([row.mean(field) for row in line], gains, errors, marker="o", capsize=3, label=strategy)
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    left.set_ylabel("Gain over a plain run")
    right.legend(loc="lower right")
    figure.savefig(path, dpi=110)
