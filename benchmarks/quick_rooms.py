"""Rooms for long benchmarks on a CPU: the training code's forward passes, compiled, in bfloat16.

A model call is four times as fast, and agrees with the pipeline's to 2%. Calls that several strategies share are made
once, so a run's time says nothing here. It needs a C++ compiler.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..demo.recipe import fast_transformer, whole_vae
from ..demo.recipe.words import PAD, TEXT_LENGTH, UNKNOWN, word_table
from ..steering.models.video_model import VideoModel

OPTIONS: dict[str, Any] = {"freezing": True, "pattern_matcher": False}  # the matcher would bring back slow attention


def remembered(function: Callable[..., Tensor], size: int) -> Callable[..., Tensor]:
    """`function` of float32 tensors, called once for equal ones."""

    @lru_cache(size)
    def call(*keys: tuple[bytes, torch.Size]) -> Tensor:
        return function(*(torch.frombuffer(bytearray(data), dtype=torch.float32).view(shape) for data, shape in keys))

    return lambda *tensors: call(*((t.float().numpy().tobytes(), t.shape) for t in tensors)).clone()


def quicken(model: VideoModel) -> None:
    table, parts = word_table(), (model.denoiser, model.vae)
    denoiser, vae = (next(m for m in part.modules() if hasattr(m, "config")) for part in parts)
    velocity = torch.compile(partial(fast_transformer.velocity, denoiser, table), dynamic=False, options=OPTIONS)
    frames = torch.compile(partial(whole_vae.decode, vae.bfloat16()), dynamic=False, options=OPTIONS)
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # in spite of its name, this holds on a CPU too

    def denoise(x: Tensor, timestep: Tensor, ids: Tensor) -> Tensor:
        words = nn.functional.pad(ids[ids > UNKNOWN].long(), (0, TEXT_LENGTH), value=PAD)[None, :3].clone()
        with torch.autocast("cpu", torch.bfloat16), sdpa_kernel(SDPBackend.MATH):
            return velocity(x, timestep / 1000, words, (ids == UNKNOWN).sum()[None].float())

    call = remembered(denoise, 1024)

    def forward(x: Tensor, timestep: Tensor, context: Tensor) -> Tensor:
        return call(x, timestep, (context[0, : fast_transformer.TOKENS] @ table.T).argmax(1))

    model.denoiser.forward = forward
    model.vae.decode = remembered(lambda latent: frames(latent.bfloat16()).clamp(-1, 1), 64)  # type: ignore[method-assign]
