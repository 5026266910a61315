"""All that the search knows of a sampler."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor


class Host[Particle](Protocol):
    """Particles are values: no method changes the one that it is given."""

    @property
    def noise_levels(self) -> Sequence[float]:
        """For each step, the share of noise in what the model sees: 1 is pure noise and 0 is clean."""

    @property
    def stochastic(self) -> bool:
        """Whether the sampler adds noise as it goes, so that copies part by themselves."""

    @property
    def stages(self) -> Sequence[int]:
        """The steps at which another model takes over."""

    def start(self, seed: int) -> Particle:
        """A particle that has taken no step."""

    def advance(self, particle: Particle, step: int, progress: Callable[[float], None]) -> Particle:
        """Run until the model has made its prediction at `step`, counted from 0. The last step runs to the end."""

    def prediction(self, particle: Particle) -> Any:
        """The particle's latest clean latent, x0."""

    def video(self, particle: Particle) -> Tensor:
        """The part of that which is the video [B, C, T, h, w]."""

    def shed(self, particle: Particle) -> Particle:
        """The particle without what only `advance` needs, to keep for forking."""

    def fork(self, particle: Particle, seed: int, renoise: float) -> Particle:
        """A child that goes on from the next step with noise of its own.

        With a `renoise` of 0 it has the parent's noisy latent and solver history (the paper's Algorithm 1). With 1 it
        is x0 noised afresh (Algorithm 2). In between, its noise is `renoise` fresh, and sqrt(1 - renoise^2) inherited.
        """
