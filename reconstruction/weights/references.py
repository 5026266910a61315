"""A model's JSON files may not send transformers or diffusers to code, or to files beyond the model's folder."""

import json
import re
from pathlib import Path
from typing import Any

from ..errors import SteerXError

SHARD = re.compile(r"[\w.-]+\.safetensors")


def refuse_references(folder: Path) -> None:
    """`trust_remote_code` and `use_safetensors` cover none of these."""

    def no_kernels(entries: dict[str, Any]) -> dict[str, Any]:
        for key, value in entries.items():
            if "implementation" in key and "/" in str(value):  # a hub id, whose code would be fetched and imported
                raise SteerXError(f"{folder / 'config.json'} asks for code from the hub: delete its {key}")
        return entries

    json.loads((folder / "config.json").read_bytes(), object_hook=no_kernels)
    if (folder / "adapter_config.json").exists():  # which names the folder that is loaded in this one's place
        raise SteerXError(f"{folder} holds an adapter_config.json: merge the adapter into the model, or delete it")
    for index in folder.glob("*.safetensors.index.json"):
        for shard in json.loads(index.read_bytes()).get("weight_map", {}).values():
            if not SHARD.fullmatch(str(shard)):
                raise SteerXError(f"{index} names {shard!r}, which is not a .safetensors file beside it")
