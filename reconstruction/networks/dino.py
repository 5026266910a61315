"""DINO's vision transformer (Caron et al., 2021)."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import interpolate

from .layers import EncoderBlock, PatchEmbedding, layer_norm

PATCH = 16
GRID = 14  # patches a side, at the size it was trained on


@dataclass(frozen=True)
class DinoConfig:
    """The defaults are ViT-S/16's. The width is a multiple of 64."""

    width: int = 384
    depth: int = 12


class Dino(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, config.width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + GRID**2, config.width))
        self.patch_embed = PatchEmbedding(config.width, PATCH)
        self.blocks = nn.Sequential(*(EncoderBlock(config.width) for _ in range(config.depth)))
        self.norm = layer_norm(config.width)

    def forward(self, images: Tensor) -> Tensor:
        """The last layer's patch tokens [B, H / 16, W / 16, D] of ImageNet-normalised images [B, 3, H, W]."""
        patches = self.patch_embed(images)
        count, rows, columns, _ = patches.shape
        summary = (self.cls_token + self.pos_embed[:, :1]).expand(count, -1, -1)
        x = torch.cat([summary, patches.flatten(1, 2) + self.positions(rows, columns)], 1)
        return self.norm(self.blocks(x)[:, 1:]).unflatten(1, (rows, columns))

    def positions(self, rows: int, columns: int) -> Tensor:  # [1, rows * columns, D]
        trained = self.pos_embed[:, 1:]
        if rows == columns == GRID:
            return trained
        grid = rearrange(trained.float(), "1 (h w) d -> 1 d h w", h=GRID)
        # The authors' 0.1 only guards the output's size against rounding, but it moves the samples too.
        grid = interpolate(grid, scale_factor=((rows + 0.1) / GRID, (columns + 0.1) / GRID), mode="bicubic")
        return rearrange(grid, "1 d h w -> 1 (h w) d").to(trained.dtype)
