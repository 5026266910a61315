"""The parts that the stock KSampler makes from its widgets."""

from dataclasses import dataclass
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
from torch import Tensor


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


def sampler_and_sigmas(model: Any, steps: int, name: str, scheduler: str, denoise: float) -> tuple[Any, Tensor]:
    stock = comfy.samplers.KSampler(model, steps, model.load_device, name, scheduler, denoise, model.model_options)
    return comfy.samplers.sampler_object(stock.sampler), stock.sigmas


def as_output(samples: Any) -> Any:
    """In the precision that recent versions let the user choose for what passes between nodes."""
    dtype = getattr(comfy.model_management, "intermediate_dtype", None)
    return samples.to(dtype=dtype()) if dtype else samples
