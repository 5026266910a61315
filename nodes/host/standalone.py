"""What the nodes ask of the application that runs them, and the answers where there is none: in tests and scripts."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ...reconstruction.errors import SteerXError
from ...reconstruction.placement import OnDevice
from ...reconstruction.progress import Progress
from ...reconstruction.shelf import Shelf
from ..places import places
from .plain_video import PlainVideo

if TYPE_CHECKING:
    from PIL.Image import Image


class Monitor:
    """A progress bar with live previews."""

    def progress(self, done: float) -> None:
        """Move the bar. Raises on Cancel."""

    def preview(self, x0: Any) -> None:
        """Show this latent with the next move of the bar."""


class Standalone:
    def samplers(self) -> list[str]:
        return ["euler"]

    def schedulers(self) -> list[str]:
        return ["simple"]

    def for_one_step(self, sampler: Any) -> Any:
        """The sampler, or a plain one if it cannot take a lone step."""
        return sampler

    def device(self) -> torch.device:
        return torch.device("cpu")

    def cleared_device(self) -> torch.device:
        """The device, once idle models have made room on it for a fit."""
        return self.device()

    def output_device(self) -> torch.device:
        return torch.device("cpu")

    def cancels(self) -> tuple[type[BaseException], ...]:
        """What Cancel raises."""
        return ()

    def monitor(self, model: Any = None) -> Monitor:
        return Monitor()

    def progress(self) -> Progress:
        return self.monitor().progress

    def fitted(self, model: Any, latent: dict[str, Any]) -> dict[str, Any]:
        """The latent as a stock sampler takes it: an empty one is reshaped for the model."""
        return latent

    def show(self, picture: Image) -> dict[str, Any]:
        """What a node returns as `ui` to show the picture on itself."""
        return {}

    def video(self, source: Path | torch.Tensor) -> Any:
        """A VIDEO of a clip on disk, which is read only when it is used, or of frames."""
        return PlainVideo(source)

    def shelf(self) -> Shelf:
        """Where weights are found, and how their networks are run."""
        return Shelf([Path("models/steerx")], torch.float32, OnDevice)

    def input_root(self) -> Path:
        return Path("input")

    def temp_root(self) -> Path:
        return Path("temp")

    def output_root(self) -> Path:
        return Path("output")

    def new_folder(self, prefix: str) -> Path:
        """The next free numbered path for the prefix, inside the output folder."""
        root = self.output_root().resolve()
        path = next((place.resolve() for place in places(f"{prefix}_", [root])), None)
        if path is None or not path.is_relative_to(root):  # nor may a link lead out
            raise SteerXError(f"filename_prefix {prefix!r} leads outside the output folder")
        matches = (re.fullmatch(rf"{re.escape(path.name)}(\d+)", other.name, re.I) for other in path.parent.glob("*"))
        return path.with_name(f"{path.name}{max((int(match[1]) for match in matches if match), default=0) + 1:05d}")
