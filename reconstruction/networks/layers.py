"""Transformer layers, with rotary positions in two dimensions."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import gelu, scaled_dot_product_attention

HEAD_WIDTH = 64
ROPE_BASE = 100.0


@dataclass(frozen=True)
class Rope:
    """Turns the first half of each head with the patch's row, and the second half with its column."""

    cos: Tensor  # [L, 1, axis, 1, 16]
    sin: Tensor  # [L, 1, axis, partner, 16], negative for the first of two partners

    @staticmethod
    def of_grid(rows: int, columns: int, like: Tensor) -> Rope:
        pairs = HEAD_WIDTH // 4
        index = torch.arange(rows * columns, device=like.device)
        position = torch.stack([index // columns, index % columns], 1)
        frequency = ROPE_BASE ** (-torch.arange(pairs, device=like.device) / pairs)
        angle = position[:, None, :, None, None] * frequency
        return Rope(angle.cos().to(like.dtype), torch.cat([-angle.sin(), angle.sin()], -2).to(like.dtype))

    def __call__(self, x: Tensor) -> Tensor:  # [..., L, D]
        x = x.unflatten(-1, (-1, 2, 2, HEAD_WIDTH // 4))
        return torch.addcmul(x * self.cos, x.flip(-2), self.sin).flatten(-4)


def layer_norm(width: int) -> nn.LayerNorm:
    return nn.LayerNorm(width, eps=1e-6)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:  # each [B, L, D]
    heads = [x.unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for x in (queries, keys, values)]
    return scaled_dot_product_attention(heads[0], heads[1], heads[2]).transpose(1, 2).flatten(2)


class PatchEmbedding(nn.Module):
    def __init__(self, width: int, patch: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, width, patch, stride=patch)

    def forward(self, images: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, rows, columns, D]
        patch = self.proj.stride[0]
        height, width = images.shape[-2:]
        if height % patch or width % patch:
            raise ValueError(f"an image's sides must be multiples of {patch}, not {width}x{height}")
        return rearrange(self.proj(images.to(self.proj.weight)), "b d h w -> b h w d").contiguous()


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(gelu(self.fc1(x)))


class SelfAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, rope: Rope | None) -> Tensor:  # [..., L, D]
        width = x.shape[-1]
        queries_and_keys, values = self.qkv(x.flatten(0, -3)).split([2 * width, width], -1)
        queries, keys = (rope(queries_and_keys) if rope else queries_and_keys).chunk(2, -1)
        return self.proj(attend(queries, keys, values)).view_as(x)


class CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.projq = nn.Linear(width, width)
        self.projk = nn.Linear(width, width)
        self.projv = nn.Linear(width, width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, ring: Tensor, span: int, rope: Rope) -> Tensor:
        """Stream i of x [B, S, L, D] attends to `span` streams of the ring [B, R, L, D], from the i-th on.

        Keys and values are made once, and each stream's share of them is a slice, so no mask is needed.
        """
        queries, keys, values = rope(self.projq(x)), rope(self.projk(ring)), self.projv(ring)
        if overhang := x.shape[1] - 1 + span - ring.shape[1]:
            keys, values = (torch.cat([y, y[:, :overhang]], 1) for y in (keys, values))
        answers = [
            attend(query, keys[:, i : i + span].flatten(1, 2), values[:, i : i + span].flatten(1, 2))
            for i, query in enumerate(queries.unbind(1))
        ]
        return self.proj(torch.stack(answers, 1))


class EncoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = layer_norm(width), SelfAttention(width)
        self.norm2, self.mlp = layer_norm(width), Mlp(width)

    def forward(self, x: Tensor, rope: Rope | None = None) -> Tensor:  # [B, L, D]
        x = x + self.attn(self.norm1(x), rope)
        return x + self.mlp(self.norm2(x))


class DecoderBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.attn = layer_norm(width), SelfAttention(width)
        self.norm2, self.norm_y, self.cross_attn = layer_norm(width), layer_norm(width), CrossAttention(width)
        self.norm3, self.mlp = layer_norm(width), Mlp(width)

    def forward(self, x: Tensor, others: Tensor, rope: Rope) -> Tensor:
        """Each stream of x [B, S, L, D] attends to the rest of x, as it came in, and to the others [B, O, L, D]."""
        ring = others if x.shape[1] == 1 else torch.cat([x[:, 1:], others, x[:, :1]], 1)
        span = x.shape[1] - 1 + others.shape[1]
        x = x + self.attn(self.norm1(x), rope)
        x = x + self.cross_attn(self.norm2(x), self.norm_y(ring), span, rope)
        return x + self.mlp(self.norm3(x))
