"""From a model's folder to its adapter."""

import importlib
import json
from pathlib import Path
from typing import Any

import torch

from ...reconstruction.errors import SteerXError
from .video_model import Dtypes, VideoModel

ROOMS = Path(__file__).parents[2] / "demo" / "rooms"
FAMILIES = {  # a pipeline's class name, and its adapter's module
    "WanPipeline": "wan",
    "MochiPipeline": "mochi",
    "HunyuanVideoPipeline": "hunyuan",
    "CogVideoXPipeline": "cogvideox",
    "CogVideoXImageToVideoPipeline": "cogvideox",
}
LEAST_TORCH = "2.5"  # diffusers always gives attention `enable_gqa`
INDEX = "model_index.json"


def read_index(folder: Path) -> dict[str, Any]:
    try:
        index = json.loads((folder / INDEX).read_bytes())
    except OSError as error:
        raise SteerXError(f"{folder} is not a diffusers folder: it has no readable {INDEX}") from error
    except ValueError as error:
        raise SteerXError(f"{folder / INDEX} is not valid JSON: {error}") from error
    pipeline = index.get("_class_name") if isinstance(index, dict) else None
    if not isinstance(pipeline, str):
        raise SteerXError(f"{folder / INDEX} has no _class_name")
    if pipeline not in FAMILIES:
        raise SteerXError(f"{folder} holds a {pipeline}; the known pipelines are: {', '.join(FAMILIES)}")
    return index


def load_model(folder: Path, dtypes: Dtypes) -> VideoModel:
    index = read_index(folder)
    if torch.__version__ < LEAST_TORCH:
        raise SteerXError(f"models in diffusers format need torch {LEAST_TORCH} or later, not {torch.__version__}")
    try:
        family = importlib.import_module(f".{FAMILIES[index['_class_name']]}", __package__)
    except (ImportError, RuntimeError) as error:  # diffusers wraps the faults of its lazy imports in RuntimeError
        raise SteerXError(
            "diffusers is missing, or does not work with the packages beside it: run pip install -r requirements.txt "
            f"in the pack's folder ({str(error).splitlines()[-1]})"
        ) from error
    try:
        return family.load(folder, index, dtypes)
    except (OSError, ValueError) as error:
        raise SteerXError(f"cannot load {folder}: {' '.join(str(error).split())}") from error
