"""The parts that the stock KSampler makes from its widgets."""

from dataclasses import dataclass
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
from torch import Tensor

from ...reconstruction.errors import SteerXError


@dataclass
class RandomNoise:
    seed: int

    def generate_noise(self, latent: dict[str, Any]) -> Any:
        return comfy.sample.prepare_noise(latent["samples"], self.seed, latent.get("batch_index"))


def guider(model: Any, positive: Any, negative: Any, cfg: float) -> Any:
    made = comfy.samplers.CFGGuider(model)
    made.set_conds(positive, negative)
    made.set_cfg(cfg)
    return made


def guider_like(first: Any, model: Any, cfg: float) -> Any:
    """A guider with the prompts of `first`, for another model."""
    if type(first).predict_noise is not comfy.samplers.CFGGuider.predict_noise:
        raise SteerXError("Stage follows a plain CFG or basic guider: for this one use Stage Custom")
    if cfg != 1 and "negative" not in first.original_conds:
        raise SteerXError("the sampler's guider has no negative prompt, so a Stage's cfg must be 1")
    made = comfy.samplers.CFGGuider(model)
    made.inner_set_conds({role: [[None, cond] for cond in conds] for role, conds in first.original_conds.items()})
    made.set_cfg(cfg)
    return made


def sampler(name: str) -> Any:
    return comfy.samplers.sampler_object(name)


def sigmas(steps: int, name: str, scheduler: str, denoise: float, model: Any) -> Tensor:
    return comfy.samplers.KSampler(
        model, steps, model.load_device, name, scheduler, denoise, model.model_options
    ).sigmas


def as_output(samples: Any) -> Any:
    """In the precision that recent versions let the user choose for what passes between nodes."""
    dtype = getattr(comfy.model_management, "intermediate_dtype", None)
    return samples.to(dtype=dtype()) if dtype else samples
