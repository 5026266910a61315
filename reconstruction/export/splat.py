"""The .splat format of web viewers: 32 bytes a Gaussian, the weightiest first, since they draw while they load."""

from pathlib import Path

import numpy as np
import torch

from ..frames import as_bytes
from ..scene import Gaussians


def write_splat(gaussians: Gaussians, path: Path) -> None:
    floats = torch.cat([gaussians.means, gaussians.scales], 1).cpu().numpy().astype("<f4")
    octets = as_bytes(torch.cat([gaussians.colours, gaussians.opacities[:, None], (gaussians.wxyz + 1) * 128 / 255], 1))
    order = (gaussians.scales.prod(1) * gaussians.opacities).argsort(descending=True, stable=True).cpu().numpy()
    path.write_bytes(np.hstack([floats.view(np.uint8), octets.numpy()])[order].tobytes())
