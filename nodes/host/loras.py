"""ComfyUI's LoRA folders. Without ComfyUI there are none."""

import sys
from pathlib import Path


def names() -> list[str]:
    folder_paths = sys.modules.get("folder_paths")
    return folder_paths.get_filename_list("loras") if folder_paths else []


def path_of(name: str) -> Path:
    import folder_paths

    return Path(folder_paths.get_full_path_or_raise("loras", name))
