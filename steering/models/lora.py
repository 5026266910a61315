"""LoRAs as side branches of linear layers. No weight is changed, so one model in memory serves with and without."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError
from .parts import Denoiser

PREFIX, DOWN, UP, BIAS = "transformer.", ".lora_A.weight", ".lora_B.weight", ".lora_B.bias"
OTHER_KINDS = ("alpha_pattern", "use_rslora", "use_dora")  # in the metadata that PEFT writes


@dataclass(frozen=True)
class Branch:
    """Its weights stay on the CPU, and are copied over for each call."""

    layer: nn.Module
    down: Tensor  # [rank, inputs]
    up: Tensor  # [outputs, rank]
    bias: Tensor | None
    scale: float

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        x, bias = inputs[0], None if self.bias is None else self.bias.to(output)
        return output.add(F.linear(F.linear(x, self.down.to(x)), self.up.to(x), bias), alpha=self.scale)


@dataclass(frozen=True)
class Lora:
    branches: tuple[Branch, ...] = ()

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as hooks:
            for branch in self.branches:
                hooks.enter_context(branch.layer.register_forward_hook(branch))
            yield


def load_lora(path: Path, denoiser: Denoiser, strength: float) -> Lora:
    """For the first expert. `strength` is diffusers' lora_scale. Every tensor in the file must find its layer."""
    tensors, metadata = read(path, denoiser.lora_reader)
    if any(metadata.get(PREFIX + kind) for kind in OTHER_KINDS):
        raise SteerXError(f"{path.name} is not a plain LoRA: it has one of {', '.join(OTHER_KINDS)}")
    branches = []
    for name, layer in denoiser.experts[0].named_modules():
        keys = [PREFIX + name + ending for ending in (DOWN, UP, BIAS)]
        down, up, bias = map(tensors.get, keys)
        if down is None or up is None or not isinstance(layer, nn.Linear):
            continue
        rank = len(down)
        if (down.shape, up.shape) == ((rank, layer.in_features), (layer.out_features, rank)):
            scale = strength * metadata.get(PREFIX + "lora_alpha", rank) / rank
            branches.append(Branch(layer, down.to(denoiser.dtype), up.to(denoiser.dtype), bias, scale))
            for key in keys:
                tensors.pop(key, None)
    if tensors or not branches:
        cause = f"{len(tensors)} of its tensors, such as {min(tensors)}, fit no layer" if tensors else "it is empty"
        raise SteerXError(f"{path.name} is not a LoRA for this model: {cause}")
    return Lora(tuple(branches))


def read(path: Path, reader: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors under diffusers' names, whichever trainer wrote them, and the metadata."""
    from diffusers import loaders

    if path.suffix != ".safetensors":
        raise SteerXError(f"the LoRA {path.name} is not a .safetensors file")
    try:
        tensors, metadata = getattr(loaders, reader).lora_state_dict(
            str(path.parent),
            weight_name=path.name,
            use_safetensors=True,
            local_files_only=True,
            return_lora_metadata=True,
        )
    except (OSError, ValueError, LookupError, SafetensorError) as error:
        raise SteerXError(f"cannot read the LoRA {path.name}: {' '.join(str(error).split())[:200]}") from error
    return tensors, metadata or {}
