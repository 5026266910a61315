"""What steering Rooms with a reward gains over a plain run of the same seed, by the separate judge.

Each run adds a line to a JSON Lines file, and runs that it already holds are not repeated.
"""

import argparse
import json
import math
import statistics
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..demo.scenes import FRAMES
from ..demo.tracer import HEIGHT, WIDTH
from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.features import Dinov2Features
from ..reconstruction.placement import OnDevice
from ..reconstruction.weights import fetching
from ..reconstruction.weights.loading import load_dinov2
from ..reconstruction.weights.table import DINOV2
from ..steering.judge import Judge
from ..steering.models.loading import load_model, locate
from ..steering.models.sampling import SchedulerHost
from ..steering.models.video_model import Dtypes
from ..steering.rewards.met3r import DynMet3r, GsMet3r
from ..steering.rewards.rigidity import Rigidity
from ..steering.rewards.score import Reward
from ..steering.search.strategies import STRATEGIES
from ..steering.steer import Steering, steer
from .judge import Ruling, rule

REWARDS = ("rigidity", "gs-met3r", "dyn-met3r")
FIRST_SEED = 1000  # the rewards' constants were chosen on lower seeds
PROMPT, STEPS = "orbit left", 20


@dataclass(frozen=True)
class Run:
    reward: str
    strategy: str
    particles: int
    seed: int

    @property
    def plain(self) -> "Run":
        return Run("rigidity", "auto", 1, self.seed)  # one particle is never scored


def rooms_host(steps: int = STEPS, device: str = "cpu") -> SchedulerHost:
    model = load_model(locate("rooms", Path("rooms")), Dtypes(torch.float32, torch.float32))
    shape = model.format.latent_shape(WIDTH, HEIGHT, FRAMES)
    return SchedulerHost(model, PROMPT, "", shape, steps, 1.0, torch.device(device))


def dinov2(models: Path, dtype: torch.dtype, device: str = "cpu") -> Dinov2Features:
    return Dinov2Features(OnDevice(load_dinov2(fetching.locate(DINOV2, [models]), dtype), device))


def steered(host: SchedulerHost, reward: Reward, steering: Steering, seed: int) -> Tensor:
    winner, _ = steer(host, Judge(host.decode, reward), steering, seed)
    return host.decode(host.prediction(winner))


def recorded(path: Path) -> dict[Run, Ruling]:
    lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {Run(**line["run"]): Ruling(**line["ruling"]) for line in lines}


def summary(name: str, pairs: list[tuple[Ruling, Ruling]]) -> str:
    """A table row from the rulings on steered clips and on plain ones."""
    gains = [ours.value - plain.value for ours, plain in pairs]
    error = statistics.stdev(gains) / math.sqrt(len(gains)) if len(gains) > 1 else math.nan
    kept = (
        f"{statistics.geometric_mean(getattr(ours, part) / getattr(plain, part) for ours, plain in pairs):.0%}"
        for part in ("error", "parallax", "motion")
    )
    wins = f"{sum(gain > 0 for gain in gains)} of {len(gains)}"
    return f"| {name} | {statistics.mean(gains):.3f} ± {error:.3f} | {wins} | {' | '.join(kept)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reward", nargs="+", choices=REWARDS, default=REWARDS)
    parser.add_argument("--strategy", choices=list(STRATEGIES), default="auto")
    parser.add_argument("--particles", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=16, help="how many")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--out", type=Path, default=Path("steering.jsonl"))
    parser.add_argument("--models", type=Path, default=Path("models"), help="where DINOv2 is, or is downloaded to")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of DINOv2")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    host, rewards = rooms_host(device=options.device), dict[str, Reward](rigidity=Rigidity())
    if set(options.reward) - rewards.keys():
        parts = BuiltinReconstructor(), dinov2(options.models, getattr(torch, options.dtype), options.device)
        rewards |= {"gs-met3r": GsMet3r(*parts), "dyn-met3r": DynMet3r(*parts)}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    runs = [Run(name, options.strategy, options.particles, seed) for seed in seeds for name in options.reward]
    for run in (either for asked in runs for either in (asked.plain, asked)):
        if run not in recorded(options.out):
            began = time.process_time()
            with torch.inference_mode():
                frames = steered(host, rewards[run.reward], Steering(run.strategy, run.particles), run.seed)
            line = {"run": asdict(run), "cpu_seconds": time.process_time() - began, "ruling": asdict(rule(frames))}
            with options.out.open("a") as file:
                file.write(json.dumps(line) + "\n")

    rulings = recorded(options.out)
    print("| Reward | Gain | Seeds that gain | Error | Parallax | Motion |\n|---|---|---|---|---|---|")
    for name in options.reward:
        print(summary(name, [(rulings[run], rulings[run.plain]) for run in runs if run.reward == name]))


if __name__ == "__main__":
    main()
