"""From a model's name to its adapter."""

import importlib
import json
import re
from pathlib import Path
from typing import Any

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
INDEX = "model_index.json"
WANTED = [INDEX, "*/*.json", "*/*.safetensors", "tokenizer*/*"]
VARIANTS = ["*.bf16*", "*.fp16*"]  # second copies of the weights
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def locate(name: str, folder: Path | None) -> Path:
    """Rooms; or else `folder`, which is where the caller takes the name to point; or else a download from the hub."""
    if name.lower() == "rooms":
        return ROOMS
    if folder and folder.is_dir():
        return folder
    if not HUB_ID.fullmatch(name):
        raise SteerXError(
            f"no model {name!r}: give rooms, a diffusers folder, or a hub id such as Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
        )
    return download(name)


def download(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        read_index(Path(hf_hub_download(hub_id, INDEX)).parent)  # before gigabytes that could not be used
        return Path(snapshot_download(hub_id, allow_patterns=WANTED, ignore_patterns=VARIANTS))
    except OSError as error:
        reason = next(line for line in [*str(error).splitlines(), type(error).__name__] if line)
        raise SteerXError(f"{hub_id} is not a folder here, and the hub did not give it: {reason}") from error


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
