"""Depth Anything 3, which recent versions of ComfyUI load and run themselves."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...reconstruction.errors import SteerXError
from ...reconstruction.shelf import Shelf
from ...reconstruction.weights.table import Weights

MULTI_VIEW = {"mode": "multiview", "ref_view_strategy": "first", "pose_method": "cam_dec"}
BYTES_PER_PIXEL = 1500  # six of its head's maps, which have 64 channels and span all the views


def load(entry: Weights, shelf: Shelf) -> Callable[[Tensor], Any]:
    """From frames [S, H, W, 3] to core's DA3_GEOMETRY, at the frames' own size."""
    inference = getattr(sys.modules.get("nodes"), "NODE_CLASS_MAPPINGS", {}).get("DA3Inference")
    if inference is None:
        raise SteerXError(
            "Depth Anything 3 needs a ComfyUI that has it, such as 0.33: update, or use another reconstructor"
        )
    import comfy.model_management
    import comfy.sd
    import folder_paths

    folders = [Path(folder) for folder in folder_paths.get_folder_paths("geometry_estimation")]
    path = replace(shelf, folders=[*folders, *shelf.folders]).path(entry)
    model = comfy.sd.load_diffusion_model(str(path), {"dtype": torch.float32})  # half precision would round the poses

    def infer(frames: Tensor) -> Any:
        # Core's node keeps no memory free, and a video model may be filling the device.
        comfy.model_management.load_models_gpu([model], memory_required=BYTES_PER_PIXEL * frames[..., 0].numel())
        return inference.execute(model, frames, max(frames.shape[1:3]), "upper_bound_resize", MULTI_VIEW)[0]

    return infer
