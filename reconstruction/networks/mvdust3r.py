"""MV-DUSt3R+ (Tang et al., 2025): a point and a Gaussian for every pixel of four or more views, in one pass."""

from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn.functional import linear, normalize, selu

from ..progress import Progress, each, portion, silent
from .croco import PATCH, Croco, CrocoConfig, decoder_blocks, points_and_confidence
from .inputs import chunks
from .layers import Rope

PATHS = 4  # each takes one of the first views as its reference
HEAD_PIXELS = 2**18  # refined at a time: five views of 224 x 224


@dataclass(frozen=True)
class MvDust3rConfig(CrocoConfig):
    refinement_width: int = 256


@dataclass(frozen=True)
class PixelGaussians:
    """In float32, in the camera frame of view 0, at an arbitrary scale."""

    points: Tensor  # [V, H, W, 3]
    confidence: Tensor  # [V, H, W], from 1 up
    opacity: Tensor  # [V, H, W], 0 to 1
    scale: Tensor  # [V, H, W, 3], not clamped, so it may be negative
    wxyz: Tensor  # [V, H, W, 4], unit quaternions
    rgb: Tensor | None = None  # [V, H, W, 3], the colour branch's raw output, where it was asked for


def to_pixels(tokens: Tensor) -> Tensor:
    return rearrange(tokens, "v h w (c y x) -> v (h y) (w x) c", y=PATCH, x=PATCH)


class NormedConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, padding=size // 2)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class PointHead(nn.Module):
    def __init__(self, config: MvDust3rConfig) -> None:
        super().__init__()
        width = config.refinement_width
        self.proj = nn.Linear(config.decoder_width, 4 * PATCH**2)
        shapes = [(6, width, 3), (width, width, 5), (width, width, 5), (width, 3, 3)]
        self.skip_proj = nn.ModuleList(NormedConvolution(*shape) for shape in shapes)

    def forward(self, tokens: Tensor, images: Tensor, progress: Progress) -> Tensor:
        """Raw points and confidence [V, H, W, 4], in float32, of tokens [V, h, w, D] and images [V, 3, H, W]."""
        raw = to_pixels(linear(tokens.float(), self.proj.weight.float(), self.proj.bias.float()))
        x = torch.cat([images.permute(0, 2, 3, 1).to(raw), raw[..., :3]], -1).to(tokens.dtype).permute(0, 3, 1, 2)
        *hidden, last = self.skip_proj
        for layer in each(hidden, progress):
            x = selu(layer(x), inplace=True)
        raw[..., :3] += 1e-4 * last(x).permute(0, 2, 3, 1).float()
        return raw


class GaussianHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.mlp_rgb, self.mlp_opacity, self.mlp_scale2, self.mlp_rotation = (
            nn.Sequential(
                nn.Linear(width, width, bias=False), nn.ReLU(), nn.Linear(width, channels * PATCH**2, bias=False)
            )
            for channels in (3, 1, 3, 4)
        )

    def forward(self, tokens: Tensor, rgb: bool) -> Tensor:
        """Raw opacity, scale and rotation [V, H, W, 8], and three channels of colour after them if asked."""
        branches = [self.mlp_opacity, self.mlp_scale2, self.mlp_rotation] + ([self.mlp_rgb] if rgb else [])
        x = self.norm(tokens)
        return to_pixels(torch.cat([branch(x) for branch in branches], -1)).float()


class MvDust3r(Croco):
    def __init__(self, config: MvDust3rConfig) -> None:
        super().__init__(config)
        self.dec_same_view_blocks = decoder_blocks(config)
        self.downstream_head1, self.downstream_head2 = PointHead(config), PointHead(config)
        self.downstream_GS_head = nn.ModuleList(GaussianHead(config.decoder_width) for _ in range(2))

    @torch.no_grad()
    def forward(self, images: Tensor, progress: Progress = silent, *, rgb: bool = False) -> PixelGaussians:
        """Of images [V, 3, H, W] from -1 to 1. The first four are the references, so spread those over the clip."""
        views, _, height, width = images.shape
        if views < PATHS:
            raise ValueError(f"MV-DUSt3R+ needs at least {PATHS} views, not {views}")
        tokens = self.decode(self.encode(images, portion(progress, 0, 0.15)), portion(progress, 0.15, 0.6))

        runs = [slice(run.start + 1, run.stop + 1) for run in chunks(views - 1, height * width, HEAD_PIXELS)]
        raw = []
        for run in [slice(0, 1), *runs]:
            head = self.downstream_head2 if run.start else self.downstream_head1
            share = portion(progress, 0.6 + 0.4 * run.start / views, 0.6 + 0.4 * min(run.stop / views, 1))
            raw.append(head(tokens[run], images[run], share))
        points, confidence = points_and_confidence(torch.cat(raw))

        first, rest = self.downstream_GS_head
        splats = torch.cat([first(tokens[:1], rgb), rest(tokens[1:], rgb)])
        return PixelGaussians(
            points=points,
            confidence=confidence.clamp_max(1e9),
            opacity=splats[..., 0].sigmoid(),
            scale=0.1 * splats[..., 1:4],
            wxyz=normalize(splats[..., 4:8], dim=-1, eps=1e-5),
            rgb=splats[..., 8:] if rgb else None,
        )

    def decode(self, tokens: Tensor, progress: Progress = silent) -> Tensor:
        """Path 0's decoded tokens [V, h, w, D] of the encoder's. The other paths only lend it their context."""
        views, rows, columns, _ = tokens.shape
        rope = Rope.of_grid(rows, columns, tokens)
        view, path = torch.arange(views, device=tokens.device), torch.arange(PATHS, device=tokens.device)
        x = self.decoder_embed(tokens.flatten(1, 2))[:, None].expand(-1, PATHS, -1, -1)  # [V, P, L, D]
        by_path = (path[:, None] + view) % views, path[:, None]  # to [P, V], each path starting at its reference
        by_view = path, (view[:, None] - path) % views  # and back
        depth = len(self.dec_blocks)
        for layer in each(range(depth), progress):
            x = x[by_path]
            x = torch.cat(self.exchange(layer, x[:, :1], x[:, 1:], rope), 1)[by_view]
            kept = PATHS if layer < depth - 1 else 1
            x = self.dec_same_view_blocks[layer](x[:, :kept], x[:, kept:], rope)
        return self.dec_norm(x[:, 0]).unflatten(1, (rows, columns))
