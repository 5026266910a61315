"""Vidu4D's protocol: fit on every fourth frame, and test on the frames midway between them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..checks import measures
from ..reconstruction.cameras import Cameras
from ..reconstruction.fit.loop import learning, optimise, owned
from ..reconstruction.fit.losses import colour_loss
from ..reconstruction.fit.rig import Rig
from ..reconstruction.learned.lifting import lift
from ..reconstruction.progress import silent
from ..reconstruction.render import draw, render
from ..reconstruction.render.path import along
from ..reconstruction.scene import Gaussians, Reconstructor, Scene, Views
from ..reconstruction.skinning import at

STRIDE = 4
ALIGNING = 60, 0.4  # the steps and the rate that place a camera by its picture


@dataclass(frozen=True)
class Split:
    """A clip of N training frames and the N - 1 test frames between them."""

    training: Scene  # it holds no test frame, and its splats are made from its own
    tests: Tensor  # [N - 1, H, W, 3], uint8
    offsets: Tensor | None  # [2, N - 1, 4, 4], to each test camera from the training cameras before and after it


def split(frames: Tensor, reconstructor: Reconstructor, blind: bool = False) -> Split:
    """The reconstructor takes cameras, depth and masks from all the frames, or if `blind` sees only training ones."""
    frames = frames[: len(frames) - (len(frames) - 1) % STRIDE]
    train, test = slice(0, None, STRIDE), slice(STRIDE // 2, None, STRIDE)
    if blind:
        return Split(reconstructor(frames[train]), frames[test], None)
    whole = reconstructor(frames)
    moving = None if whole.moving is None else whole.moving[train]
    views = Views(whole.cameras[train], whole.depth[train], whole.confidence[train], moving)
    training = replace(lift(frames[train], views, silent), depth_measured=whole.depth_measured)
    poses = views.cameras.camera_to_world
    offsets = whole.cameras[test].world_to_camera @ torch.stack([poses[:-1], poses[1:]])
    offsets[..., :3, 3] *= training.depth[0, 0, 0] / whole.depth[0, 0, 0]
    return Split(training, frames[test], offsets)


def held_out_views(scene: Scene, clip: Split, device: torch.device) -> tuple[Tensor, Tensor]:
    """The colour [N - 1, H, W, 3] and depth [N - 1, H, W] of the test frames, from a fit of the training scene."""
    views = []
    for index, frame in enumerate(clip.tests):
        gaussians, pair = at(scene, index + 0.5).to(device), scene.cameras[index : index + 2]
        if clip.offsets is None:
            camera = aligned(gaussians, along(pair, 3)[1], frame / 255, float(scene.depth.median()))
        else:
            camera = along(replace(pair, world_to_camera=clip.offsets[:, index] @ pair.world_to_camera), 3)[1]
        views.append(render(gaussians, camera))
    return torch.cat([view.colour for view in views]), torch.cat([view.depth for view in views])


def aligned(gaussians: Gaussians, camera: Cameras, colour: Tensor, distance: float) -> Cameras:
    """The camera, moved until its picture of the Gaussians is most like `colour` [H, W, 3]. Nothing else changes."""
    device, (steps, rate) = gaussians.means.device, ALIGNING
    with learning():
        frozen = Gaussians(*(owned(part, device) for part in vars(gaussians).values()))
        rig, colour = Rig(camera, distance, device, rate=rate), owned(colour, device)

        def loss(view: int, done: float) -> Tensor:
            picture = draw(frozen, rig[view])
            return colour_loss(picture.channels, colour, picture.alpha.detach())

        optimise(loss, [rig], 1, steps, silent)
        return rig.result(camera.width, camera.height)


def blended(clip: Split) -> Tensor:
    """The baseline [N - 1, H, W, 3]: the mean of each test frame's two neighbours."""
    return (clip.training.images[:-1] / 510).add_(clip.training.images[1:] / 510)


def psnr(colour: Tensor, truth: Tensor) -> float:
    """The mean over frames [T, H, W, 3], from 0 to 1, of each one's PSNR over all its pixels."""
    return sum(map(measures.psnr, colour, truth)) / len(colour)
