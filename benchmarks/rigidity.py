"""How well, and how fast, Rigidity tells ray-traced orbits from generated ones, beside SIFT and Sampson error."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files

import cv2
import numpy as np
import torch
from diffusers import WanPipeline
from torch import Tensor

from .. import demo
from ..demo.scenes import FRAMES
from ..demo.tracer import HEIGHT, WIDTH, traced_clip
from ..reconstruction.frames import as_bytes
from ..reconstruction.spans import follow_spans
from ..steering.rewards.rigidity import Rigidity

FIRST_SEED = 100  # the reward's constants were chosen on lower seeds
SIZES = ((FRAMES, WIDTH, HEIGHT), (81, 832, 480), (81, 1280, 720))


class Rooms:
    """Clips from the Rooms model, through diffusers alone."""

    def __init__(self) -> None:
        self.pipeline = WanPipeline.from_pretrained(str(files(demo) / "rooms"))
        self.pipeline.set_progress_bar_config(disable=True)

    def orbits(self, seeds: Sequence[int]) -> list[Tensor]:
        videos = self.pipeline(
            ["orbit left"] * len(seeds),
            width=WIDTH,
            height=HEIGHT,
            num_frames=FRAMES,
            num_inference_steps=20,
            guidance_scale=1,
            generator=[torch.Generator().manual_seed(seed) for seed in seeds],
            output_type="pt",
        ).frames
        return list(videos.permute(0, 1, 3, 4, 2))

    @torch.no_grad()
    def through_vae(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """The clips with the blur of generated ones, and their own geometry."""
        video = torch.stack(list(clips)).permute(0, 4, 1, 2, 3) * 2 - 1
        return list(self.pipeline.vae(video).sample.permute(0, 2, 3, 4, 1) / 2 + 0.5)


def auc(better: Iterable[float], worse: Iterable[float]) -> float:
    """The chance that one of `better` scores above one of `worse`; a tie counts as half."""
    return float(np.sign(np.subtract.outer(list(better), list(worse))).mean() + 1) / 2


def sift_sampson(frames: Tensor, pairs: Sequence[tuple[int, int]]) -> float:
    """Minus the mean squared Sampson error, over the pairs of frames, of SIFT matches under a robust F."""
    sift, matcher = cv2.SIFT.create(), cv2.BFMatcher()
    greys = {i: cv2.cvtColor(as_bytes(frames[i]).numpy(), cv2.COLOR_RGB2GRAY) for i in set().union(*pairs)}
    features = {i: sift.detectAndCompute(grey, np.ones_like(grey)) for i, grey in greys.items()}
    errors = []
    for (keys_a, codes_a), (keys_b, codes_b) in ((features[a], features[b]) for a, b in pairs):
        if min(len(keys_a), len(keys_b)) < 8:
            continue
        matches = [m for m, second in matcher.knnMatch(codes_a, codes_b, k=2) if m.distance < 0.75 * second.distance]
        a = np.array([(*keys_a[m.queryIdx].pt, 1) for m in matches])
        b = np.array([(*keys_b[m.trainIdx].pt, 1) for m in matches])
        if len(matches) < 8:
            continue
        fundamental, inliers = cv2.findFundamentalMat(a[:, :2], b[:, :2], cv2.FM_RANSAC, 3.0)
        if fundamental is not None:
            kept = inliers.ravel() == 1
            errors.append(
                np.mean([cv2.sampsonDistance(p, q, fundamental) for p, q in zip(a[kept], b[kept], strict=True)])
            )
    return -float(np.mean(errors)) if errors else -1e9  # with nothing to match, it ranks last


def scorers(frames: Tensor) -> tuple[Callable[[], float], Callable[[], float]]:
    """Rigidity, and its peer on the same pairs of frames, ready to run."""
    pairs = [(span.start, span.end) for span in follow_spans(frames)]
    return lambda: Rigidity()(frames).value, lambda: sift_sampson(frames, pairs)


def print_separation(count: int) -> None:
    def scores(clips: Iterable[Tensor]) -> np.ndarray:  # [2, count]
        return np.array([[score() for score in scorers(clip)] for clip in clips]).T

    rooms, seeds = Rooms(), range(FIRST_SEED, FIRST_SEED + count)
    traced = [traced_clip("orbit", seed).frames for seed in seeds]
    batches = [slice(start, start + 4) for start in range(0, count, 4)]
    exact = scores(traced)
    blurred = scores(clip for batch in batches for clip in rooms.through_vae(traced[batch]))
    generated = scores(clip for batch in batches for clip in rooms.orbits(seeds[batch]))
    slow = scores(traced_clip("orbit", seed, speed=0.25).frames for seed in seeds)

    print_row("Traced over generated, AUC", map(auc, exact, generated))
    print_row("Traced through the VAE over generated, AUC", map(auc, blurred, generated))
    print_row("Share that beat their quarter-speed copy", (exact > slow).mean(1))


def print_times() -> None:
    def seconds(score: Callable[[], float]) -> float:
        start = time.perf_counter()
        score()
        return time.perf_counter() - start

    for count, width, height in SIZES:
        frames = traced_clip("orbit", FIRST_SEED, frames=count, width=width, height=height).frames
        times = (statistics.median(seconds(score) for _ in range(5)) for score in scorers(frames))
        print_row(f"Seconds for {count} frames of {width} x {height}", times)


def print_row(title: str, figures: Iterable[float]) -> None:
    print(f"| {title} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=32, help="of each kind; 0 measures only the time")
    count = parser.parse_args().clips
    print("| | Rigidity | SIFT and Sampson |\n|---|---|---|")
    if count > 0:
        print_separation(count)
    print_times()


if __name__ == "__main__":
    main()
