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


class Budgeted(comfy.model_patcher.ModelPatcher):
    """For weights that ComfyUI does not see. It says how much memory they may have, and a `Residence` places them.

    The model has that `residence`, and `part()`, which gives what to place before any part has worked.
    """

    def loaded_size(self) -> int:
        return self.model.residence.size

    def allow(self, device: torch.device, budget: float) -> None:
        self.model.residence.place(self.model.residence.part or self.model.part(), device, budget)

    def partially_load(self, device_to: torch.device, extra_memory: float = 0, **options: Any) -> int:
        before = self.loaded_size()
        super().partially_load(device_to, 1e32, **options)
        self.allow(device_to, before + extra_memory)
        return self.loaded_size() - before

    def partially_unload(self, device_to: torch.device, memory_to_free: float = 0, **_: Any) -> int:
        before = self.loaded_size()
        self.allow(self.load_device, before - memory_to_free)
        return before - self.loaded_size()

    def unpatch_model(self, device_to: torch.device | None = None, unpatch_weights: bool = True) -> None:
        super().unpatch_model(device_to, unpatch_weights)
        if unpatch_weights and device_to is not None:
            self.model.residence.clear()
