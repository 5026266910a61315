"""When a model's picture has formed, told from its predictions alone.

Time is clarity, the log of signal over noise. A larger video or another schedule only shifts things along it.
"""

import math
from collections.abc import Sequence

from torch import Tensor

from .schedules import FORMED

GROWING = 0.6  # the growth below which a prediction has formed
LATEST = 0.7  # a noise level by which the picture is taken as formed in any case


def clarity(noise_level: float) -> float:
    level = min(max(noise_level, 1e-6), 1 - 1e-6)
    return math.log((1 - level) / level)


def movement(video: Tensor) -> Tensor:
    """How much [T - 1] a latent [B, C, T, ...] changes from frame to frame. A still picture adds none."""
    return video.float().diff(dim=2).movedim(2, 0).flatten(1).norm(dim=1)


def has_formed(movements: list[Tensor], noise_levels: Sequence[float]) -> bool:
    """Whether the latest prediction is worth judging, from the `movement` of each so far.

    While noise drowns the video, a prediction grows in step with the signal: its log by 1 for each unit of clarity.
    Once the video shows, it stops growing. A model that leaps below FORMED in its first step has formed there.
    """
    step = len(movements) - 1
    if step == 0 or noise_levels[step] > FORMED:
        return False
    gaps = [clarity(noise_levels[step]) - clarity(level) for level in noise_levels[:step]]
    earlier = min(range(step), key=lambda other: abs(gaps[other] - 1))
    growth = float((movements[step] / movements[earlier]).log().nanmedian())  # deaf to given frames
    return noise_levels[step] <= LATEST or growth < GROWING * gaps[earlier]
