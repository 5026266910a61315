"""Whether the MEt3R rewards' shortcuts rank clips as the slow way does.

The slow way has a feature for every pixel and runs in float32.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from scipy.stats import spearmanr
from torch import Tensor

from ..demo.tracer import traced_clip
from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.features import Dinov2Features, FeatUpFeatures, Features
from ..reconstruction.networks.dino import DinoConfig
from ..reconstruction.networks.featup import FeatUp
from ..reconstruction.placement import OnDevice
from ..reconstruction.progress import Progress, silent
from ..reconstruction.scene import Reconstructor, Scene, Views
from ..reconstruction.weights.fetching import locate
from ..reconstruction.weights.loading import load_dinov2, load_featup
from ..reconstruction.weights.table import DINO, DINOV2
from ..steering.rewards.met3r import DynMet3r, GsMet3r
from .rigidity import FIRST_SEED, Rooms
from .synthetic import synthetic
from .traced import bent, traced_monst3r, traced_mvdust3r

NOISE, MOST_BENT = 0.01, 0.25


@dataclass(frozen=True)
class Remembered:
    """A reconstructor that measures each choice of frames from one clip once."""

    reconstructor: Reconstructor
    known: dict[tuple[int, ...], Views] = field(default_factory=dict)

    def measure(self, frames: Tensor, wanted: Sequence[int], progress: Progress = silent) -> Views:
        if tuple(wanted) not in self.known:
            self.known[tuple(wanted)] = self.reconstructor.measure(frames, wanted, progress)
        return self.known[tuple(wanted)]

    def __call__(self, frames: Tensor, progress: Progress = silent) -> Scene:
        return self.reconstructor(frames, progress)


Case = tuple[Tensor, Reconstructor, Reconstructor]  # frames, and their reconstructors for GS-MEt3R and for Dyn-MEt3R


def bent_rooms(count: int, frames: int) -> Iterator[Case]:
    """Traced rooms, each another, whose noisy point maps are bent ever more."""
    for index in range(count):
        clip = bent(traced_clip("orbit", FIRST_SEED + index, frames=frames), MOST_BENT * index / (count - 1), index)
        yield clip.frames, traced_mvdust3r(clip, NOISE), traced_monst3r(clip, NOISE)


def generated_rooms(count: int, frames: int) -> Iterator[Case]:
    """Plain runs of Rooms. They differ far less than graded clips do, so their order is harder to keep."""
    rooms = Rooms()
    for index in range(count):
        yield rooms.orbits([FIRST_SEED + index])[0], BuiltinReconstructor(), BuiltinReconstructor()


def dinov2(models: Path, dtype: torch.dtype) -> Features:
    return Dinov2Features(OnDevice(load_dinov2(locate(DINOV2, [models]), dtype)))


def blurring_featup(models: Path, dtype: torch.dtype) -> Features:
    """The real DINO, under a synthetic upsampler without projections, each stage of which is a plain blur."""
    tensors = synthetic(FeatUp, DinoConfig(depth=0)).upsampler.state_dict(prefix="upsampler.")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "upsampler.ckpt"
        torch.save({"state_dict": {name: x * ("_proj" not in name) for name, x in tensors.items()}}, path)
        return FeatUpFeatures(OnDevice(load_featup(path, locate(DINO, [models]), dtype)))


def ways(default: GsMet3r | DynMet3r, half: Features) -> dict[str, GsMet3r | DynMet3r]:
    """The slow way, and then one more shortcut at a time."""
    return {
        "Slow": replace(default, stride=1),
        "+ smaller maps": default,
        "+ bfloat16": replace(default, features=half),
    }


def main() -> None:
    sets = {"bent": bent_rooms, "generated": generated_rooms}
    loaders: dict[str, Callable[[Path, torch.dtype], Features]] = {"dinov2": dinov2, "featup": blurring_featup}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", choices=list(sets), default="bent")
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--features", choices=list(loaders), default="dinov2")
    parser.add_argument("--frames", type=int, default=25, help="for Dyn-MEt3R")
    parser.add_argument("--size", type=int, default=224, help="of the pictures that features are taken from")
    parser.add_argument("--models", type=Path, default=Path("models"), help="where weights are, or are downloaded to")
    options = parser.parse_args()

    full, half = (loaders[options.features](options.models, dtype) for dtype in (torch.float32, torch.bfloat16))
    values: dict[tuple[str, str], list[float]] = defaultdict(list)
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for frames, still, moving in sets[options.clips](options.count, options.frames):
        for default in (
            GsMet3r(Remembered(still), full, size=options.size),
            DynMet3r(Remembered(moving), full, options.frames, size=options.size),
        ):
            for way, reward in ways(default, half).items():
                key, began = (type(default).__name__, way), time.process_time()
                values[key].append(reward(frames).value)
                seconds[key] += (time.process_time() - began) / options.count

    print("| Reward | Way | Rank correlation with the slow way | CPU seconds |\n|---|---|---|---|")
    for (name, way), scores in values.items():
        print(f"| {name} | {way} | {spearmanr(scores, values[name, 'Slow'])[0]:.3f} | {seconds[name, way]:.2f} |")
    print("Only the slow way's seconds include the reconstruction.")


if __name__ == "__main__":
    main()
