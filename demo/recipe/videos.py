"""Videos [N, 3, T, H, W] for training, and pictures of them to check it by."""

from pathlib import Path

import cv2
import torch
from torch import Tensor

from ...reconstruction.frames import as_bytes
from ..scenes import Scenes, random_scenes, random_shots
from ..tracer import trace
from .speed import fused
from .words import prompts


def fresh_videos(count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Newly traced uint8 videos and their word ids [N, 3], on the generator's device."""
    shots = random_shots(count, generator)
    return fused(_render, generator.device)(random_scenes(shots, generator)), prompts(shots)


def signed(videos: Tensor) -> Tensor:
    """uint8 videos in the VAE's range of -1 to 1."""
    return videos / 127.5 - 1


def save_contact_sheet(videos: Tensor, path: Path) -> None:
    """A row of every fourth frame for each signed video."""
    sheet = videos[:, :, ::4].permute(0, 3, 2, 4, 1).flatten(2, 3).flatten(0, 1) / 2 + 0.5
    path.write_bytes(cv2.imencode(path.suffix, as_bytes(sheet.flip(2)).numpy())[1].tobytes())


def _render(scenes: Scenes) -> Tensor:
    return (trace(scenes).video * 255).round().byte()
