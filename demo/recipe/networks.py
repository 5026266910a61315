"""The two networks of Rooms, before training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from diffusers.models.autoencoders.autoencoder_kl_wan import WanResidualBlock

CHANNELS = 16  # of a latent
VAE_FILE, TRANSFORMER_FILE = "vae.safetensors", "transformer.safetensors"


@torch.no_grad()
def new_vae(seed: int = 0) -> AutoencoderKLWan:
    with _seeded(seed):
        vae = AutoencoderKLWan(base_dim=16)
    for module in vae.modules():
        if isinstance(module, WanResidualBlock):
            module.conv2.weight *= 0.1
    return vae


@torch.no_grad()
def new_transformer(seed: int = 0) -> WanTransformer3DModel:
    with _seeded(seed):
        model = WanTransformer3DModel(num_attention_heads=2, attention_head_dim=128, ffn_dim=1024, num_layers=12)
    model.proj_out.weight *= 0.05
    model.condition_embedder.time_proj.weight *= 0.05
    for block in model.blocks:
        block.scale_shift_table[:, 2::3] += 0.5  # the gates start half open
        block.attn2.to_out[0].weight *= 0.05
        block.attn2.norm_q.weight *= 3  # lets a word outweigh 500 padding tokens
    return model


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Layers take no generator, so lend them the default one and put it back as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
