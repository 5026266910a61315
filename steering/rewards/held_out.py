"""GS-MEt3R's comparison: each view against a rendering of the other views' Gaussians, without its own."""

from collections.abc import Sequence
from dataclasses import fields

import torch
from torch import Tensor

from ...reconstruction.progress import Progress, each
from ...reconstruction.render import render
from ...reconstruction.scene import Gaussians, Views
from .comparison import HIDDEN, depth_at

# Larger or more opaque Gaussians would let each pixel's nearer neighbour paint over it, shifting slanted surfaces.
SPREAD = 0.1  # the standard deviation in pixels, before the renderer's own blur
OPACITY = 0.5
COVERED = 0.5  # the alpha under which a pixel is a hole


def pixel_gaussians(views: Views, pictures: Tensor) -> Gaussians:
    """A round Gaussian for every pixel of pictures [N, H, W, 3], for a reconstructor that gives only depth."""
    height, width = pictures.shape[1:3]
    depth = depth_at(views, (height, width))
    sizes = SPREAD * depth / views.cameras.resized(width, height).intrinsics[:, :1, :1]
    count = depth.numel()
    return Gaussians(
        means=views.cameras.unproject(depth).flatten(0, 2),
        scales=sizes.reshape(count, 1).expand(-1, 3),
        wxyz=depth.new_tensor([1, 0, 0, 0]).expand(count, -1),
        opacities=depth.new_full((count,), OPACITY),
        colours=pictures.flatten(0, 2),
    )


def render_held_out(
    views: Views, pictures: Tensor, sources: Sequence[Sequence[int]], progress: Progress
) -> tuple[Tensor, Tensor]:
    """Each of pictures [N, H, W, 3] as its `sources` show it, and where they do [N, H, W].

    Elsewhere it keeps its own pixels, since a black hole would change the features of everything round it.
    """
    count, height, width, _ = pictures.shape
    splats = pixel_gaussians(views, pictures) if views.splats is None else views.splats
    by_view = [getattr(splats, field.name).unflatten(0, (count, -1)) for field in fields(splats)]
    cameras, drawn = views.cameras.resized(width, height), []
    for view, others in enumerate(each(sources, progress)):
        drawn.append(render(Gaussians(*(part[list(others)].flatten(0, 1) for part in by_view)), cameras[view]))
    colour, depth, alpha = (
        torch.cat([getattr(one, name) for one in drawn]).to(pictures.device) for name in ("colour", "depth", "alpha")
    )
    # What is drawn behind the view's own surface was hidden from it. What is drawn before it counts against it.
    seen = (alpha > COVERED) & (depth * HIDDEN < depth_at(views, (height, width)))
    return torch.where(seen[..., None], (colour / alpha[..., None]).clamp(0, 1), pictures), seen
