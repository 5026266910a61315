"""Looking at one candidate: decode it, score it, and keep only a small picture."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..reconstruction.errors import SteerXError, cause_of
from ..reconstruction.frames import as_bytes, evenly
from ..reconstruction.progress import Progress, portion
from .rewards.score import Reward, serves

STILLS, STILL_SIDE = 3, 192  # frames kept of each candidate, and their longer side

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Look:
    stills: Tensor  # [STILLS, h, w, 3], uint8: the first, middle and last frames
    faults: Tensor | None  # [STILLS, rows, columns], where their geometry broke, from 0 to 1
    value: float  # NaN where the reward failed
    verdict: str | None
    as_asked: bool  # whether the verdict is no fault
    failure: str | None


@dataclass(frozen=True)
class Judge:
    decode: Callable[[Any], Tensor]  # a clean latent to frames [T, H, W, 3]
    reward: Reward
    cancels: tuple[type[BaseException], ...] = ()  # what the host raises on Cancel, which is no failure of the reward

    def __call__(self, latent: Any, progress: Progress) -> Look:
        """A look that fails only loses, so that the steps already taken still give a video."""
        stills = torch.zeros(STILLS, STILL_SIDE * 9 // 16, STILL_SIDE, 3, dtype=torch.uint8)
        progress(0)
        try:
            frames = self.decode(latent)
            chosen = evenly(len(frames), STILLS)
            stills = shrunk(frames[chosen])
            if frames.amax().isnan():
                raise SteerXError("the model or the VAE gave NaN")
            score = self.reward(frames, portion(progress, 0.7, 1))
            if not math.isfinite(score.value):
                raise SteerXError(f"the reward was {score.value}")
            faults = None if score.error_map is None else score.error_map[chosen].cpu()
            look = Look(stills, faults, score.value, score.verdict, serves(score.verdict, score.wants_travel), None)
        except self.cancels:
            raise
        except Exception as error:
            logger.debug("A look failed", exc_info=True)
            failure = cause_of(error) or " ".join(str(error).split()) or repr(error)
            look = Look(stills, None, math.nan, None, False, failure)
        progress(1)
        return look


def shrunk(frames: Tensor) -> Tensor:
    scale = STILL_SIDE / max(frames.shape[1:3])
    size = [max(1, round(side * scale)) for side in frames.shape[1:3]]
    pictures = frames.permute(0, 3, 1, 2).float().cpu().nan_to_num()
    return as_bytes(F.interpolate(pictures, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1))
