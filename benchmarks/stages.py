"""Time, operations and peak memory of each stage of the MEt3R rewards, with the paper's networks.

The weights are synthetic, and their geometry would be garbage. So each network runs for its cost, and the stages after
it get the noisy point maps of a ray-traced clip, whose making is not counted.
"""

import argparse
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from ..demo.tracer import TracedClip, traced_clip
from ..reconstruction.features import FeatUpFeatures, Features
from ..reconstruction.networks.dino import DinoConfig
from ..reconstruction.networks.featup import FeatUp
from ..reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from ..reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from ..reconstruction.placement import OnDevice
from ..reconstruction.progress import Progress, silent
from ..reconstruction.scene import Reconstructor, Scene, Views
from ..steering.rewards.met3r import DynMet3r, GsMet3r
from .synthetic import synthetic
from .traced import traced_monst3r, traced_mvdust3r

NOISE, UNCOUNTED = 0.01, ""
OFFICIAL_TFLOP = {"MV-DUSt3R+": 16.4, "MonST3R encoder": 49.0, "MonST3R decoders": 38.0}  # 8 views; 25 frames
PROCESS = Path("/proc/self")


@dataclass
class Cost:
    seconds: float = 0.0
    operations: int = 0
    peak: float = 0.0  # bytes


@dataclass
class Meter:
    """Charges all that happens to the present stage."""

    device: torch.device
    counter: FlopCounterMode
    costs: dict[str, Cost] = field(default_factory=lambda: defaultdict(Cost))
    stage: str = UNCOUNTED
    began: float = 0.0
    counted: int = 0

    def enter(self, stage: str) -> None:
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize()
        cost, counted = self.costs[self.stage], self.counter.get_total_flops()
        cost.seconds += time.perf_counter() - self.began
        cost.operations += counted - self.counted
        cost.peak = max(peak_since_asked(self.device), cost.peak)
        self.stage, self.counted, self.began = stage, counted, time.perf_counter()


def peak_since_asked(device: torch.device) -> float:
    """In bytes: torch's own on an accelerator, the whole process's on a Linux CPU, and otherwise NaN."""
    module = torch.get_device_module(device)
    if hasattr(module, "max_memory_allocated"):
        peak = module.max_memory_allocated(device)
        module.reset_peak_memory_stats(device)
        return peak
    try:
        found = re.search(r"VmHWM:\s*(\d+)", (PROCESS / "status").read_text())
        (PROCESS / "clear_refs").write_text("5")
    except OSError:
        return math.nan
    return 1024 * int(found[1]) if found and device.type == "cpu" else math.nan


@dataclass(frozen=True)
class Twin:
    """Stands in for a reconstructor's network: it runs the real one, and answers as the traced one does."""

    real: Any
    traced: Any
    meter: Meter

    def parameters(self) -> Iterator[Tensor]:
        yield torch.empty(0, device=self.meter.device)

    def __call__(self, images: Tensor, progress: Progress = silent) -> Any:
        self._run("MV-DUSt3R+", self.real, images)
        return self._answer(self.traced(images.cpu()))

    def encode(self, images: Tensor, progress: Progress = silent) -> Tensor:
        """Tokens of the real size, each filled with the number of its frame."""
        tokens = self._run("MonST3R encoder", self.real.encode, images)
        numbers = self.traced.encode(images.cpu()).to(images.device, tokens.dtype)
        self.meter.enter("Geometry")
        return numbers.view(-1, 1, 1, 1).expand_as(tokens).contiguous()

    def decode(self, first: Tensor, second: Tensor, progress: Progress = silent) -> Any:
        self._run("MonST3R decoders", self.real.decode, first, second)
        return self._answer(self.traced.decode(*(tokens[:, 0, 0, 0].long().cpu() for tokens in (first, second))))

    def _run(self, stage: str, method: Callable[..., Any], *inputs: Tensor) -> Any:
        self.meter.enter(stage)
        result = method(*(tensor.to(next(self.real.parameters()).device) for tensor in inputs))
        self.meter.enter(UNCOUNTED)
        return result

    def _answer(self, said: Any) -> Any:
        maps = {part.name: getattr(said, part.name) for part in fields(said)}
        said = replace(said, **{name: x.to(self.meter.device) for name, x in maps.items() if x is not None})
        self.meter.enter("Geometry")
        return said


