"""The nodes' requests, answered by ComfyUI."""

import logging
import uuid
from pathlib import Path
from typing import Any

import comfy.model_management
import comfy.sample
import comfy.samplers
import comfy.utils
import folder_paths
import latent_preview
import torch
from PIL.Image import Image

from ...reconstruction.errors import SteerXError
from ...reconstruction.export.staging import staged
from ...reconstruction.shelf import Shelf
from .patcher import Managed
from .standalone import Monitor, Standalone
from .videos import video_of

TICKS = 1000
FIT_MEMORY = 8 * 2**30
RATIOS = ("downscale_ratio_spacial", "downscale_ratio_temporal")  # recent empty latents say what they were sized for
# Given one step, these return their noise.
NEED_TWO_STEPS = ("sample_unipc", "sample_unipc_bh2", "dpm_fast_function", "dpm_adaptive_function")


class Bar(Monitor):
    def __init__(self, model: Any) -> None:
        self.bar = comfy.utils.ProgressBar(TICKS)
        self.with_preview = latent_preview.prepare_callback(model, TICKS) if model else None
        self.pending: Any = None

    def preview(self, x0: Any) -> None:
        self.pending = x0

    def progress(self, done: float) -> None:
        comfy.model_management.throw_exception_if_processing_interrupted()
        x0, self.pending, ticks = self.pending, None, round(done * TICKS)
        if self.with_preview and x0 is not None:
            self.with_preview(ticks - 1, x0, x0, TICKS)
        else:
            self.bar.update_absolute(ticks)


class ComfyUI(Standalone):
    def samplers(self) -> list[str]:
        return comfy.samplers.KSampler.SAMPLERS

    def schedulers(self) -> list[str]:
        return comfy.samplers.KSampler.SCHEDULERS

    def for_one_step(self, sampler: Any) -> Any:
        name = getattr(getattr(sampler, "sampler_function", None), "__name__", None)
        return comfy.samplers.sampler_object("euler") if name in NEED_TWO_STEPS else sampler

    def device(self) -> torch.device:
        return comfy.model_management.get_torch_device()

    def cleared_device(self) -> torch.device:
        comfy.model_management.free_memory(FIT_MEMORY, self.device())
        return self.device()

    def output_device(self) -> torch.device:
        return comfy.model_management.intermediate_device()

    def cancels(self) -> tuple[type[BaseException], ...]:
        return (comfy.model_management.InterruptProcessingException,)

    def monitor(self, model: Any = None) -> Monitor:
        return Bar(model)

    def fitted(self, model: Any, latent: dict[str, Any]) -> dict[str, Any]:
        ratios = {key: latent[key] for key in RATIOS if key in latent}
        samples = comfy.sample.fix_empty_latent_channels(model, latent["samples"], **ratios)
        return {key: value for key, value in latent.items() if key not in RATIOS} | {"samples": samples}

    def show(self, picture: Image) -> dict[str, Any]:
        # Sent as a preview too, since the last live preview would stay on the node and hide it.
        comfy.utils.ProgressBar(TICKS).update_absolute(TICKS, preview=("PNG", picture, None))
        name = f"steerx_{uuid.uuid4().hex}.png"
        try:
            with staged(self.temp_root(), is_result=lambda path: False) as stage:
                picture.save(stage / name, compress_level=1)
        except SteerXError as error:  # a picture is not worth the node's result
            logging.getLogger(__name__).warning("SteerX: %s", error)
            return {}
        return {"images": [{"filename": name, "subfolder": "", "type": "temp"}]}

    def video(self, source: Path | torch.Tensor) -> Any:
        return video_of(source)

    def shelf(self) -> Shelf:
        folder_paths.add_model_folder_path("steerx", str(Path(folder_paths.models_dir, "steerx")))
        kinds = [kind for kind in ("steerx", "optical_flow") if kind in folder_paths.folder_names_and_paths]
        folders = [Path(folder) for kind in kinds for folder in folder_paths.get_folder_paths(kind)]
        dtype = torch.float16 if comfy.model_management.should_use_fp16(self.device()) else torch.float32
        return Shelf(folders, dtype, Managed, self.progress())

    def input_root(self) -> Path:
        return Path(folder_paths.get_input_directory())

    def temp_root(self) -> Path:
        return Path(folder_paths.get_temp_directory())

    def output_root(self) -> Path:
        return Path(folder_paths.get_output_directory())
