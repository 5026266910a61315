"""Reward nodes."""

from typing import Literal

from ..steering.rewards.score import Reward
from .base import REWARD, Inputs, Node, choice


class RigidityReward(Node):
    TITLE = "Rigidity Reward"
    DESCRIPTION = (
        "Can one rigid scene explain the clip? Needs no weights. The samplers use it when no reward is connected."
    )
    CATEGORY = "SteerX/Reward"
    RETURN_TYPES = (REWARD,)
    RETURN_NAMES = ("reward",)
    OUTPUT_TOOLTIPS = ("For a SteerX sampler.",)

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        tooltip = "moving: the camera should travel, and a frozen clip loses. still: the background should stay put."
        return {"required": {"camera": choice(["moving", "still"], tooltip)}}

    def run(self, camera: Literal["moving", "still"] = "moving") -> tuple[Reward]:
        from ..steering.rewards.rigidity import Rigidity

        return (Rigidity(camera),)
