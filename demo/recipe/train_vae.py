"""The first stage: a VAE whose latents have zero mean and unit deviation."""

from pathlib import Path

import torch
from diffusers import AutoencoderKLWan
from torch import Tensor

from ..scenes import FRAMES
from ..tracer import HEIGHT, WIDTH
from .fit import Schedule, fit
from .muon import Muon
from .networks import VAE_FILE, new_vae
from .speed import mixed_precision
from .videos import fresh_videos, save_contact_sheet, signed
from .whole_vae import decode, encode

PEAK_RATE = 4e-3
CROP = (9, 64, 64)
CROPS_UNTIL = 0.65  # small crops teach more for each pixel; whole clips come after them
OUTER_LAYERS = ("conv_in", "conv_out", "quant_conv")


def train_vae(out: Path, schedule: Schedule, clips: int, batch: int, generator: torch.Generator) -> None:
    """Write the weights and a contact sheet. A step takes 2 * `batch` crops, or `batch` / 4 whole clips."""
    device, whole = generator.device, max(batch // 4, 1)
    vae = new_vae(generator.initial_seed()).to(device)
    pool = torch.empty(clips, 3, FRAMES, HEIGHT, WIDTH, dtype=torch.uint8, device=device)
    for chunk in pool.split(batch):
        chunk.copy_(fresh_videos(len(chunk), generator)[0])

    def loss_at(step: int, done: float) -> Tensor:
        uncropped = step == 1 or done > CROPS_UNTIL  # step 1 compiles for whole clips before the clock starts
        source, count = (pool, whole) if uncropped else (_random_crop(pool, generator), 2 * batch)
        chosen = torch.randint(clips, (count,), generator=generator, device=device)
        return vae_loss(vae, signed(source[chosen]), generator)

    optimiser = Muon(vae, is_hidden=lambda name: not any(layer in name for layer in OUTER_LAYERS))
    fit(vae, optimiser, loss_at, PEAK_RATE, schedule, out / VAE_FILE)

    video = signed(fresh_videos(batch, generator)[0][:whole])
    with torch.no_grad(), mixed_precision(device):
        result = decode(vae, encode(vae, video))
    print(f"PSNR {-10 * ((result - video) / 2).square().mean().log10():.2f} dB")
    save_contact_sheet(torch.stack([video, result], 1).flatten(0, 1), out / "vae.png")


def vae_loss(vae: AutoencoderKLWan, video: Tensor, generator: torch.Generator) -> Tensor:
    """The error in pixels and edges of decoding a slightly noised latent, plus a pull to unit latents."""
    latent = encode(vae, video)
    level = 0.3 * torch.rand(len(video), 1, 1, 1, 1, generator=generator, device=video.device)
    error = decode(vae, latent + level * torch.randn(latent.shape, generator=generator, device=video.device)) - video
    edges = error.diff(dim=-1).abs().mean() + error.diff(dim=-2).abs().mean()
    unit = (latent.square().mean() - 1).square() + latent.mean((0, 2, 3, 4)).square().mean()
    return error.abs().mean() + 4 * error.square().mean() + 0.5 * edges + 0.05 * unit


def _random_crop(videos: Tensor, generator: torch.Generator) -> Tensor:
    for axis, length in enumerate(CROP, 2):
        start = torch.randint(videos.shape[axis] - length + 1, (), generator=generator, device=generator.device)
        videos = videos.narrow(axis, int(start), length)
    return videos
