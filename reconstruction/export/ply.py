"""Binary PLY files: the standard one of 3D Gaussian Splatting, and plain coloured points."""

from pathlib import Path

import numpy as np
import torch
from numpy.lib.recfunctions import unstructured_to_structured
from torch import Tensor

from ..maps import resized
from ..scene import Gaussians, Scene

SPLAT_FILE = "scene.ply"
TYPES = {"float": "<f4", "uchar": "u1"}
SPLAT = dict.fromkeys(
    "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3".split(),  # noqa: SIM905
    "float",
)
POINT = dict.fromkeys("xyz", "float") | dict.fromkeys(("red", "green", "blue"), "uchar")
POINT |= {"confidence": "float", "moving": "uchar"}


def write_ply(gaussians: Gaussians, path: Path) -> None:
    columns = [
        gaussians.means,
        torch.zeros_like(gaussians.means),
        gaussians.sh[:, 0],
        gaussians.opacities.logit(eps=1e-6)[:, None],
        gaussians.scales.clamp_min(1e-9).log(),
        gaussians.wxyz,
    ]
    write_vertices(SPLAT, torch.cat(columns, 1), path)


def write_points(scene: Scene, frame: int, path: Path) -> None:
    """A point for each pixel of one frame's depth map, row by row."""
    depth = scene.depth[frame]
    image = scene.images[frame].permute(2, 0, 1).float()
    maps = [
        scene.cameras[frame].unproject(depth[None])[0],
        resized(image, depth.shape, "area").permute(1, 2, 0).round(),
        scene.confidence[frame, ..., None],
        (torch.zeros_like(depth) if scene.moving is None else scene.moving[frame])[..., None],
    ]
    write_vertices(POINT, torch.cat(maps, 2).flatten(0, 1), path)


def write_vertices(properties: dict[str, str], rows: Tensor, path: Path) -> None:
    """Rows [V, P] of the P properties, which are given by name and PLY type."""
    declared = "".join(f"property {kind} {name}\n" for name, kind in properties.items())
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n{declared}end_header\n"
    layout = np.dtype([(name, TYPES[kind]) for name, kind in properties.items()])
    path.write_bytes(header.encode() + unstructured_to_structured(rows.cpu().numpy(), layout).tobytes())
