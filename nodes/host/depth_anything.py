"""Depth Anything 3, which recent versions of ComfyUI load and run themselves."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ...reconstruction.errors import SteerXError
from ...reconstruction.shelf import Shelf
from ...reconstruction.weights.table import Weights

MULTI_VIEW = {"mode": "multiview", "ref_view_strategy": "first", "pose_method": "cam_dec"}


def load(entry: Weights, shelf: Shelf) -> Callable[[Tensor], Any]:
    """From frames [S, H, W, 3] to core's DA3_GEOMETRY, at the frames' own size."""
    inference = getattr(sys.modules.get("nodes"), "NODE_CLASS_MAPPINGS", {}).get("DA3Inference")
    if inference is None:
        raise SteerXError(
            "Depth Anything 3 needs a ComfyUI that has it, such as 0.33: update, or use another reconstructor"
        )
    import comfy.sd
    import folder_paths

    folders = [Path(folder) for folder in folder_paths.get_folder_paths("geometry_estimation")]
    model = comfy.sd.load_diffusion_model(str(replace(shelf, folders=[*folders, *shelf.folders]).path(entry)))
    return lambda frames: inference.execute(model, frames, max(frames.shape[1:3]), "upper_bound_resize", MULTI_VIEW)[0]
