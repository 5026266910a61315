"""Dense features of frames, in which the MEt3R rewards compare a view with what other views say it should be."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from .maps import resized
from .networks import dino
from .networks.featup import STAGES, FeatUp
from .networks.inputs import chunks, standardised
from .placement import Placed, beside
from .progress import Progress, each, silent

DINOV2_PATCH = 14
WIDTH = 384  # of both published networks
VIT_PIXELS = 2**21  # through a transformer at a time: 41 frames of 224 x 224
MAP_PIXELS = 2**17  # of feature maps made at a time: two of 224 x 224, or ten of half that size
WORK = 2**30  # bytes that such a run needs at most, in float32


class Features(Protocol):
    def __call__(self, frames: Tensor, size: tuple[int, int], progress: Progress = silent) -> Tensor:
        """Maps [N, C, h, w] that span frames [N, H, W, 3] from 0 to 1, beside the network and in its dtype."""


@dataclass(frozen=True)
class FeatUpFeatures:
    """The paper's features. Only the stages that are needed to reach the size are run."""

    network: Placed[FeatUp]

    def __call__(self, frames: Tensor, size: tuple[int, int], progress: Progress = silent) -> Tensor:
        network = self.network(working_memory(len(frames), size))
        weight = next(network.parameters())
        images = normalised(frames.to(weight.device), dino.PATCH)
        tokens = torch.cat([network.encode(images[run]) for run in chunks(len(images), area(images), VIT_PIXELS)])

        growth = dino.PATCH * max(size[0] / frames.shape[1], size[1] / frames.shape[2])
        stages = min(max(math.ceil(math.log2(growth) - 0.1), 0), STAGES)  # half of an odd side may be rounded up
        maps = tokens.new_empty(len(frames), *size, network.width).permute(0, 3, 1, 2)
        for run in each(chunks(len(frames), area(images) >> 2 * (STAGES - stages), MAP_PIXELS), progress):
            maps[run] = resized(network.upsample(tokens[run], images[run], stages), size)
        return maps.to(beside(network))


@dataclass(frozen=True)
class Dinov2Features:
    """The last layer's patch tokens of transformers' Dinov2Model, interpolated."""

    network: Placed[nn.Module]

    @torch.no_grad()
    def __call__(self, frames: Tensor, size: tuple[int, int], progress: Progress = silent) -> Tensor:
        network = self.network(working_memory(len(frames), size))
        weight = next(network.parameters())
        images = normalised(frames.to(weight.device), DINOV2_PATCH).to(weight.dtype)
        runs = each(chunks(len(images), area(images), VIT_PIXELS), progress)
        tokens = torch.cat([network(pixel_values=images[run]).last_hidden_state[:, 1:] for run in runs])
        maps = tokens.unflatten(1, (images.shape[2] // DINOV2_PATCH, -1)).permute(0, 3, 1, 2)
        return resized(maps, size).to(beside(network))


def working_memory(count: int, size: tuple[int, int]) -> int:
    return WORK + 4 * WIDTH * count * math.prod(size)


def area(images: Tensor) -> int:
    return math.prod(images.shape[-2:])


def normalised(frames: Tensor, patch: int) -> Tensor:
    """Frames [N, H, W, 3] as a ViT takes them: [N, 3, H', W'], stretched to the nearest whole number of patches."""
    rows, columns = (max(round(side / patch), 1) for side in frames.shape[1:3])
    return standardised(resized(frames.permute(0, 3, 1, 2).float(), (rows * patch, columns * patch)))
