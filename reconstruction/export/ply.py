"""The standard 3D Gaussian Splatting PLY."""

from pathlib import Path

import torch

from ..scene import Gaussians

FIELDS = "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"


def write_ply(gaussians: Gaussians, path: Path) -> None:
    columns = [
        gaussians.means,
        torch.zeros_like(gaussians.means),
        gaussians.sh[:, 0],
        gaussians.opacities.logit(eps=1e-6)[:, None],
        gaussians.scales.clamp_min(1e-9).log(),
        gaussians.wxyz,
    ]
    properties = "".join(f"property float {field}\n" for field in FIELDS.split())
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(gaussians)}\n{properties}end_header\n"
    path.write_bytes(header.encode() + torch.cat(columns, 1).cpu().numpy().astype("<f4").tobytes())
