"""The Wan VAE on a whole clip at once. diffusers runs the same weights four frames at a time, too slowly to train."""

import torch
import torch.nn.functional as F
from diffusers import AutoencoderKLWan
from diffusers.models.autoencoders.autoencoder_kl_wan import WanMidBlock, WanResample, WanResidualBlock
from torch import Tensor, nn

from .networks import CHANNELS
from .speed import fused


def encode(vae: AutoencoderKLWan, video: Tensor) -> Tensor:
    """The latent mean [N, 16, 1 + (T - 1) / 4, H / 8, W / 8] of video [N, 3, T, H, W] from -1 to 1."""
    x = vae.encoder.conv_in(_channels_last(video))
    for layer in (*vae.encoder.down_blocks, vae.encoder.mid_block):
        x = _run(layer, x)
    return vae.quant_conv(_causal(vae.encoder.norm_out, vae.encoder.conv_out, x))[:, :CHANNELS].float()


def decode(vae: AutoencoderKLWan, latent: Tensor) -> Tensor:
    """The inverse of `encode`, not clamped."""
    x = _run(vae.decoder.mid_block, vae.decoder.conv_in(vae.post_quant_conv(latent)))
    for block in vae.decoder.up_blocks:
        for layer in (*block.resnets, *(block.upsamplers or ())):
            x = _run(layer, x)
    return _causal(vae.decoder.norm_out, vae.decoder.conv_out, x).float()


def _run(layer: WanResidualBlock | WanMidBlock | WanResample, x: Tensor) -> Tensor:
    if isinstance(layer, WanResidualBlock):
        return layer.conv_shortcut(x) + _causal(layer.norm2, layer.conv2, _causal(layer.norm1, layer.conv1, x))
    if isinstance(layer, WanMidBlock):
        return _run(layer.resnets[1], _channels_last(layer.attentions[0](_run(layer.resnets[0], x))))
    return _channels_last(_resample(layer, x))


def _resample(layer: WanResample, x: Tensor) -> Tensor:
    """Halve or double the size, and in the 3D modes the time too, of which the first frame stands apart."""
    if layer.mode == "upsample3d":
        later = layer.time_conv(x[:, :, 1:]).unflatten(1, (2, -1)).permute(0, 2, 3, 1, 4, 5).flatten(2, 3)
        x = torch.cat([x[:, :, :1], later], 2)
    frames = x.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)  # [N * T, C, H, W]
    if layer.mode.startswith("up"):
        with torch.autocast(x.device.type, enabled=False):  # which would widen it to float32
            frames = F.interpolate(frames, scale_factor=2.0)
    else:
        frames = layer.resample[0](frames)
    x = layer.resample[1](frames).unflatten(0, (len(x), -1)).transpose(1, 2)
    return torch.cat([x[:, :, :1], layer.time_conv(x)], 2) if layer.mode == "downsample3d" else x


def _causal(norm: nn.Module, conv: nn.Conv3d, x: Tensor) -> Tensor:
    """Normalise, activate, and convolve each frame with the two before it."""
    padded = fused(_activate_and_pad, x.device)(x, norm.gamma)
    return F.conv3d(_channels_last(padded), conv.weight, conv.bias, padding=(0, 1, 1))


def _activate_and_pad(x: Tensor, gamma: Tensor) -> Tensor:
    y = F.silu(x.float() * x.float().square().mean(1, keepdim=True).add(1e-12).rsqrt() * gamma)
    return F.pad(y.to(x.dtype), (0, 0, 0, 0, 2, 0))


def _channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last_3d)
