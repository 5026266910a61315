"""Who puts a network on its device. ComfyUI swaps models in and out, so a network is asked for before each use."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import nn


def beside(network: nn.Module) -> torch.device:
    """Where to work on a network's answers. Apple's GPUs lack operators for that, and share the CPU's memory."""
    device = next(network.parameters()).device
    return torch.device("cpu") if device.type == "mps" else device


class Placed[Network: nn.Module](Protocol):
    def __call__(self, working_memory: int = 0) -> Network:
        """The network, on its device, with that many bytes kept free for its work. Asking for another may evict it."""


@dataclass(frozen=True)
class OnDevice[Network: nn.Module]:
    """Outside ComfyUI a network moves to its device on first use, and stays there."""

    network: Network
    device: torch.device | str = "cpu"

    def __call__(self, working_memory: int = 0) -> Network:
        return self.network.to(self.device)
