"""FeatUp (Fu et al., 2024): DINO's features, doubled in size up to four times along the image's own edges."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, gelu, interpolate, linear

from .dino import PATCH, Dino, DinoConfig
from .windows import WINDOW, adaptive_convolution, window_products

STAGES = 4
GUIDE_WIDTH = 32


def pointwise(layer: nn.Module, x: Tensor) -> Tensor:
    """A 1x1 convolution of x [..., C], in x's precision."""
    weight, bias = layer.parameters()
    return linear(x, weight.flatten(1).to(x.dtype), bias.to(x.dtype))


class PixelMlp(nn.ModuleDict):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__({"0": nn.Conv2d(inputs, width, 1), "3": nn.Conv2d(width, width, 1)})

    def forward(self, x: Tensor) -> Tensor:  # [..., C]
        first, second = self.children()
        return pointwise(second, gelu(pointwise(first, x)))


class BilateralUpsampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.range_temp = nn.Parameter(torch.zeros(()))
        self.sigma_spatial = nn.Parameter(torch.ones(()))
        self.range_proj = PixelMlp(3, GUIDE_WIDTH)
        self.fixup_proj = PixelMlp(WINDOW**2 + 3, WINDOW**2)

    def forward(self, features: Tensor, guide: Tensor) -> Tensor:  # [B, h, w, C], [B, 2h, 2w, 3] -> [B, 2h, 2w, C]
        doubled = interpolate(features.permute(0, 3, 1, 2), scale_factor=2, mode="bicubic").permute(0, 2, 3, 1)
        return adaptive_convolution(doubled, self.kernels(guide))

    def kernels(self, guide: Tensor) -> Tensor:
        """Each pixel's weights [B, H, W, 49]. The guide is in float32, as the softmax may be very sharp."""
        sharpness = self.range_temp.float().exp().clamp(1e-4, 1e4)
        offset = torch.linspace(-1, 1, WINDOW, device=guide.device).square()
        nearness = torch.exp(-(offset[:, None] + offset).flatten() / (2 * self.sigma_spatial.float().square()))
        kernels = (sharpness * window_products(self.range_proj(guide))).softmax(-1) * nearness
        kernels = kernels / kernels.sum(-1, keepdim=True).clamp_min(1e-7)
        return kernels + 0.1 * self.fixup_proj(torch.cat([kernels, guide], -1))


class Upsampler(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up1, self.up2, self.up3, self.up4 = (BilateralUpsampler() for _ in range(STAGES))
        self.fixup_proj = nn.ModuleDict({"1": nn.Conv2d(width, width, 1)})

    def forward(self, features: Tensor, images: Tensor, stages: int) -> Tensor:  # channels last
        for stage, upsampler in enumerate([self.up1, self.up2, self.up3, self.up4][:stages], 1):
            features = upsampler(features, avg_pool2d(images, PATCH >> stage).permute(0, 2, 3, 1))
        return features.add(pointwise(self.fixup_proj["1"], features), alpha=0.1)


class FeatUp(nn.Module):
    def __init__(self, config: DinoConfig) -> None:
        super().__init__()
        self.width = config.width
        self.model = nn.Sequential(
            nn.Sequential(OrderedDict(model=Dino(config))), nn.Sequential(OrderedDict(norm=nn.LayerNorm(config.width)))
        )
        self.upsampler = Upsampler(config.width)

    def forward(self, images: Tensor, stages: int = STAGES) -> Tensor:
        """Features [B, C, h, w] of ImageNet-normalised images [B, 3, H, W]. Each stage left out halves h and w."""
        return self.upsample(self.encode(images), images, stages)

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:  # [B, 3, H, W] -> [B, H / 16, W / 16, C]
        return self.model(images)

    @torch.no_grad()
    def upsample(self, tokens: Tensor, images: Tensor, stages: int = STAGES) -> Tensor:  # [B, C, h, w]
        return self.upsampler(tokens, images.to(tokens.device, torch.float32), stages).permute(0, 3, 1, 2)
