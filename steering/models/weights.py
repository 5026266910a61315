"""Loading the parts of a diffusers folder."""

from pathlib import Path
from typing import Any

import diffusers
import torch
from safetensors import SafetensorError

from ...reconstruction.errors import SteerXError


def load_part(network: Any, folder: Path, dtype: torch.dtype) -> Any:
    """From safetensors alone, so that no pickled code runs; and whole, where the libraries would make up the rest."""
    try:
        part, info = network.from_pretrained(
            existing(folder), torch_dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise SteerXError(f"cannot load {folder}: {' '.join(str(error).split())}") from error
    if info["missing_keys"]:
        raise SteerXError(f"{folder} lacks the weights {', '.join(sorted(info['missing_keys'])[:3])}")
    return part.eval().requires_grad_(False)


def load_flow_scheduler(folder: Path, index: dict[str, Any]) -> Any:
    """Any other kind would take the model's velocity for something else, and give a smear."""
    name = (index.get("scheduler") or [None])[-1]
    kind = getattr(diffusers, name, None) if isinstance(name, str) and name.endswith("Scheduler") else None
    scheduler = kind and kind.from_pretrained(existing(folder))
    if not (scheduler and (name == "FlowMatchEulerDiscreteScheduler" or scheduler.config.get("use_flow_sigmas"))):
        raise SteerXError(
            f"the scheduler of {folder.parent} is {name}; "
            "it must be FlowMatchEulerDiscreteScheduler, or have use_flow_sigmas"
        )
    return scheduler


def existing(folder: Path) -> str:
    """The libraries take a path that does not exist for a hub id."""
    if not folder.is_dir():
        raise SteerXError(f"cannot load {folder}: no such folder")
    return str(folder)
