"""Reward nodes."""

from typing import Any, Literal

from ..reconstruction.scene import Reconstructor
from ..steering.rewards.score import Reward
from .base import FEATURES, REWARD, Inputs, Node, choice, integer, number, socket
from .reconstruct import RECONSTRUCTOR_INPUT, or_builtin

CAMERA_INPUT = choice(
    ["moving", "still"],
    "moving: the camera should travel, and a frozen clip loses. still: the background should stay put.",
)
FEATURES_INPUT = socket(FEATURES, "From Load Features.")


class RewardNode(Node):
    CATEGORY = "SteerX/Reward"
    RETURN_TYPES = (REWARD,)
    RETURN_NAMES = ("reward",)
    OUTPUT_TOOLTIPS = ("For a SteerX sampler, Combine Rewards or Score Clips.",)


class RigidityReward(RewardNode):
    TITLE = "Rigidity Reward"
    DESCRIPTION = "Can one rigid scene explain the clip? Needs no weights, and is used where no reward is connected."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {"required": {"camera": CAMERA_INPUT}}

    def run(self, camera: Literal["moving", "still"] = "moving") -> tuple[Reward]:
        from ..steering.rewards.rigidity import Rigidity

        return (Rigidity(camera),)


def or_rigidity(reward: Reward | None) -> Reward:
    return reward or RigidityReward().run()[0]


class GsMet3rReward(RewardNode):
    TITLE = "GS-MEt3R Reward"
    DESCRIPTION = (
        "For still scenes: does each view match the splats of the others? The paper uses MV-DUSt3R+ and FeatUp."
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        views = integer(8, 4, 32, "How many frames are judged, evenly spread.")
        return {"required": {"features": FEATURES_INPUT, "views": views}, "optional": RECONSTRUCTOR_INPUT}

    def run(self, reconstructor: Reconstructor | None = None, **settings: Any) -> tuple[Reward]:
        from ..steering.rewards.met3r import GsMet3r

        return (GsMet3r(or_builtin(reconstructor), **settings),)


class DynMet3rReward(RewardNode):
    TITLE = "Dyn-MEt3R Reward"
    DESCRIPTION = "For scenes in which things move: does the background hold? The paper uses MonST3R and FeatUp."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        frames = integer(25, 3, 121, "How many frames are judged, evenly spread.")
        required = {"features": FEATURES_INPUT, "frames": frames, "camera": CAMERA_INPUT}
        return {"required": required, "optional": RECONSTRUCTOR_INPUT}

    def run(self, reconstructor: Reconstructor | None = None, **settings: Any) -> tuple[Reward]:
        from ..steering.rewards.met3r import DynMet3r

        return (DynMet3r(or_builtin(reconstructor), **settings),)


class CameraMotionReward(RewardNode):
    TITLE = "Camera Motion Reward"
    DESCRIPTION = "Rewards the camera move that you ask for, up to a least amount. Combine it with a geometric reward."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        required = {
            "move": choice(["orbit", "slide", "forward", "backward"], "How the camera should travel."),
            "side": choice(["either", "left", "right"], "Which way an orbit or a slide goes, as the camera sees it."),
            "least_degrees": number(20, 1, 360, 1, "For an orbit: the angle past which more earns nothing."),
            "least_travel": number(
                0.2, 0.01, 10, 0.01, "For the other moves: likewise, as a share of the scene's depth."
            ),
        }
        return {"required": required, "optional": RECONSTRUCTOR_INPUT}

    def run(
        self,
        move: Any,
        side: Any,
        least_degrees: float,
        least_travel: float,
        reconstructor: Reconstructor | None = None,
    ) -> tuple[Reward]:
        from ..steering.rewards.camera_motion import CameraMotion

        return (CameraMotion(move, side, least_degrees if move == "orbit" else least_travel, reconstructor),)


class CombineRewards(RewardNode):
    TITLE = "Combine Rewards"
    DESCRIPTION = "The weighted sum of two rewards. Chain it for more."

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        reward, weight = socket(REWARD, "Any reward."), number(1, 0, 100, 0.05, "At 0 the reward is not run.")
        return {"required": {"reward_a": reward, "reward_b": reward, "weight_a": weight, "weight_b": weight}}

    def run(self, reward_a: Reward, reward_b: Reward, weight_a: float, weight_b: float) -> tuple[Reward]:
        from ..steering.rewards.combine import Combine

        return (Combine(((reward_a, weight_a), (reward_b, weight_b))),)
