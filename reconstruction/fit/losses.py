"""How far a picture is from its frame. Each is a mean over all pixels, which `weights` [H, W] count or leave out."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

STRUCTURE = 0.2  # SSIM's share, as in 3DGS
WINDOW = 4  # SSIM is taken over squares of twice this side, this far apart


def colour_loss(drawn: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """L1 and SSIM between images [H, W, 3]."""
    drawn, truth = drawn * weights[..., None], truth * weights[..., None]
    return (1 - STRUCTURE) * (drawn - truth).abs().mean() + STRUCTURE * (1 - similarity(drawn, truth))


def similarity(first: Tensor, second: Tensor) -> Tensor:
    """SSIM of images [H, W, 3], over flat windows, which cost a fraction of Gaussian ones."""
    first, second = (image.permute(2, 0, 1).contiguous() for image in (first, second))
    moments = torch.cat([first, second, first * first + second * second, first * second])
    pooled = avg_pool2d(avg_pool2d(moments[None], WINDOW, ceil_mode=True), 2, 1, ceil_mode=True)
    a, b, squares, product = pooled[0].chunk(4)
    both, each = a * b, a * a + b * b
    return ((2 * both + 1e-4) * (2 * (product - both) + 9e-4) / ((each + 1e-4) * (squares - each + 9e-4))).mean()


def depth_loss(drawn: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """The error of depth [H, W] as a share, in which a gross one counts for little more than a large one."""
    return (weights * (drawn - truth).abs() / (drawn.detach() + truth)).mean() * 2