@dataclass(frozen=True)
class MeteredReconstructor:
    reconstructor: Reconstructor
    meter: Meter

    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        self.meter.enter("Geometry")
        views = self.reconstructor.measure(frames, wanted, progress)
        self.meter.enter("Drawing the views")
        return views

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        return self.reconstructor(frames, progress)


@dataclass(frozen=True)
class MeteredFeatures:
    features: Features
    meter: Meter

    def __call__(self, frames: Tensor, size: tuple[int, int], progress: Progress = silent) -> Tensor:
        self.meter.enter("DINO and FeatUp")
        maps = self.features(frames, size, progress)
        self.meter.enter("Comparing and grading")
        return torch.ones_like(maps, device=self.meter.device) if maps.is_meta else maps


def measure(clip: TracedClip, networks: Sequence[Any], device: torch.device, size: int | None) -> dict[str, Cost]:
    """The costs of one reward, from its reconstructor's network and FeatUp. On the meta device they are counted."""
    network, featup = networks
    place = next(network.parameters()).device
    meter = Meter(device, FlopCounterMode(display=False))
    kind, make, usual = (
        (GsMet3r, traced_mvdust3r, 224) if isinstance(network, MvDust3r) else (DynMet3r, traced_monst3r, 512)
    )
    traced: Any = make(clip, NOISE, size=size or usual)
    twin = Twin(network, traced.network(), meter)
    reconstructor = MeteredReconstructor(replace(traced, network=lambda working_memory=0: twin), meter)
    reward = kind(reconstructor, MeteredFeatures(FeatUpFeatures(OnDevice(featup, place)), meter), size=size or 224)
    if place.type == "meta":
        with meter.counter:
            reward(clip.frames)
    else:
        reward(clip.frames)
    meter.enter(UNCOUNTED)
    return {stage: cost for stage, cost in meter.costs.items() if stage != UNCOUNTED}


def print_table(title: str, counted: dict[str, Cost], timed: dict[str, Cost] | None) -> None:
    print(f"\n| {title} | TFLOP | Official code's, at its defaults | Seconds | Peak GiB |\n|---|---|---|---|---|")
    for stage, cost in counted.items():
        spent = f"{timed[stage].seconds:.3f} | {timed[stage].peak / 2**30:.2f}" if timed else " | "
        print(f"| {stage} | {cost.operations / 1e12:.3f} | {OFFICIAL_TFLOP.get(stage, '')} | {spent} |")
    costs = list(timed.values()) if timed else []
    spent = f"{sum(c.seconds for c in costs):.3f} | {max(c.peak for c in costs) / 2**30:.2f}" if costs else " | "
    print(f"| All | {sum(cost.operations for cost in counted.values()) / 1e12:.3f} | | {spent} |", flush=True)


def main() -> None:
    kinds: dict[str, Any] = {"gs-met3r": (MvDust3r, MvDust3rConfig()), "dyn-met3r": (Monst3r, Monst3rConfig())}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reward", nargs="+", choices=list(kinds), default=list(kinds))
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], help="float32 on a CPU, or else float16")
    parser.add_argument("--frames", type=int, default=25)
    parser.add_argument("--clip", type=int, nargs=2, default=(480, 480), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--size", type=int, help="the longer side that every network sees, in place of its default")
    parser.add_argument("--count-only", action="store_true", help="run no network, and give only operation counts")
    options = parser.parse_args()
    device, (width, height) = options.device, options.clip
    dtype = getattr(torch, options.dtype or ("float32" if device.type == "cpu" else "float16"))

    clip = traced_clip("orbit", 0, ball=True, frames=options.frames, width=width, height=height)
    for name in options.reward:
        recipes = [kinds[name], (FeatUp, DinoConfig())]
        with torch.device("meta"):
            hollow = [build(config).requires_grad_(False).eval() for build, config in recipes]
        counted, timed = measure(clip, hollow, device, options.size), None
        if not options.count_only:
            networks = [synthetic(build, config, dtype).to(device) for build, config in recipes]
            for _ in range(1 if device.type == "cpu" else 2):  # an accelerator's first run loads its kernels
                timed = measure(clip, networks, device, options.size)
            del networks
        print_table(name, counted, timed)


if __name__ == "__main__":
    main()
