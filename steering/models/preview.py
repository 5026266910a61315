"""Colours for live previews, which show a latent through one linear map."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def latent_to_rgb(encode: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Factors [C, 3] and bias [3] that give RGB from -1 to 1, fitted to the VAE on a chart of random colours.

    `encode` takes one frame [1, H, W, 3] to the denoiser's latent [1, C, 1, h, w].
    """
    random = torch.rand(4, 8, 8, generator=torch.Generator().manual_seed(0))
    chart = F.interpolate(random[None, :3].lerp(random[3], 0.5), scale_factor=24)
    latent = encode(chart.permute(0, 2, 3, 1))[0, :, 0].float().cpu()  # [C, h, w]
    colours = F.adaptive_avg_pool2d(chart[0], (latent.shape[1], latent.shape[2])).flatten(1).T * 2 - 1
    terms = F.pad(latent.flatten(1).T, (0, 1), value=1)
    ridge = 0.05 * len(terms) * torch.eye(terms.shape[1])  # noisy latents must not be amplified
    solution = torch.linalg.solve(terms.T @ terms + ridge, terms.T @ colours)
    return solution[:-1], solution[-1]
