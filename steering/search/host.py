"""All that the search knows of a sampler."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

Particle = TypeVar("Particle")


class Host(Protocol[Particle]):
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

    def fork(self, particle: Particle, seed: int, renoise: bool) -> Particle:
        """A child that goes on from the next step with noise of its own.

        With `renoise` it is x0 noised afresh (the paper's Algorithm 2). Without, it has the parent's noisy latent and
        solver history (Algorithm 1).
        """
