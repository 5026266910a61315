"""MonST3R (Zhang et al., 2025): point maps for ordered pairs of frames in which things may move."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..progress import Progress, each, portion, silent
from .croco import PATCH, Croco, CrocoConfig, points_and_confidence
from .dpt import Dpt
from .inputs import chunks
from .layers import Rope

HEAD_PIXELS = 2**19  # through a head at a time: ten frames of 224 x 224


@dataclass(frozen=True)
class Monst3rConfig(CrocoConfig):
    level_widths: tuple[int, int, int, int] = (96, 192, 384, 768)
    fusion_width: int = 256


@dataclass(frozen=True)
class PairPoints:
    """Both images of each pair, in float32, in the camera frame of its first image, at the pair's own scale."""

    points: Tensor  # [2, B, H, W, 3]
    confidence: Tensor  # [2, B, H, W], from 1 up


class Monst3r(Croco):
    """`encode` each frame once, then `decode` the pairs."""

    def __init__(self, config: Monst3rConfig) -> None:
        super().__init__(config)
        token_widths = [config.encoder_width, *[config.decoder_width] * 3]
        self.downstream_head1, self.downstream_head2 = (
            nn.ModuleDict({"dpt": Dpt(token_widths, config.level_widths, config.fusion_width, 4)}) for _ in range(2)
        )

    @torch.no_grad()
    def decode(self, tokens_a: Tensor, tokens_b: Tensor, progress: Progress = silent) -> PairPoints:
        """The points of B ordered pairs, from the tokens [B, h, w, D] of their first and of their second images."""
        count, rows, columns, _ = tokens_a.shape
        rope = Rope.of_grid(rows, columns, tokens_a)
        a, b = (self.decoder_embed(tokens.flatten(1, 2))[:, None] for tokens in (tokens_a, tokens_b))
        depth = len(self.dec_blocks)
        taps = []
        for layer in each(range(depth), portion(progress, 0, 0.5)):
            a, b = self.exchange(layer, a, b, rope)
            taps += [(a, b) for tapped in (depth // 2, depth * 3 // 4) if tapped == layer + 1]
        taps.append((self.dec_norm(a), self.dec_norm(b)))

        raw = tokens_a.new_empty(2, count, rows * PATCH, columns * PATCH, 4, dtype=torch.float32)
        sides = [(self.downstream_head1, tokens_a), (self.downstream_head2, tokens_b)]
        for run in each(chunks(count, rows * columns * PATCH**2, HEAD_PIXELS), portion(progress, 0.5, 1)):
            for side, (head, tokens) in enumerate(sides):
                decoded = [tap[side][run, 0].unflatten(1, (rows, columns)) for tap in taps]
                raw[side, run] = in_float32(head["dpt"], [tokens[run], *decoded])
        return PairPoints(*points_and_confidence(raw))


def in_float32(head: nn.Module, layers: list[Tensor]) -> Tensor:
    """As its authors always run it. None of its layers normalises, so float16 could overflow."""
    weights = {name: weight.float() for name, weight in head.named_parameters()}
    return torch.func.functional_call(head, weights, ([layer.float() for layer in layers],))
