"""What a bug report has to say about an install."""

import platform
import re
from importlib import metadata
from pathlib import Path

import torch

PACKAGES = (
    *("torch", "numpy", "scipy", "transformers", "diffusers", "accelerate", "huggingface_hub", "safetensors", "av"),
    *("pillow", "roma", "pycolmap", "gsplat", "opencv-python-headless"),
)
OTHER_OPENCVS = ("opencv-python", "opencv-contrib-python", "opencv-contrib-python-headless")  # they overwrite it


def versions(device: torch.device) -> str:
    """Two lines. Nothing is imported for them, so a broken package is listed too."""
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    system = f"Python {platform.python_version()}, {platform.platform()}, {device} ({hardware})"
    names = (*PACKAGES, *filter(installed, OTHER_OPENCVS))
    return f"SteerX {own_version()}, {system}\n" + ", ".join(f"{name} {installed(name) or 'missing'}" for name in names)


def own_version() -> str | None:
    """A clone in ComfyUI is not installed, and a wheel has no pyproject.toml."""
    project = Path(__file__).parents[1] / "pyproject.toml"
    found = project.is_file() and re.search(r'^version = "(.*)"', project.read_text(encoding="utf-8"), re.MULTILINE)
    return found[1] if found else installed("comfyui-steerx")


def installed(name: str) -> str | None:
    return next((package.version for package in metadata.distributions(name=name)), None)
