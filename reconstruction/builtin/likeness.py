"""The last check on a scene: does it look like its clip?"""

from dataclasses import fields, replace

import torch
from torch.nn.functional import adaptive_avg_pool2d

from ..errors import SteerXError, TooDynamicError
from ..frames import evenly
from ..render import render
from ..scene import Gaussians, Scene
from ..tracking import small_frames
from .backdrop import RIGID
from .mapping import TOO_DYNAMIC

THUMBNAIL, VIEWS, SPLATS = 64, 5, 30_000
LEAST_CONFIDENCE = 0.25
MOST_UNEXPLAINED = 1.2  # of a frame's variance; a picture of one plain colour leaves 1
MOST_BESIDE_MASKS = 0.5  # where few tracks stand still, masks could hide that nothing does


def check_likeness(scene: Scene, rigid_share: float) -> None:
    """Refuse a scene whose depth is mostly guessed, or whose picture of some frame is worse than none."""
    still = torch.ones_like(scene.depth) if scene.moving is None else (~scene.moving).float()
    if scene.depth_measured and scene.confidence.sum() < LEAST_CONFIDENCE * still.sum():
        raise SteerXError("The frames agree on too little depth: the scene changes shape, or is too far or too plain.")
    frames = evenly(len(scene.images), VIEWS)
    truth = torch.from_numpy(small_frames(scene.images[frames], THUMBNAIL)) / 255
    stride = 1 + len(scene.gaussians) // SPLATS
    sample = Gaussians(*(getattr(scene.gaussians, field.name)[::stride] for field in fields(Gaussians)))
    cameras = scene.cameras[frames].resized(truth.shape[2], truth.shape[1])
    drawn = render(replace(sample, scales=sample.scales * stride**0.5), cameras).colour
    weights = adaptive_avg_pool2d(still[frames], (cameras.height, cameras.width))
    misses = ((drawn - truth).square().mean(3) * weights).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1)
    excused = rigid_share < RIGID[0] and not still.all()
    if misses.max() > (MOST_BESIDE_MASKS if excused else MOST_UNEXPLAINED) * truth.var((1, 2)).mean():
        raise TooDynamicError(TOO_DYNAMIC)
