"""Loading the parts of a diffusers folder."""

from pathlib import Path
from typing import Any

import diffusers
import torch
from transformers import AutoTokenizer

from ...reconstruction.errors import SteerXError
from ...reconstruction.weights.loading import pretrained

EULER = "FlowMatchEulerDiscreteScheduler"


def load_part(network: Any, folder: Path, dtype: torch.dtype, **config: Any) -> Any:
    return pretrained(network, existing(folder), dtype, f"a {network.__name__}", **config)


def load_tokenizer(folder: Path) -> Any:
    return AutoTokenizer.from_pretrained(existing(folder), trust_remote_code=False)


def load_scheduler(folder: Path, index: dict[str, Any]) -> tuple[Any, Any]:
    """The name that the index gives, and the scheduler, or None where diffusers has no such kind."""
    name = (index.get("scheduler") or [None])[-1]
    kind = getattr(diffusers, name, None) if isinstance(name, str) and name.endswith("Scheduler") else None
    return name, kind and kind.from_pretrained(existing(folder))


def load_flow_scheduler(folder: Path, index: dict[str, Any]) -> Any:
    """Any other kind would take the model's velocity for something else, and give a smear."""
    name, scheduler = load_scheduler(folder, index)
    if not (scheduler and (name == EULER or scheduler.config.get("use_flow_sigmas"))):
        raise SteerXError(f"the scheduler of {folder.parent} is {name}; it must be {EULER}, or have use_flow_sigmas")
    return scheduler


def load_euler_scheduler(folder: Path, index: dict[str, Any]) -> Any:
    """For a pipeline that chooses its own sigmas, which the other kinds do not all take."""
    name, scheduler = load_scheduler(folder, index)
    if name != EULER:
        raise SteerXError(f"the scheduler of {folder.parent} is {name}; it must be {EULER}")
    return scheduler


def existing(folder: Path) -> Path:
    """The libraries take a path that does not exist for a hub id."""
    if not folder.is_dir():
        raise SteerXError(f"cannot load {folder}: no such folder")
    return folder
