"""One part of a model on the device at a time, and no more of it than fits."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class StreamedLinear(nn.Linear):
    """Its weight may be on the CPU, and is then copied over for each call."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight.to(input.device), self.bias)


@dataclass(frozen=True)
class Weight:
    """A parameter or a buffer. Its CPU copy is kept, so that leaving the device costs nothing."""

    home: Tensor
    uses: list[tuple[nn.Module, str]]  # several where it is tied

    @property
    def streams(self) -> bool:
        return all(type(module) in (nn.Linear, StreamedLinear) and name == "weight" for module, name in self.uses)

    def put(self, device: torch.device | None) -> None:
        tensor = self.home if device is None else getattr(*self.uses[0]).to(device)
        for module, name in self.uses:
            (module._parameters if name in module._parameters else module._buffers)[name] = tensor  # type: ignore[assignment]


def weights_of(part: nn.Module) -> list[Weight]:
    """Those that cannot be streamed come first."""
    found: dict[int, Weight] = {}
    for module in part.modules():
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            found.setdefault(id(tensor), Weight(tensor, [])).uses.append((module, name))
    return sorted(found.values(), key=lambda weight: weight.streams)


def size_of(part: nn.Module) -> int:
    return sum(weight.home.nbytes for weight in weights_of(part))


class Residence:
    def __init__(self) -> None:
        self.part: nn.Module | None = None  # the last that was placed
        self.weights: list[Weight] = []
        self.budget = math.inf
        self.size = 0  # bytes on the device

    def holds(self, part: nn.Module) -> bool:
        return part is self.part and self.size > 0

    def place(self, part: nn.Module, device: torch.device, budget: float = math.inf) -> None:
        """Linear layers beyond `budget` bytes stay on the CPU. A new budget for the same part moves the difference."""
        if part is not self.part:
            self.clear()
            self.part, self.weights = part, weights_of(part)
        self.budget, self.size, wanted = budget, 0, 0
        try:
            for weight in self.weights:
                wanted += weight.home.nbytes
                if wanted <= budget or not weight.streams:
                    weight.put(device)
                    self.size = wanted
                else:
                    weight.put(None)
                    for module, _ in weight.uses:
                        module.__class__ = StreamedLinear
        except BaseException:  # half a part must not pass for a placed one
            self.clear()
            raise

    def clear(self) -> None:
        for weight in self.weights:
            weight.put(None)
        self.size = 0


def free_memory(device: torch.device) -> float:
    """In bytes. A CPU and Apple's GPUs share the memory in which the weights already lie."""
    if device.type not in ("cuda", "xpu"):
        return math.inf
    backend = getattr(torch, device.type)
    backend.empty_cache()
    return backend.mem_get_info(device)[0]
