"""From what a user asks for to the host that the search runs on."""

from dataclasses import dataclass
from pathlib import Path

import torch

from .loading import load_model, locate
from .sampling import SchedulerHost
from .video_model import Dtypes, VideoModel


@dataclass(frozen=True)
class Request:
    """A size of 0, and steps or cfg of None, stand for the model's own."""

    model: str  # rooms, a diffusers folder, or a hub id
    prompt: str
    negative: str = ""
    width: int = 0
    height: int = 0
    frames: int = 0
    steps: int | None = None
    cfg: float | None = None


def make_host(request: Request, device: torch.device, loaded: VideoModel | None = None) -> SchedulerHost:
    """`loaded` is the `model` of an earlier host, which spares loading the same weights for another prompt."""
    half = torch.float32 if device.type == "cpu" else torch.bfloat16
    model = loaded or load_model(locate(request.model, Path(request.model).expanduser()), Dtypes(half, half))
    shape = model.format.latent_shape(request.width, request.height, request.frames)
    defaults = model.format.defaults
    cfg = defaults.cfg if request.cfg is None else request.cfg
    return SchedulerHost(model, request.prompt, request.negative, shape, request.steps or defaults.steps, cfg, device)
