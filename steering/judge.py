"""Looking at one candidate: decode it, score it, and keep only a small picture."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reconstruction.frames import as_bytes, evenly
from ..reconstruction.progress import Progress, portion
from .rewards.score import Reward, Score

STILLS, STILL_SIDE = 3, 192  # frames kept of each candidate, and their longer side

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Look:
    stills: Tensor  # [STILLS, h, w, 3], uint8: the first, middle and last frames
    faults: Tensor | None  # [STILLS, rows, columns], where their geometry broke, from 0 to 1
    value: float  # NaN where the reward failed
    verdict: str | None
    failure: str | None


@dataclass(frozen=True)
class Judge:
    decode: Callable[[Any], Tensor]  # a clean latent to frames [T, H, W, 3]
    reward: Reward
    cancels: tuple[type[BaseException], ...] = ()  # what the host raises on Cancel, which is no failure of the reward

    def __call__(self, latent: Any, progress: Progress) -> Look:
        progress(0)
        frames = self.decode(latent)
        chosen = evenly(len(frames), STILLS)
        scale = STILL_SIDE / max(frames.shape[1:3])
        size = [max(1, round(side * scale)) for side in frames.shape[1:3]]
        pictures = frames[chosen].permute(0, 3, 1, 2).float().cpu().nan_to_num()
        stills = as_bytes(F.interpolate(pictures, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1))
        score = self.score(frames, portion(progress, 0.7, 1))
        progress(1)
        if isinstance(score, str):
            return Look(stills, None, math.nan, None, score)
        faults = None if score.error_map is None else score.error_map[chosen].cpu()
        return Look(stills, faults, score.value, score.verdict, None)

    def score(self, frames: Tensor, progress: Progress) -> Score | str:
        """The score, or why there is none."""
        if torch.isnan(frames.amax()):
            return "the model or the VAE gave NaN"
        try:
            score = self.reward(frames, progress)
        except self.cancels:
            raise
        except Exception as error:
            logger.debug("A reward failed", exc_info=True)
            return " ".join(str(error).split()) or type(error).__name__
        return score if math.isfinite(score.value) else f"the reward was {score.value}"
