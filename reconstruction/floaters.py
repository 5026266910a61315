"""Floaters: pixels whose depth puts them where other views see straight through."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from .cameras import Cameras
from .frames import evenly
from .maps import resized
from .progress import Progress, each
from .scene import Gaussians, Scene

SAME_SURFACE = 0.05  # the share by which two depths may differ
OTHER_COLOUR = 0.1
WITNESSES = 12  # the views that check each view
RETREATS = (1.08, 1.2, 1.5, 2.0, 3.0, 5.0)  # the multiples of its depth at which a floater may be hidden
CLEARANCE = 0.7  # the empty space round each camera, as a share of the depth of the nearest things that it sees
OUTVOTED = 6  # the weight of views against a fitted Gaussian, beyond that for it, which removes it
TRUSTED = 0.1  # the least confidence of a sound pixel


def settle_floaters(
    colours: Tensor, cameras: Cameras, depth: Tensor, confidence: Tensor, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Depth [K, h, w] with each floater moved back along its ray until it is hidden, and which pixels are doubtful.

    Those are the floaters, the guesses, and the rims beside nearer things, whose `colours` [K, h, w, 3] bleed.
    """
    count, height, width = depth.shape
    cameras = cameras.resized(width, height)
    evidence, nearest, clearances = _evidence(colours, depth, confidence)
    centres, settled = cameras.centres, depth.clone()
    for view in each(range(count), progress):
        others = [other for other in (centres - centres[view]).norm(dim=1).argsort().tolist() if other != view]
        others = [others[index] for index in evenly(len(others), WITNESSES)]
        rays = cameras[view].unproject(depth[view, None]).view(-1, 3) - centres[view]
        colour, rows = colours[view].view(-1, 3), torch.arange(height * width)
        factors = torch.ones(height * width)
        for retreat in (1.0, *RETREATS):
            points, tint = centres[view] + retreat * rays[rows], colour[rows]
            votes = -float(WITNESSES) * (torch.cdist(points, centres) < clearances).any(1)
            for other in others:
                votes += _votes(points, tint, cameras[other], evidence[other])
            factors[rows] = retreat
            rows = rows[votes < (-0.5 * confidence[view].flatten()[rows] if retreat == 1 else 0)]
            if not len(rows):
                break
        settled[view] *= factors.view(height, width)
    return settled, (settled > depth) | (confidence < TRUSTED) | (depth > nearest * (1 + 2 * SAME_SURFACE))


def floating(gaussians: Gaussians, scene: Scene) -> Tensor:
    """Which Gaussians [G] the scene's still pixels see straight through, or its cameras have against the lens."""
    views, (height, width) = evenly(len(scene.images), WITNESSES), scene.depth.shape[1:]
    colours = torch.stack(
        [resized(scene.images[view].permute(2, 0, 1) / 255, (height, width), "area") for view in views]
    )
    evidence, _, clearances = _evidence(colours.permute(0, 2, 3, 1), scene.depth[views], scene.confidence[views])
    if scene.moving is not None:
        evidence[..., -1] *= ~scene.moving[views].flatten(1)
    cameras, points = scene.cameras[views].resized(width, height), gaussians.means
    votes = sum(_votes(points, gaussians.colours, cameras[row], evidence[row]) for row in range(len(views)))
    return (torch.cdist(points, cameras.centres) < clearances / 2).any(1) | (votes < -OUTVOTED)


def _evidence(colours: Tensor, depth: Tensor, confidence: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """What `_votes` needs [K, h * w, 6], the nearest depth round each pixel [K, h, w], and the clearances [K]."""
    nearest = 1 / max_pool2d(1 / depth, 3, 1, 1)
    evidence = torch.cat([colours, torch.stack([depth, nearest, 0.3 + confidence], 3)], 3).flatten(1, 2)
    return evidence, nearest, CLEARANCE * depth.flatten(1).kthvalue(1 + depth[0].numel() // 20).values


def _votes(points: Tensor, colours: Tensor, camera: Cameras, evidence: Tensor) -> Tensor:
    """One view's weight [P] for the points on its own surface, and against those that would spoil its picture."""
    (pixels,), (depth,) = camera.project(points)
    x, y = pixels.unbind(1)
    inside = (depth > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
    found = evidence.index_select(0, torch.where(inside, y.long() * camera.width + x.long(), 0))
    surface, nearest, weight = found[:, 3:].unbind(1)
    clash = ((found[:, :3] - colours).abs().amax(1) / OTHER_COLOUR).clamp(max=2)
    agrees = ((depth / surface - 1).abs() < SAME_SURFACE) & (clash < 1)
    looming = (nearest / depth).clamp(1, 3) ** 2  # the nearer a floater, the more of the picture it hides
    return inside * weight * (agrees.float() - (depth < nearest * (1 - SAME_SURFACE / 2)) * (0.2 + clash) * looming)
