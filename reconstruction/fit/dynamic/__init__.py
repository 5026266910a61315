"""Fit 4D: Vidu4D's dynamic Gaussian surfels for what moves, before a fitted background that stands still."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import torch

from ...progress import Progress, portion, silent
from ...scene import Scene
from ..cloud import Cloud, Rates
from ..footage import Footage
from ..loop import Learner, learning, optimise
from ..splats import default_effort, fit_splats
from .objective import Objective
from .shadows import find_shadow
from .stage import stage_of
from .start import find_parts
from .surfels import Surfels, troupe

START_SIZE = 256  # the longest side at which parts are followed
TOGETHER = 0.25  # the share of the steps in which the background is drawn and learns too
GROWTH = 1.2  # of the number of surfels
ACTING = Rates(means=0.03, scales=0.02, quats=0.02, opacities=0.05, colours=0.01)
SHADING = Rates(means=0, scales=0, quats=0, opacities=0.03, colours=0)
SETTLING = Rates(means=0.02, scales=0.02, quats=0.01, opacities=0.1, colours=0.01)


@dataclass(frozen=True)
class Recipe:
    """The method's parts, which an ablation leaves out one at a time."""

    bones: int = 25  # the most for one part
    tracks: bool = True  # the bones start on their tracks, and not at rest
    normals: bool = True
    refinement: bool = True
    shadows: bool = True


def fit_dynamic(scene: Scene, device: torch.device, steps: int | None = None, progress: Progress = silent) -> Scene:
    """The scene with a fitted background and cameras, and with actors if anything moves. Each takes `steps`."""
    if steps == 0:
        return scene
    moves = scene.moving is not None and bool(scene.moving.any())
    share = 0.35 if moves else 1.0
    fitted = fit_splats(replace(scene, actors=None), device, steps, portion(progress, 0, share))
    if moves:
        fitted = fit_actors(fitted, device, steps, portion(progress, share, 1))
    return replace(fitted, actors=fitted.actors or scene.actors)  # a subject too small to fit keeps its cut-out


def fit_actors(
    scene: Scene, device: torch.device, steps: int | None = None, progress: Progress = silent, recipe: Recipe = Recipe()
) -> Scene:
    """Actors for what moves in a scene whose background is already fitted, in place of any that it had."""
    effort = default_effort(scene, device)
    steps = steps or effort.steps
    with torch.no_grad():
        stage = stage_of(scene, START_SIZE, device, portion(progress, 0, 0.03))
        fineness = (effort.pixels / stage.moving[0].numel()) ** 0.5
        parts = find_parts(stage, scene.images, fineness, effort.gaussians, recipe.bones, portion(progress, 0.03, 0.18))
    if not parts:
        progress(1)
        return replace(scene, actors=None)
    shadow = find_shadow(stage, parts[0], portion(progress, 0.18, 0.2)) if recipe.shadows else None
    if not recipe.tracks:
        parts = [part.resting() for part in parts]

    with learning():
        footage, last = Footage(scene, effort.pixels, device), round(TOGETHER * steps)
        most = round(GROWTH * sum(len(part.surfels) for part in parts))
        surfels = Surfels(parts, footage.cameras, device, steps - last, most, ACTING, recipe.refinement)
        objective = Objective(surfels, scene, footage, recipe.normals)
        learners: list[Learner] = [_Stretch(surfels, 0, 1 - TOGETHER)]
        optimise(objective.alone, learners, len(footage), steps - last, portion(progress, 0.2, 0.65))

        background = Cloud(scene.gaussians, device, last, 0, rates=SETTLING)
        shadows = [Surfels([shadow], footage.cameras, device, last, 0, SHADING, False)] if shadow else []
        learners = [_Stretch(surfels, 1 - TOGETHER, 1), background, *shadows]
        together = partial(objective.together, background, shadows)
        optimise(together, learners, len(footage), last, portion(progress, 0.65, 1))
        actors = troupe([some.result() for some in (surfels, *shadows)])
    progress(1)
    return replace(scene, gaussians=background.result(), actors=actors)


@dataclass(frozen=True)
class _Stretch:
    """A learner for which one loop is only a stretch of the whole fit."""

    learner: Learner
    start: float
    end: float

    def step(self, done: float) -> None:
        self.learner.step(self.start + done * (self.end - self.start))
