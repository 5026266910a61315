"""From what a user asks for to the host that the search runs on."""

from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...reconstruction.clips import read_image
from ...reconstruction.errors import SteerXError
from .flow_view import FlowView
from .loading import load_model
from .locating import locate
from .lora import load_lora
from .sampling import SchedulerHost
from .tiny_decoder import load_tiny_decoder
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
    image: Path | None = None
    lora: Path | None = None
    lora_strength: float = 1.0
    dynamic_cfg: bool = False  # this and the next are CogVideoX's
    dpm: bool = False
    preview_vae: Path | None = None


def dtypes_for(device: torch.device) -> Dtypes:
    """Cards before Ampere only imitate bfloat16, with an attention that needs tens of gigabytes."""
    older = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    half = torch.float32 if device.type == "cpu" else torch.float16 if older else torch.bfloat16
    return Dtypes(half, half)


def make_host(request: Request, device: torch.device, loaded: VideoModel | None = None) -> SchedulerHost:
    """`loaded` is the `model` of an earlier host, which spares loading the same weights for another prompt."""
    # The small files come first, so that a mistyped name does not wait for gigabytes.
    lora, tiny = request.lora, request.preview_vae
    for path in (request.image, lora, tiny):
        if path and not path.is_file():
            raise SteerXError(f"{path}: no such file")
    image = torch.from_numpy(read_image(request.image)) / 255 if request.image else None
    model = loaded or load_model(locate(request.model, Path(request.model).expanduser()), dtypes_for(device))
    if (request.dynamic_cfg or request.dpm) and not isinstance(model.scheduler, FlowView):
        raise SteerXError("--dynamic-cfg and --dpm are only for CogVideoX")
    defaults = model.format.defaults
    return SchedulerHost(
        replace(model, scheduler=model.scheduler.with_dpm()) if request.dpm else model,
        request.prompt,
        request.negative,
        model.format.latent_shape(request.width, request.height, request.frames),
        request.steps or defaults.steps,
        defaults.cfg if request.cfg is None else request.cfg,
        device,
        image,
        load_lora(lora, model.denoiser, request.lora_strength) if lora else None,
        request.dynamic_cfg,
        load_tiny_decoder(tiny, model.format, model.dtypes.denoiser) if tiny else None,
    )
