"""The CroCo trunk that MV-DUSt3R+ and MonST3R share, and the activations of their point maps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..progress import Progress, each, silent
from .layers import DecoderBlock, EncoderBlock, PatchEmbedding, Rope, layer_norm

PATCH = 16


@dataclass(frozen=True)
class CrocoConfig:
    """The defaults are the published sizes. Widths are multiples of 64."""

    encoder_width: int = 1024
    encoder_depth: int = 24
    decoder_width: int = 768
    decoder_depth: int = 12


class Croco(nn.Module):
    def __init__(self, config: CrocoConfig) -> None:
        super().__init__()
        self.patch_embed = PatchEmbedding(config.encoder_width, PATCH)
        self.enc_blocks = nn.ModuleList(EncoderBlock(config.encoder_width) for _ in range(config.encoder_depth))
        self.enc_norm = layer_norm(config.encoder_width)
        self.decoder_embed = nn.Linear(config.encoder_width, config.decoder_width)
        self.dec_blocks = decoder_blocks(config)  # for the reference view
        self.dec_blocks2 = decoder_blocks(config)  # for the others
        self.dec_norm = layer_norm(config.decoder_width)

    @torch.no_grad()
    def encode(self, images: Tensor, progress: Progress = silent) -> Tensor:
        """Tokens [N, H / 16, W / 16, D] of images [N, 3, H, W] from -1 to 1, which may be on any device."""
        patches = self.patch_embed(images)
        rope = Rope.of_grid(patches.shape[1], patches.shape[2], patches)
        x = patches.flatten(1, 2)
        for block in each(list(self.enc_blocks), progress):
            x = block(x, rope)
        return self.enc_norm(x).view_as(patches)

    def exchange(self, layer: int, reference: Tensor, others: Tensor, rope: Rope) -> tuple[Tensor, Tensor]:
        """One decoder layer, in which the reference [B, 1, L, D] and the others [B, S, L, D] all see each other."""
        return self.dec_blocks[layer](reference, others, rope), self.dec_blocks2[layer](others, reference, rope)


def decoder_blocks(config: CrocoConfig) -> nn.ModuleList:
    return nn.ModuleList(DecoderBlock(config.decoder_width) for _ in range(config.decoder_depth))


def points_and_confidence(raw: Tensor) -> tuple[Tensor, Tensor]:
    """Points [..., 3] and confidence [...] from 1 up, in float32, of a head's output [..., 4]."""
    vector, logit = raw[..., :3].float(), raw[..., 3].float()
    length = vector.norm(dim=-1, keepdim=True)
    return vector * (length.expm1() / length.clamp_min(1e-8)), 1 + logit.exp()
