"""The last check on a scene: does it look like its clip?"""

from dataclasses import fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..errors import TooDynamicError
from ..frames import evenly
from ..refusals import TOO_DYNAMIC
from ..render import render
from ..scene import Gaussians, Scene
from ..tracking import small_frames
from .backdrop import RIGID
from .mapping import widest_turn

THUMBNAIL, VIEWS, SPLATS = 64, 5, 30_000
LEAST_CONFIDENCE = 0.25
ROUGH, HOPELESS = 0.5, 1.2  # of a frame's variance, left unexplained; a picture of one plain colour leaves 1
WIDE_TURN = np.radians(45)  # past this, views differ enough for small errors of depth to make a scene rough


def check_likeness(scene: Scene, rigid_share: float) -> tuple[str, ...]:
    """Warnings for a scene that is rough or mostly guessed. One in which nothing stands still is refused."""
    still = torch.ones_like(scene.depth, dtype=torch.bool) if scene.moving is None else ~scene.moving
    misses = _unexplained(scene, still)
    restless = rigid_share < RIGID[0] and widest_turn(scene.cameras.world_to_camera[:, :3, :3].numpy()) < WIDE_TURN
    if misses.median() > (ROUGH if restless else HOPELESS):
        raise TooDynamicError(TOO_DYNAMIC)
    if scene.depth_measured and scene.confidence.sum() < LEAST_CONFIDENCE * still.count_nonzero():
        return ("The frames agree on little depth, so most of it is a guess: the scene changes, or is far or plain.",)
    if misses.max() > ROUGH:
        return (
            "The scene is rough: its shapes or its light change along the clip. A shorter range comes out cleaner.",
        )
    return ()


def _unexplained(scene: Scene, still: Tensor) -> Tensor:
    """The error [VIEWS] with which the splats redraw what is `still` [T, h, w], as a share of a frame's variance."""
    frames = evenly(len(scene.images), VIEWS)
    truth = torch.from_numpy(small_frames(scene.images[frames], THUMBNAIL)) / 255
    stride = 1 + len(scene.gaussians) // SPLATS
    sample = Gaussians(*(getattr(scene.gaussians, field.name)[::stride] for field in fields(Gaussians)))
    cameras = scene.cameras[frames].resized(truth.shape[2], truth.shape[1])
    drawn = render(replace(sample, scales=sample.scales * stride**0.5), cameras).colour
    weights = adaptive_avg_pool2d(still[frames].float(), (cameras.height, cameras.width))
    misses = ((drawn - truth).square().mean(3) * weights).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1)
    return misses / truth.var((1, 2)).mean()
