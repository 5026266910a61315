"""The node that judges clips which already exist."""

import torch
from torch import Tensor

from ..reconstruction.progress import each, portion
from ..steering.rewards.score import Reward
from . import host
from .base import REWARD, Inputs, Node, as_image, socket
from .reward import or_rigidity


class ScoreClips(Node):
    TITLE = "Score Clips"
    DESCRIPTION = "Judges a clip with any reward, and shows when and where its geometry breaks."
    CATEGORY = "SteerX/Reward"
    RETURN_TYPES = ("FLOAT", "STRING", "IMAGE", "IMAGE")
    RETURN_NAMES = ("score", "verdict", "error_map", "curve")
    OUTPUT_TOOLTIPS = (
        "Higher is better.",
        "ok; no_parallax if the camera does not travel; too_dynamic if a MEt3R reward finds no still scene.",
        "The frames in grey, and red where the geometry breaks.",
        "The score by frame, as a picture.",
    )

    @classmethod
    def INPUT_TYPES(cls) -> Inputs:
        return {
            "required": {"images": socket("IMAGE", "The frames of a clip, in order.")},
            "optional": {"reward": socket(REWARD, "Rigidity with a moving camera, if nothing is connected.")},
        }

    def run(self, images: Tensor, reward: Reward | None = None) -> tuple[float, str, Tensor, Tensor]:
        from ..steering.evidence import marked, plot

        frames, progress = images[..., :3], host.current().progress()
        score = or_rigidity(reward)(frames, portion(progress, 0, 0.9))
        errors = torch.zeros(len(frames), 1, 1) if score.error_map is None else score.error_map
        overlay = torch.empty(frames.shape)
        for index in each(range(len(frames)), portion(progress, 0.9, 1)):
            overlay[index] = marked(frames[index].float(), errors[index])
        curve = plot(f"{score.value:.3f}, {score.verdict.replace('_', ' ')}", score.curve)
        return score.value, score.verdict, overlay, as_image(curve)
