"""How frames are shown to a network: whole, with square pixels, and padded by less than one patch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ..errors import SteerXError
from ..frames import check_clip

SMALLEST_SIDE = 16


@dataclass(frozen=True)
class Canvas:
    """A picture of `width` x `height` in the middle of the fewest patches that hold it."""

    width: int
    height: int
    patch: int

    @staticmethod
    def of(frames: Tensor, longest: int, patch: int) -> Canvas:
        """For frames [T, H, W, 3], shrunk or enlarged until their longer side is `longest`."""
        check_clip(frames, least=1)
        height, width = (round(side * longest / max(frames.shape[1:3])) for side in frames.shape[1:3])
        if min(width, height) < SMALLEST_SIDE:
            raise SteerXError(
                f"At size {longest} the frames are {width} x {height} pixels, and each side needs {SMALLEST_SIDE}."
            )
        return Canvas(width, height, patch)

    @property
    def margins(self) -> tuple[int, int, int, int]:
        """Left, right, top and bottom."""
        across, down = -self.width % self.patch, -self.height % self.patch
        return across // 2, across - across // 2, down // 2, down - down // 2

    def pictures(self, frames: Tensor, indices: Sequence[int], device: torch.device) -> Tensor:
        """Those frames as [N, 3, height, width], from 0 to 1. Only one at a time is held at full size."""
        return torch.cat([self._picture(frames[index].to(device)) for index in indices])

    def padded(self, pictures: Tensor) -> Tensor:
        """Pictures [N, C, height, width] with their edges repeated to fill whole patches."""
        return pad(pictures, self.margins, mode="replicate")

    def cropped(self, maps: Tensor) -> Tensor:
        """The picture's part [N, height, width, ...] of a network's answer."""
        left, _, top, _ = self.margins
        return maps[:, top : top + self.height, left : left + self.width]

    def _picture(self, frame: Tensor) -> Tensor:
        colours = frame / 255 if frame.dtype == torch.uint8 else frame.float().nan_to_num()
        resized = interpolate(colours.permute(2, 0, 1)[None], (self.height, self.width), mode="bicubic", antialias=True)
        return resized.clamp(0, 1)
