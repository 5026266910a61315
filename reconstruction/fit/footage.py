"""What a fit is held to: a scene's frames and maps, at one size and on one device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..maps import resized
from ..scene import Scene
from ..tracking import small_frames
from .loop import owned

RIM = 0.008  # in longer sides: the edge of a moving thing, whose colour bleeds into the background


@dataclass(frozen=True)
class Frame:
    colour: Tensor  # [H, W, 3], from 0 to 1
    depth: Tensor  # [H, W]
    confidence: Tensor  # [H, W]
    moving: Tensor  # [H, W], 1 on what moves and 0 elsewhere
    still: Tensor  # [H, W], 1 where neither it nor its rim is
    anchor: Tensor  # [H, W], how firmly the background is held to `depth`; a guessed dome has nothing else to hold it


class Footage:
    """Frames are kept as bytes and maps at their own size, so that a long clip takes little of the device's memory."""

    def __init__(self, scene: Scene, pixels: int, device: torch.device) -> None:
        """Frames of more than `pixels` are made smaller."""
        height, width = scene.images.shape[1:3]
        longest = round(max(width, height) * (pixels / (width * height)) ** 0.5)
        self.images = torch.from_numpy(small_frames(scene.images, longest)).to(device)
        self.cameras = scene.cameras.resized(*self.images.shape[2:0:-1])
        moving = torch.zeros_like(scene.depth) if scene.moving is None else scene.moving.float()
        rim = max(1, round(RIM * max(moving.shape[1:])))
        still = 1 - max_pool2d(moving, 2 * rim + 1, 1, rim)
        anchor = still * scene.confidence if scene.depth_measured else still
        maps = scene.depth, scene.confidence, moving, still, anchor
        self.maps = owned(torch.stack(maps, 1), device)  # [N, 5, h, w]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, view: int) -> Frame:
        maps = resized(self.maps[view], self.images.shape[1:3], "nearest-exact")
        return Frame(self.images[view] / 255, *maps)
