"""How often the verdict, the cuts and the camera's movement are right, on clips whose truth is known."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import torch

from ..demo.scenes import ORBIT_DEGREES
from ..demo.tracer import traced_clip
from ..reconstruction.clips import read_clip
from ..reconstruction.frames import evenly
from ..reconstruction.tracking import small_frames
from ..steering.assessment import assess, camera_movement
from ..steering.rewards.score import Verdict
from .twins import FRAMES, Twin, same_clips, traced_twins, twins_of

FIRST_SEED = 300  # the rules were chosen on lower seeds
REAL_SIDE = 320


def real_twins(paths: list[Path]) -> Iterator[Twin]:
    """From the start of each clip, with the next one as the other place."""
    starts = [read_clip(path).frames[: 2 * FRAMES] for path in paths]
    clips = [torch.from_numpy(small_frames(frames[evenly(len(frames), FRAMES)], REAL_SIDE)) for frames in starts]
    for index, frames in enumerate(clips):
        other = clips[(index + 1) % len(clips)]
        other = other[torch.linspace(0, len(other) - 1, len(frames)).long()].permute(0, 3, 1, 2)
        other = torch.nn.functional.interpolate(other, frames.shape[1:3], mode="bilinear", antialias=True)
        yield from twins_of(frames, other.permute(0, 2, 3, 1).contiguous(), FIRST_SEED + index)


def print_confusion(twins: Iterable[Twin]) -> None:
    verdicts, counts, wrong, gaps = get_args(Verdict), Counter[tuple[str, str]](), Counter[str](), defaultdict(list)
    copies, exact, clean = set(same_clips(torch.zeros(2, 8, 8, 3, dtype=torch.uint8))), [], 0.0
    for twin in twins:
        found = assess(twin.frames)
        counts[twin.verdict, found.verdict] += 1
        wrong[f"{twin.kind} as {found.verdict}"] += found.verdict != twin.verdict
        clean = found.value if twin.kind == "clean" else clean
        if twin.kind in copies:
            gaps[twin.kind].append(abs(found.value - clean))
        if twin.cuts:
            exact.append(tuple(shot.start for shot in found.shots[1:]) == twin.cuts)
    print(f"| Truth | {' | '.join(verdicts)} |\n|---{'|---' * len(verdicts)}|")
    for truth in verdicts:
        print(f"| {truth} | {' | '.join(str(counts[truth, verdict]) for verdict in verdicts)} |")
    print(f"Wrong: {dict(+wrong)}\nEvery cut at its exact frame: {sum(exact)} of {len(exact)}")
    print("Largest change of value:", ", ".join(f"{kind} {max(values):.2f}" for kind, values in gaps.items()))


def print_orbits(seeds: range) -> None:
    misses = []
    for seed, degrees in zip(seeds, np.geomspace(10, 90, len(seeds)).tolist(), strict=True):
        movement = camera_movement(traced_clip("orbit", seed, frames=FRAMES, travel=degrees / ORBIT_DEGREES).frames)
        misses.append(abs(movement.turn_degrees / degrees - 1) if movement else 1)
    print(f"Orbits of 10 to 90 degrees: the angle is off by {np.median(misses):.0%}, and {max(misses):.0%} at worst")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="*", type=Path, help="two or more rigid shots with parallax, in place of rooms")
    parser.add_argument("--rooms", type=int, default=8, help="how many ray-traced rooms")
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.rooms)
    if options.clips:
        print_confusion(real_twins(options.clips))
    else:
        print_confusion(twin for seed in seeds for twin in traced_twins(seed))
        print_orbits(seeds)


if __name__ == "__main__":
    main()
