"""Fit Splats: a scene's still Gaussians and its cameras, optimised against its frames."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..errors import SteerXError
from ..floaters import WITNESSES, floating
from ..frames import evenly
from ..progress import Progress, portion, silent
from ..render import draw
from ..scene import Scene
from .cloud import Cloud
from .footage import Footage
from .loop import Learner, learning, optimise
from .losses import colour_loss, depth_loss
from .merging import merged, pixel_sizes
from .rig import Rig

DEPTH_WEIGHT = 0.03
COVER_WEIGHT = 0.05
SWEEP = 0.3  # the share of the fit after which floaters go, early enough for their holes to heal
THINNEST = 0.25  # in pixels: a thinner Gaussian would hide in the renderer's blur, and show as a needle from nearer
BROADEST = 4  # the most views' worth of Gaussians in a scene
START_SHARE = 0.7  # of the Gaussians, those that the fit starts with


@dataclass(frozen=True)
class Effort:
    """How much a fit takes on."""

    steps: int
    pixels: int  # the most in a frame
    gaussians: int  # the most in a view


def default_effort(scene: Scene, device: torch.device) -> Effort:
    """A CPU takes fewer steps on larger frames, and fewer Gaussians."""
    pixels = min(scene.cameras.width * scene.cameras.height, 420_000 if device.type == "cpu" else 2_100_000)
    steps = min(max(300, 30 * len(scene.cameras)), 1500)
    if device.type == "cpu":
        return Effort(min(steps, max(150, 20_000_000 // pixels)), pixels, round(min(0.6 * pixels, 200 * pixels**0.5)))
    return Effort(steps, pixels, round(min(pixels, 500 * pixels**0.5)))


def breadth(scene: Scene) -> float:
    """How many times more Gaussians the scene has than a view takes in."""
    cameras, means = scene.cameras[evenly(len(scene.cameras), WITNESSES)], scene.gaussians.means
    pixels, depth = cameras.project(means[:: 1 + len(means) // 10_000])
    inside = (depth > 0) & ((pixels > 0) & (pixels < torch.tensor([cameras.width, cameras.height]))).all(2)
    return 1 / max(float(inside.float().mean()), 1 / BROADEST)


def fit_splats(scene: Scene, device: torch.device, steps: int | None = None, progress: Progress = silent) -> Scene:
    """The scene with fitted Gaussians and cameras, in the same world. What moves in the frames is left out."""
    effort = default_effort(scene, device)
    steps = effort.steps if steps is None else steps
    if steps == 0:
        return scene
    if not len(scene.gaussians):
        raise SteerXError("The scene has no still splats to fit.")
    with learning():
        footage = Footage(scene, effort.pixels, device)
        most = round(effort.gaussians * breadth(scene))
        start = merged(scene.gaussians, footage.cameras, round(START_SHARE * most), portion(progress, 0, 0.03))
        cloud = Cloud(start, device, steps, most, thinnest=THINNEST * pixel_sizes(start.means, footage.cameras))
        rig = Rig(footage.cameras, float(scene.depth.median()), device, travels=scene.depth_measured)
        fitted_actors = scene.actors and not scene.actors.stiff  # which hold only for these cameras
        learners: list[Learner] = [cloud] if fitted_actors else [cloud, rig]

        def loss(view: int, done: float) -> Tensor:
            if cloud.steps_taken == round(SWEEP * steps) and scene.depth_measured:
                cloud.remove(floating(cloud.result(), scene).to(device))
            frame, picture = footage[view], draw(cloud.gaussians(), rig[view])
            cloud.watch(picture)
            return (
                colour_loss(picture.channels, frame.colour, frame.still)
                + DEPTH_WEIGHT * depth_loss(picture.depth, frame.depth, frame.anchor)
                + COVER_WEIGHT * (frame.still * (1 - picture.alpha)).mean()
            )

        optimise(loss, learners, len(footage), steps, portion(progress, 0.03, 1))
        return replace(scene, gaussians=cloud.result(), cameras=rig.result(scene.cameras.width, scene.cameras.height))
