"""Which checks run, for the command and the node alike."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from ..demo.tracer import TracedClip, traced_clip
from ..reconstruction.features import Features
from ..reconstruction.progress import Progress
from ..reconstruction.scene import Reconstructor
from ..steering.rewards.rigidity import Rigidity
from ..steering.rewards.score import Reward
from . import machine, models
from .findings import Check, Finding


def orbit(learned: bool = False) -> TracedClip:
    """32 degrees round a room. For a network there are few frames, and they are nearer the size that it sees."""
    frames, width, height = (8, 384, 256) if learned else (17, 192, 128)
    return traced_clip("orbit", 0, frames=frames, width=width, height=height, travel=1)


def basic_checks(device: torch.device, dtype: torch.dtype) -> dict[str, Check]:
    """All that needs no download."""
    clip = orbit()

    def built_in(progress: Progress) -> Iterator[Finding]:
        from ..reconstruction.builtin import BuiltinReconstructor

        return models.geometry(BuiltinReconstructor(), clip, models.BUILT_IN, True, progress)

    return {
        "Device": partial(machine.arithmetic, device, dtype),
        "Video": partial(machine.video, clip),
        "Built-in reconstructor": built_in,
        "Rigidity": partial(models.ranking, Rigidity(), clip, True),
        "Renderer": partial(machine.renderer, clip, device),
        "GPU renderer": partial(machine.gpu_renderer, clip, device),
    }


# These take what loads a model, so that a failure to load is a finding like any other.
def reconstructor_check(load: Callable[[], Reconstructor]) -> Check:
    return lambda progress: models.geometry(load(), orbit(learned=True), models.LEARNED, False, progress)


def features_check(load: Callable[[], Features]) -> Check:
    return lambda progress: models.matching(load(), progress)


def reward_check(load: Callable[[], Reward], learned: bool, confirmed: bool) -> Check:
    """`learned` tells whether the reward's reconstructor is."""
    return lambda progress: models.ranking(load(), orbit(learned), confirmed, progress)
