"""The last check on a scene: does it look like its clip?"""

from dataclasses import fields, replace

import torch

from ..errors import SteerXError, TooDynamicError
from ..frames import evenly
from ..render import render
from ..scene import Gaussians, Scene
from ..tracking import small_frames
from .mapping import TOO_DYNAMIC

THUMBNAIL, VIEWS, SPLATS = 64, 5, 30_000
LEAST_CONFIDENCE = 0.25
MOST_UNEXPLAINED = 1.2  # of a frame's variance; a picture of one plain colour leaves 1


def check_likeness(scene: Scene) -> None:
    """Refuse a scene whose depth is mostly guessed, or whose picture of some frame is worse than none."""
    if scene.confidence.mean() < LEAST_CONFIDENCE:
        raise SteerXError("The frames agree on too little depth: the scene changes shape, or is too far or too plain.")
    frames = evenly(len(scene.images), VIEWS)
    truth = torch.from_numpy(small_frames(scene.images[frames], THUMBNAIL)) / 255
    stride = 1 + len(scene.gaussians) // SPLATS
    sample = Gaussians(*(getattr(scene.gaussians, field.name)[::stride] for field in fields(Gaussians)))
    cameras = scene.cameras[frames].resized(truth.shape[2], truth.shape[1])
    drawn = render(replace(sample, scales=sample.scales * stride**0.5), cameras).colour
    if (drawn - truth).square().mean((1, 2, 3)).max() > MOST_UNEXPLAINED * truth.var((1, 2)).mean():
        raise TooDynamicError(TOO_DYNAMIC)
