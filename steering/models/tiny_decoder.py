"""The decoder of Ollin Boer Bohan's TAEHV, for cheap looks: taew2_1, taew2_2, taehv and taecvx.

It is a 2D network in which each block also sees its own input for the frame before. It takes the denoiser's latent.
"""

from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...reconstruction.errors import SteerXError
from ...reconstruction.progress import silent
from ...reconstruction.weights.checkpoints import Stored, checkpoint
from ...reconstruction.weights.loading import assemble
from .video_model import VideoFormat

WIDTHS = (256, 128, 64, 64)
SPLITS = (1, 2, 2)  # the frames that each stage makes of one
FRAMES, PIXELS = 4, 8  # to a latent, before the last layer's patches
BOUND = 3  # the latent is softly clipped to this
FIRST_SPLIT = "decoder.7.conv.weight"

conv = partial(nn.Conv2d, kernel_size=3, padding=1)


class Remembering(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(conv(2 * width, width), nn.ReLU(), conv(width, width), nn.ReLU(), conv(width, width))

    def forward(self, frames: Tensor, before: Tensor) -> Tensor:
        return F.relu(frames + self.conv(torch.cat([frames, torch.cat([before, frames[:-1]])], 1)))


class Split(nn.Module):
    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, count * width, 1, bias=False)

    def forward(self, frames: Tensor) -> Tensor:
        return self.conv(frames).reshape(-1, *frames.shape[1:])


class TinyDecoder(nn.Module):
    def __init__(self, channels: int, patch: int) -> None:
        super().__init__()
        layers = [nn.Identity(), conv(channels, WIDTHS[0]), nn.ReLU()]  # numbered as in the published files
        for (width, narrower), count in zip(pairwise(WIDTHS), SPLITS, strict=True):
            layers += [Remembering(width) for _ in range(3)]
            layers += [nn.Upsample(scale_factor=2), Split(width, count), conv(width, narrower, bias=False)]
        self.decoder = nn.Sequential(*layers, nn.ReLU(), conv(WIDTHS[-1], 3 * patch**2), nn.PixelShuffle(patch))

    def forward(self, latent: Tensor) -> Tensor:
        """[C, t, h, w] to frames [4 t - 3, H, W, 3] from 0 to 1 on the CPU, one latent at a time."""
        before: dict[nn.Module, Tensor] = {}
        frames = []
        for x in (BOUND * torch.tanh(latent / BOUND)).transpose(0, 1).split(1):
            for layer in self.decoder:
                if isinstance(layer, Remembering):
                    x, before[layer] = layer(x, before.get(layer, torch.zeros_like(x[:1]))), x[-1:]
                else:
                    x = layer(x)
            frames.append(x.movedim(1, -1).float().cpu())
        return torch.cat(frames)[FRAMES - 1 :].clamp_(0, 1)


def load_tiny_decoder(path: Path, video_format: VideoFormat, dtype: torch.dtype) -> TinyDecoder:
    if video_format.frames != FRAMES or video_format.pixels % PIXELS:
        raise SteerXError("no tiny VAE that is known here fits this model: they serve Wan, HunyuanVideo and CogVideoX")
    build = partial(TinyDecoder, video_format.channels, video_format.pixels // PIXELS)
    with checkpoint(path) as stored:
        tensors = {name: tensor for name, tensor in stored.items() if not name.startswith("encoder.")}
        if split := tensors.get(FIRST_SPLIT):  # some files can make two frames here, and the last is the one to keep
            tensors[FIRST_SPLIT] = Stored((WIDTHS[0], *split.shape[1:]), lambda: split.read()[-WIDTHS[0] :])
        return assemble(build, tensors, dtype, silent, path, "a TAEHV for this model")
