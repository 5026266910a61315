"""The DPT head (Ranftl et al., 2021), which fuses four layers of tokens into one map at the image's size."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate, relu


class ResidualUnit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(relu(x)).relu_()).add_(x)


class Fusion(nn.Module):
    def __init__(self, width: int, coarsest: bool) -> None:
        super().__init__()
        if not coarsest:
            self.resConfUnit1 = ResidualUnit(width)
        self.resConfUnit2 = ResidualUnit(width)
        self.out_conv = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, coarser: Tensor | None) -> Tensor:  # [B, C, h, w] -> [B, C, 2h, 2w]
        if coarser is not None:
            x = self.resConfUnit1(x).add_(coarser[..., : x.shape[-2], : x.shape[-1]])
        # The 1x1 convolution commutes with the interpolation, and costs a quarter before it.
        return interpolate(self.out_conv(self.resConfUnit2(x)), scale_factor=2, mode="bilinear", align_corners=True)


class Dpt(nn.Module):
    def __init__(self, token_widths: Sequence[int], level_widths: Sequence[int], width: int, outputs: int) -> None:
        super().__init__()
        first, second, _, fourth = level_widths
        resamplers = [
            nn.ConvTranspose2d(first, first, 4, stride=4),
            nn.ConvTranspose2d(second, second, 2, stride=2),
            nn.Identity(),
            nn.Conv2d(fourth, fourth, 3, stride=2, padding=1),
        ]
        self.act_postprocess = nn.ModuleList(
            nn.Sequential(nn.Conv2d(inputs, channels, 1), resampler)
            for inputs, channels, resampler in zip(token_widths, level_widths, resamplers, strict=True)
        )
        self.scratch = nn.ModuleDict()
        for level, channels in enumerate(level_widths, 1):
            self.scratch[f"layer{level}_rn"] = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            self.scratch[f"refinenet{level}"] = Fusion(width, coarsest=level == 4)
        self.head = nn.Sequential(
            nn.Conv2d(width, width // 2, 3, padding=1),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            nn.Conv2d(width // 2, width // 2, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width // 2, outputs, 1),
        )

    def forward(self, layers: Sequence[Tensor]) -> Tensor:
        """A map [B, 16h, 16w, outputs] of four layers of tokens [B, h, w, D], the earliest first."""
        fused = None
        for level in (4, 3, 2, 1):
            x = self.act_postprocess[level - 1](layers[level - 1].permute(0, 3, 1, 2))
            fused = self.scratch[f"refinenet{level}"](self.scratch[f"layer{level}_rn"](x), fused)
        return self.head(fused).permute(0, 2, 3, 1)
