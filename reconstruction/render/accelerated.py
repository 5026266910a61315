"""Blending by gsplat's CUDA kernels, wherever they are already built. Projection stays in torch for both backends."""

import importlib
import logging
import math
import sys
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from . import compositing
from .projection import Splats

BUILD = "gsplat_cuda"  # the name under which gsplat keeps what it has compiled
TILE = 16
CHUNK = 32  # channels in one pass; more would overflow a kernel's shared memory
PROBES = [0.2, 0.1, 0.3], [2, 1, 0, 3, 0.01, 0.02]  # the forms of a Gaussian and of a surfel
FARTHEST = 1 << 24  # a reach in pixels that int32 and float32 both hold


def composite(splats: Splats, channels: Tensor, width: int, height: int) -> Tensor:
    """As `compositing.composite`."""
    import gsplat

    centres, opacities = splats.centre.T[None], splats.opacity[None]
    radii = splats.reach.T[None].ceil().clamp_max(FARTHEST).int()
    columns, rows = math.ceil(width / TILE), math.ceil(height / TILE)
    _, keys, queue = gsplat.isect_tiles(centres, radii, splats.depth[None], TILE, columns, rows)
    if not len(queue):
        return compositing.composite(splats, channels, width, height)
    layout = width, height, TILE, gsplat.isect_offset_encode(keys, 1, columns, rows), queue

    def blended(some: Tensor) -> Tensor:
        if not splats.surfels:
            return gsplat.rasterize_to_pixels(centres, splats.form.T[None], some, opacities, *layout)[0][0]
        count, unused = some.shape[2], centres.new_zeros(1, len(channels), 5).split([3, 2], 2)
        some = F.pad(some, (0, (1 << (count - 1).bit_length()) - count))  # gsplat 1.5.3 would pad with unset memory
        image = gsplat.rasterize_to_pixels_2dgs(centres, _homographies(splats), some, opacities, *unused, *layout)[0]
        return image[0, ..., :count]

    return torch.cat([blended(some) for some in channels[None].split(CHUNK, 2)], 2)


def _homographies(splats: Splats) -> Tensor:
    """The matrices [1, G, 3, 3] that take each surfel's (u, v, 1) to homogeneous pixels."""
    steps, ahead = F.pad(splats.form.view(3, 2, -1), (0, 0, 0, 1)).split([2, 1])
    ahead = ahead + ahead.new_tensor([[0], [0], [1]])
    return torch.cat([steps + splats.centre[:, None] * ahead, ahead]).permute(2, 0, 1)[None]


@cache
def available(device: torch.device) -> bool:
    """Whether gsplat is built, and draws a splat and a surfel on this device as torch does. It is never built here."""
    if device.type != "cuda":
        return False
    try:
        return _load_extension() and all(_agrees(form, device) for form in PROBES)
    except Exception as error:  # a build for another torch, gsplat or GPU can fail in any way
        logging.getLogger(__name__).warning("gsplat's build does not work here, so torch draws the splats: %s", error)
        return False


def _load_extension() -> bool:
    """gsplat compiles at its first call unless it can import `gsplat.csrc`, so an earlier build is given that name."""
    from torch.utils import cpp_extension

    try:
        importlib.import_module("gsplat.csrc")
    except ModuleNotFoundError:
        folder = Path(cpp_extension._get_build_directory(BUILD, verbose=False))
        if not (folder / f"{BUILD}{cpp_extension.LIB_EXT}").is_file():
            return False
        sys.modules["gsplat.csrc"] = cpp_extension._import_module_from_library(BUILD, str(folder), True)
    return True


def _agrees(form: list[float], device: torch.device) -> bool:
    row = torch.tensor([1, 7.2, 5.9, 0.8, 20, 20, *form], device=device)[:, None]
    splats, colour = Splats(row[0], row[1:3], row[6:], row[3], row[4:6]), row[:3].T
    ours, theirs = (blend(splats, colour, 20, 12) for blend in (compositing.composite, composite))
    torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=0)
    return True
