"""A sampler node's inputs."""

import copy
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .latents import Latent, guider_for, item_of, video_of
from .stages import Stretch


@dataclass(frozen=True)
class Job:
    """What a chain of stock samplers would be given."""

    noise: Any
    sampler: Any
    stretches: list[Stretch]
    latent: Latent
    passed_on: Callable[[Any], Any] = lambda samples: samples  # what such a node does to its output

    def noise_of(self, seed: int) -> Any:
        return reseeded(self.noise, seed).generate_noise(self.latent)

    def items(self) -> list["Job"]:
        """A job for each video of the batch. Under one seed they would share their forks' noise, and come out alike."""
        count = len(video_of(self.latent["samples"]))
        if count == 1:
            return [self]
        return [
            replace(
                self,
                noise=reseeded(self.noise, derived(self.noise.seed, f"item {index}")) if index else self.noise,
                stretches=[replace(each, guider=guider_for(each.guider, index, count)) for each in self.stretches],
                latent=item_of(self.latent, index),
            )
            for index in range(count)
        ]


def derived(seed: int, use: str) -> int:
    """A seed for another use. The same one, or the next, would bring the same noise back."""
    return random.Random(f"{seed} {use}").getrandbits(48)


def reseeded(noise: Any, seed: int) -> Any:
    """The user's kind of noise, from another seed."""
    if seed != noise.seed:
        noise = copy.copy(noise)
        noise.seed = seed
    return noise
