"""The Wan transformer on 8 text tokens instead of 512: equal tokens, the padding above all, stand as one."""

import math

import torch
import torch.nn.functional as F
from diffusers import WanTransformer3DModel
from diffusers.models.transformers.transformer_wan import WanAttention, WanTransformerBlock
from torch import Tensor

from .speed import fused
from .words import END, PAD, TEXT_LENGTH, UNKNOWN

TOKENS = 8


def velocity(
    model: WanTransformer3DModel, table: Tensor, x: Tensor, sigma: Tensor, words: Tensor, unknown: Tensor
) -> Tensor:
    """The model's output for latents [N, 16, t, h, w] at noise levels [N].

    Each prompt holds the `words` [N, 3], which index `word_table`, and `unknown` [N] other words.
    """
    ids = torch.cat([words.new_tensor([PAD, END, UNKNOWN]).expand(len(x), 3), words], 1)
    ids = F.pad(ids, (0, TOKENS - ids.shape[1]), value=PAD)
    counts = (ids != PAD).float()  # [N, TOKENS], how many tokens each stands for
    counts[:, UNKNOWN] = unknown
    counts[:, PAD] = TEXT_LENGTH - counts.sum(1)

    time, modulation, embedded, _ = model.condition_embedder(sigma * 1000, table[None])
    text = F.one_hot(ids, len(table)).float() @ embedded[0]  # [N, TOKENS, D]
    cos, sin = (angles[0, :, 0, ::2].float() for angles in model.rope(x))
    tokens = model.patch_embedding(x).flatten(2).mT.float().contiguous()  # [N, L, D]
    for block in model.blocks:
        tokens = fused(_block, x.device)(block, tokens, text, counts, modulation.unflatten(1, (6, -1)), cos, sin)
    shift, scale = (model.scale_shift_table + time[:, None].float()).chunk(2, 1)
    patches = model.proj_out(model.norm_out(tokens) * (1 + scale) + shift)
    n, channels, t, h, w = x.shape
    return patches.reshape(n, t, h // 2, w // 2, 2, 2, channels).permute(0, 6, 1, 2, 4, 3, 5).reshape(x.shape).float()


def _block(
    block: WanTransformerBlock, x: Tensor, text: Tensor, counts: Tensor, modulation: Tensor, cos: Tensor, sin: Tensor
) -> Tensor:
    def rotated(heads: Tensor) -> Tensor:
        even, odd = heads.unflatten(-1, (-1, 2)).unbind(-1)
        return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)

    shift, scale, gate, ffn_shift, ffn_scale, ffn_gate = (block.scale_shift_table + modulation.float()).chunk(6, 1)
    y = block.norm1(x) * (1 + scale) + shift
    q, k, v = _heads(block.attn1, y, y)
    y = F.scaled_dot_product_attention(rotated(q).to(v.dtype), rotated(k).to(v.dtype), v)
    x = x + gate * block.attn1.to_out[0](y.transpose(1, 2).flatten(2))

    q, k, v = _heads(block.attn2, block.norm2(x), text)
    weights = ((q @ k.mT).float() / math.sqrt(q.shape[-1]) + counts.log()[:, None, None]).softmax(-1)
    x = x + block.attn2.to_out[0]((weights @ v).transpose(1, 2).flatten(2))
    return x + ffn_gate * block.ffn(block.norm3(x) * (1 + ffn_scale) + ffn_shift)


def _heads(attention: WanAttention, x: Tensor, source: Tensor) -> list[Tensor]:
    """Queries, keys and values [N, heads, L, D / heads]."""
    q, k = attention.norm_q(attention.to_q(x).float()), attention.norm_k(attention.to_k(source).float())
    return [part.unflatten(2, (attention.heads, -1)).transpose(1, 2) for part in (q, k, attention.to_v(source))]
