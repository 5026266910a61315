"""Loading one network of a diffusers folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ...reconstruction.errors import SteerXError


def load_part(network: Any, folder: Path, dtype: torch.dtype) -> Any:
    """From safetensors alone, so that no pickled code runs; and whole, where the libraries would make up the rest."""
    try:
        part, info = network.from_pretrained(
            str(folder), torch_dtype=dtype, use_safetensors=True, local_files_only=True, output_loading_info=True
        )
    except (OSError, ValueError, SafetensorError) as error:
        raise SteerXError(f"cannot load {folder}: {' '.join(str(error).split())}") from error
    if info["missing_keys"]:
        raise SteerXError(f"{folder} lacks the weights {', '.join(sorted(info['missing_keys'])[:3])}")
    return part.eval().requires_grad_(False)
