"""Step caches remember a run's last steps, so each particle carries its own between its turns on the model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

# TeaCache and MagCache leave these on the network, and make them anew where they are missing.
ON_THE_NETWORK = (
    "teacache_state",
    "magcache_state",
    "accumulated_rel_l1_distance",
    "previous_modulated_input",
    "previous_residual",
)


@dataclass(frozen=True)
class Parked:
    """A tensor that waits in main memory."""

    tensor: Tensor
    device: torch.device


def park(tensor: Tensor) -> Parked:
    return Parked(tensor.to("cpu", copy=True), tensor.device)


def fetch(parked: Parked) -> Tensor:
    return parked.tensor.to(parked.device, copy=True)


@dataclass(frozen=True)
class CacheState:
    network: dict[str, Any] = field(default_factory=dict)
    holder: dict[str, Any] = field(default_factory=dict)


class Caches:
    """The caches of one `guider.sample` call. Core's EasyCache and LazyCache start each with an empty holder."""

    def __init__(self, guider: Any, model_options: dict[str, Any]) -> None:
        network = guider.inner_model.diffusion_model
        self.network = vars(getattr(network, "_orig_mod", network))  # a compiled network wraps the real one
        holder = model_options.get("transformer_options", {}).get("easycache")
        self.holder = {} if holder is None else vars(holder)

    def clear(self) -> None:
        for name in ON_THE_NETWORK:
            self.network.pop(name, None)

    def save(self) -> CacheState:
        network = {name: self.network[name] for name in ON_THE_NETWORK if name in self.network}
        return CacheState(copied(network, Tensor, park), copied(self.holder, Tensor, park))

    def load(self, state: CacheState) -> None:
        self.clear()
        self.network.update(copied(state.network, Parked, fetch))
        self.holder.update(copied(state.holder, Parked, fetch))


def copied(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """Nested dicts and lists, copied, with everything of one kind in them converted."""
    if isinstance(value, dict):
        return {key: copied(item, kind, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item, kind, convert) for item in value]
    return convert(value) if isinstance(value, kind) else value
