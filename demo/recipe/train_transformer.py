"""The second stage: flow matching on the trained VAE's latents."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from safetensors.torch import load_file
from torch import Tensor

from .fast_transformer import velocity
from .fit import Schedule, fit
from .muon import Muon
from .networks import TRANSFORMER_FILE, VAE_FILE, new_transformer, new_vae
from .speed import mixed_precision
from .videos import fresh_videos, save_contact_sheet, signed
from .whole_vae import decode, encode
from .words import word_table

PEAK_RATE = 2.5e-3
PROMPT_DROPOUT, WORD_DROPOUT, MOST_UNKNOWN_WORDS = 0.15, 0.1, 60


def train_transformer(out: Path, schedule: Schedule, clips: int, batch: int, generator: torch.Generator) -> None:
    """Write the weights and a contact sheet beside the VAE in `out`. A step takes 8 * `batch` clips."""
    device = generator.device
    vae = new_vae().to(device)
    vae.load_state_dict(load_file(out / VAE_FILE))
    latents, words = _dataset(vae, clips, batch, generator)
    model, table = new_transformer(generator.initial_seed()).to(device), word_table().to(device)

    def loss_at(step: int, done: float) -> Tensor:
        chosen = torch.randint(clips, (8 * batch,), generator=generator, device=device)
        return flow_loss(model, table, latents[chosen].float(), words[chosen], generator)

    optimiser = Muon(model, is_hidden=lambda name: name.startswith("blocks"))
    fit(model, optimiser, loss_at, PEAK_RATE, schedule, out / TRANSFORMER_FILE)

    noise = torch.randn(latents[:8].shape, generator=generator, device=device)
    with torch.no_grad(), mixed_precision(device):
        save_contact_sheet(decode(vae, _sample(model, table, noise, words[:8])), out / "transformer.png")


def flow_loss(
    model: WanTransformer3DModel, table: Tensor, latents: Tensor, words: Tensor, generator: torch.Generator
) -> Tensor:
    """The error of the velocity at logit-normal noise levels, with words dropped and unknown ones added."""
    rand, randn = (partial(draw, generator=generator, device=latents.device) for draw in (torch.rand, torch.randn))
    count = len(latents)
    noise, sigma = randn(latents.shape), (0.9 + 1.3 * randn(count)).sigmoid()
    kept = (rand(count, 1) > PROMPT_DROPOUT) & (rand(words.shape) > WORD_DROPOUT)
    unknown = (rand(count).pow(3) * MOST_UNKNOWN_WORDS).floor()
    noisy = latents.lerp(noise, sigma[:, None, None, None, None])
    return F.mse_loss(velocity(model, table, noisy, sigma, words * kept, unknown), noise - latents)


@torch.no_grad()
def _dataset(vae: AutoencoderKLWan, clips: int, batch: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """float16 latents [N, 16, t, h, w] of fresh clips, and their word ids [N, 3]."""
    latents, prompts = [], []
    for start in range(0, clips, batch):
        videos, words = fresh_videos(min(batch, clips - start), generator)
        with mixed_precision(generator.device):
            latents.append(encode(vae, signed(videos)).half())
        prompts.append(words)
    return torch.cat(latents), torch.cat(prompts)


def _sample(model: WanTransformer3DModel, table: Tensor, x: Tensor, words: Tensor) -> Tensor:
    """Twenty Euler steps from noise, at shift 3."""
    levels = torch.linspace(1, 0, 21, device=x.device)
    for now, then in pairwise(3 * levels / (1 + 2 * levels)):
        x = x + (then - now) * velocity(model, table, x, now.expand(len(x)), words, x.new_zeros(len(x)))
    return x
