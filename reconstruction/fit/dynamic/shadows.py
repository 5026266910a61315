"""The shadow that an actor casts, as dark, translucent splats that glide over the background."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from ...frames import evenly
from ...learned.flow import look_up, within
from ...maps import resized
from ...progress import Progress, each, portion
from ...skinning import Motions
from ...splatting import SPREAD, splat_surface
from .bones import INFLUENCES, clustered
from .parts import Part, outward
from .stage import Stage
from .start import SMALLEST, largest_region

COARSE = 3  # pixels of the stage to a splat
DARK = 0.15  # the share of the light that a shadow's core takes
LIFT = 0.08  # the share of its depth by which it floats, so that it is sorted before the ground's splats
WITNESSES = 6
LIKENESS = 0.4  # the share of its own darkness that it must find in the other frames


def find_shadow(stage: Stage, caster: Part, progress: Progress) -> Part | None:
    """The largest dark patch that keeps its shape as it moves, if there is one."""
    shade, known = _shade(stage, portion(progress, 0, 0.5))
    rest, core = largest_region(shade > DARK)
    if core.float().mean() < 2 * SMALLEST:
        return None
    camera = stage.cameras[rest]
    maps = torch.stack([max_pool2d(core[None].float(), 13, 1, 6)[0] * shade[rest], stage.backdrop_depth[rest]])
    darkness, depth = resized(maps, [math.ceil(side / COARSE) for side in core.shape], "area")
    wanted = darkness > DARK / 4
    if wanted.sum() < 4 * INFLUENCES:
        return None
    black = torch.zeros(camera.height, camera.width, 3, dtype=torch.uint8)
    splats, darkness = splat_surface(black, camera, depth, wanted), darkness[wanted]
    middle = splats.means.median(0).values
    ground = torch.linalg.svd(splats.means - middle, full_matrices=False).Vh[:2]  # [2, 3], the plane that it lies in
    reach = (splats.means - middle).norm(dim=1).median()
    grid = torch.cartesian_prod(*2 * [torch.linspace(-1, 1, 11)]) @ ground * reach

    path, shifts = caster.motions(caster.bones.centres).mean(1), torch.zeros(len(stage), 3)
    found = sought = 0.0
    for last, frame in each(outward(rest, len(stage)), portion(progress, 0.5, 1)):
        shifts[frame] = heading = shifts[last] + (path[frame] - path[last]) @ ground.T @ ground
        for span in (2, 0.4, 0.08):
            tries = shifts[frame] + span * grid
            pixels = stage.cameras[frame].project((splats.means + tries[:, None]).flatten(0, 1))[0]
            pixels = pixels.view(1, len(tries), -1, 2)
            there, seen = look_up(torch.stack([shade[frame], known[frame]])[None], pixels)[0]
            seen = seen * within(pixels[0], camera.width, camera.height)
            gains = (seen * darkness * (2 * there - darkness)).sum(1)  # how much the squared error falls
            best = (gains - 0.02 * darkness.square().sum() * (tries - heading).norm(dim=1) / reach).argmax()
            shifts[frame] = tries[best]
        found, sought = found + float(gains[best]), sought + float(seen[best] @ darkness.square())
    if found <= LIKENESS * sought:
        return None
    splats = replace(splats, opacities=1 - (1 - darkness) ** (1 / (2 * math.pi * SPREAD**2)))  # neighbours overlap
    unturned = torch.eye(4)[0].expand(len(stage), INFLUENCES, 4)
    motions = Motions(unturned, shifts[:, None].expand(-1, INFLUENCES, -1))
    return Part(splats, clustered(splats.means, INFLUENCES), motions, rest).scaled(1 - LIFT, stage.cameras.centres)


def _shade(stage: Stage, progress: Progress) -> tuple[Tensor, Tensor]:
    """How much darker [N, h, w] the background is than at its brightest, and where that is `known` [N, h, w].

    Each frame is first divided by the drawn background, which leaves no texture for the comparison to misalign.
    """
    known, light, shade = (torch.empty_like(stage.depth) for _ in range(3))
    for frame in each(range(len(stage)), portion(progress, 0, 0.3)):
        known[frame] = clear = 1 - max_pool2d(stage.moving[frame, None].float(), 5, 1, 2)
        ratio = (stage.images[frame].mean(2) + 0.02) / (stage.backdrop[frame].mean(2) + 0.02)
        ratio = torch.from_numpy(cv2.medianBlur(ratio.numpy(), 5))
        ratio = avg_pool2d(ratio * clear, 5, 1, 2) / avg_pool2d(clear, 5, 1, 2).clamp_min(1e-3)
        light[frame] = clear * ratio / ratio.median().clamp_min(0.1)
    witnesses = evenly(len(stage), WITNESSES)
    for frame in each(range(len(stage)), portion(progress, 0.3, 1)):
        points = stage.cameras[frame].unproject(stage.backdrop_depth[frame, None]).view(-1, 3)
        pixels = stage.cameras[witnesses].project(points)[0].view(len(witnesses), *known.shape[1:], 2)
        others = look_up(light[witnesses, None], pixels)[:, 0] * within(pixels, *known.shape[:0:-1])
        shade[frame] = known[frame] * (1 - light[frame] / others.amax(0).clamp_min(1)).clamp(0, 0.9)
    return shade, known
