"""Optical flow: where each pixel of one picture went in another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, pad

from ..frames import as_bytes
from ..placement import Placed
from ..progress import Progress, each, silent
from ..tracking import dense_flow

Pair = tuple[int, int]


class Flow(Protocol):
    def __call__(self, pictures: Tensor, pairs: Sequence[Pair], progress: Progress = silent) -> Tensor:
        """The shift [F, h, w, 2], in pixels, from the first to the second of each pair of pictures [N, 3, h, w].

        The pictures run from 0 to 1, and the result is on their device.
        """


@dataclass(frozen=True)
class DisFlow:
    """OpenCV's dense inverse search, on the CPU and with no weights."""

    def __call__(self, pictures: Tensor, pairs: Sequence[Pair], progress: Progress = silent) -> Tensor:
        height, width = pictures.shape[2:]
        colours = as_bytes(pictures.permute(0, 2, 3, 1)).numpy()
        greys = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in colours]
        fields = torch.empty(len(pairs), height, width, 2)
        for index, (source, target) in enumerate(each(pairs, progress)):
            fields[index] = torch.from_numpy(dense_flow(greys[source], greys[target]))
        return fields.to(pictures.device)


@dataclass(frozen=True)
class RaftFlow:
    """Torchvision's RAFT."""

    network: Placed[nn.Module]
    updates: int = 12

    @torch.inference_mode()
    def __call__(self, pictures: Tensor, pairs: Sequence[Pair], progress: Progress = silent) -> Tensor:
        height, width = pictures.shape[2:]
        network = self.network(2**30)
        weight = next(network.parameters())
        chunk = 1 if weight.device.type == "cpu" else max(1, 2**20 // (height * width))
        fields = pictures.new_empty(len(pairs), height, width, 2)
        for start in each(range(0, len(pairs), chunk), progress):
            sides = zip(*pairs[start : start + chunk], strict=True)
            source, target = (_extended(2 * pictures[list(side)].to(weight) - 1, 128, 8) for side in sides)
            field = network(source, target, num_flow_updates=self.updates)[-1]
            fields[start : start + chunk] = field[:, :, :height, :width].permute(0, 2, 3, 1).nan_to_num(0, 0, 0)
        return fields


def pixel_centres(like: Tensor) -> Tensor:
    """The (x, y) [h, w, 2] of every pixel of maps [N, h, w, ...]."""
    x, y = (torch.arange(side, device=like.device) + 0.5 for side in (like.shape[2], like.shape[1]))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1)


def look_up(maps: Tensor, pixels: Tensor) -> Tensor:
    """The values [N, C, r, c] of maps [N, C, h, w] at pixels [N, r, c, 2]; beyond the edge, those at the edge."""
    across = torch.stack([pixels[..., 0] / maps.shape[3], pixels[..., 1] / maps.shape[2]], -1)
    return grid_sample(maps, 2 * across - 1, padding_mode="border", align_corners=False)


def within(pixels: Tensor, width: int, height: int) -> Tensor:
    """Which pixels [..., 2] lie in the picture."""
    x, y = pixels.unbind(-1)
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def _extended(pictures: Tensor, least: int, multiple: int) -> Tensor:
    """The pictures with their right and bottom edges repeated up to sides that the method accepts."""
    below, right = (max(least - side, -side % multiple) for side in pictures.shape[2:])
    return pad(pictures, (0, right, 0, below), mode="replicate")
