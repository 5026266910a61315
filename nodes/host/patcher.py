"""Plain torch networks under ComfyUI's memory management."""

from typing import Any

import comfy.model_management as memory
import comfy.model_patcher
import torch
from torch import nn


class Whole(comfy.model_patcher.ModelPatcher):
    """Plain torch layers cannot be run from another device, as ComfyUI's own can, so they are loaded whole."""

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, **options: Any) -> Any:
        return super().partially_load(device_to, 1e32, **options)


class Managed:
    """A network that ComfyUI brings to the device when it is asked for, and may take off again to make room."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        holder = nn.ModuleDict({"network": network})  # a patcher sets `.device`, which transformers' models forbid
        self.patcher = Whole(holder, memory.get_torch_device(), memory.unet_offload_device())

    def __call__(self, working_memory: int = 0) -> nn.Module:
        memory.load_models_gpu([self.patcher], memory_required=working_memory)
        return self.network
