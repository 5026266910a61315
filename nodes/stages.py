"""Chains of models, such as Wan 2.2's high- and low-noise pair, as stretches of one schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..reconstruction.errors import SteerXError
from .base import STAGES, Inputs, Node, integer, number, socket


@dataclass(frozen=True)
class Stage:
    """A later link of the chain, as the user gives it."""

    guider: Callable[[Any], Any]  # from the sampler node's own guider
    start: int
    seed: int


@dataclass(frozen=True)
class Stretch:
    """What one sampler node of the stock chain would do."""

    guider: Any
    schedule: Tensor  # the sigmas of the whole run, as this model has them
    first: int
    last: int
    seed: int  # of the noise that the sampler adds as it goes; in the first stretch each particle has its own

    @property
    def sigmas(self) -> Tensor:
        return self.schedule[self.first : self.last + 2]


def stretches(guider: Any, schedule: Callable[[Any], Tensor], stages: tuple[Stage, ...]) -> list[Stretch]:
    """The sampler's own model, then each stage's. `schedule` gives a model's sigmas."""
    steps = max(len(schedule(guider.model_patcher)) - 1, 0)
    links = sorted(stages, key=lambda stage: stage.start) if steps else []
    starts = [0, *(stage.start for stage in links)]
    if len(set(starts)) < len(starts) or starts[-1] >= max(steps, 1):
        raise SteerXError(
            f"each stage needs a start_at_step of its own from 1 to {steps - 1}, as there are {steps} steps, "
            f"not {', '.join(map(str, starts[1:]))}"
        )
    guiders = [guider, *(stage.guider(guider) for stage in links)]
    if len({type(each.model_patcher.get_model_object("latent_format")) for each in guiders}) > 1:
        raise SteerXError("the models of a chain must take the same kind of latent, as Wan 2.2 14B's two do")
    seeds = [0, *(stage.seed for stage in links)]
    return [
        Stretch(each, schedule(each.model_patcher), first, end - 1, seed)
        for each, first, end, seed in zip(guiders, starts, [*starts[1:], steps], seeds, strict=True)
    ]


PLACE_INPUTS = {
    "start_at_step": integer(
        2, 1, 10_000, "The step, counted from 0, at which it takes over. Wan 2.2: half of the sampler's steps."
    ),
    "sampler_seed": integer(
        0,
        0,
        2**64 - 1,
        "Only for samplers that add noise as they go: the later stock node's seed. "
        "Give each stage its own, or they add the same noise again.",
    ),
}
CHAIN_INPUTS = {"stages": socket(STAGES, "Other stages, for a chain of three models or more.")}


class StageNode(Node):
    TITLE = "Stage"
    DESCRIPTION = "A further model that takes every candidate over at some step, as Wan 2.2's low-noise model does."
    CATEGORY = "SteerX/Sample"
    RETURN_TYPES = (STAGES,)
    RETURN_NAMES = ("stages",)
    OUTPUT_TOOLTIPS = ("For a SteerX sampler, or for another stage.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        own = {
            "model": socket("MODEL", "With its own LoRAs and shift. It takes the sampler's prompts."),
            "cfg": number(1.0, 0, 100, 0.1, "Its guidance scale.", round=0.01),
        }
        return {"required": own | PLACE_INPUTS, "optional": CHAIN_INPUTS}

    def run(
        self, model: Any, cfg: float, start_at_step: int, sampler_seed: int, stages: tuple[Stage, ...] = ()
    ) -> tuple[tuple[Stage, ...]]:
        from .host.ksampler import guider_like

        return ((*stages, Stage(lambda first: guider_like(first, model, cfg), start_at_step, sampler_seed)),)


class StageCustom(Node):
    TITLE = "Stage Custom"
    DESCRIPTION = "A stage with a guider of its own, for other prompts or another kind of guidance."
    CATEGORY = StageNode.CATEGORY
    RETURN_TYPES = StageNode.RETURN_TYPES
    RETURN_NAMES = StageNode.RETURN_NAMES
    OUTPUT_TOOLTIPS = StageNode.OUTPUT_TOOLTIPS

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        own = {"guider": socket("GUIDER", "Any guider of the model that takes over.")}
        return {"required": own | PLACE_INPUTS, "optional": CHAIN_INPUTS}

    def run(
        self, guider: Any, start_at_step: int, sampler_seed: int, stages: tuple[Stage, ...] = ()
    ) -> tuple[tuple[Stage, ...]]:
        return ((*stages, Stage(lambda first: guider, start_at_step, sampler_seed)),)
