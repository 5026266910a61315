"""Checks of a reconstructor, a feature extractor and a reward. Wrong weights run without an error, and fail these."""

from collections.abc import Iterator

import torch
from torch.nn.functional import normalize

from ..demo.tracer import TracedClip, traced_clip
from ..reconstruction.features import Dinov2Features, Features
from ..reconstruction.frames import as_bytes
from ..reconstruction.maps import resized
from ..reconstruction.progress import Progress, portion
from ..reconstruction.scene import Reconstructor
from ..steering.rewards.score import Reward
from .findings import Finding, Measured
from .measures import Errors, errors
from .warps import frozen, warped

BUILT_IN = Errors(turn=3, shift=0.05, focal=0.08, depth=0.05)
LEARNED = Errors(turn=8, shift=0.15, focal=0.35, depth=0.12)  # a still camera and a flat picture miss by 32, 0.5, 0.3
SIDE, CELL, REACH = 224, 4, 16  # pixels: of the pictures, of their features, and by which a match may miss
WARP = 2  # percent


def geometry(
    reconstructor: Reconstructor, clip: TracedClip, bounds: Errors, confirmed: bool, progress: Progress
) -> Iterator[Finding]:
    views = reconstructor.measure(clip.frames, range(len(clip.frames)), progress)
    found = errors(views.cameras, views.depth, clip)
    names = {
        "turn": "worst camera's turn, degrees",
        "shift": "worst camera's shift, in depths",
        "focal": "focal length error",
        "depth": "median depth error",
    }
    for part, name in names.items():
        yield Measured(name, getattr(found, part), most=getattr(bounds, part), confirmed=confirmed)


def matching(features: Features, progress: Progress) -> Iterator[Finding]:
    """Places are looked for after a pan, and in other colours: an untrained network finds them by colour alone."""
    clip, cells = traced_clip("pan", 0, frames=2, width=SIDE, height=SIDE, travel=1), SIDE // CELL
    pictures = torch.stack([clip.frames[0], clip.frames[1].roll(1, 2)])
    first, second = normalize(features(pictures, (cells, cells), progress).cpu().float().flatten(2), dim=1)
    points = clip.cameras[0].unproject(resized(clip.depth[:1], (cells, cells), "nearest-exact"))
    (true,), _ = clip.cameras[1].project(points.flatten(0, 2))
    shared = ((true > 0) & (true < SIDE)).all(1)
    best = (first[:, shared].T @ second).argmax(1)
    misses = CELL * (torch.stack([best % cells, best // cells], 1) + 0.5) - true[shared]
    share = float((misses.norm(dim=1) < REACH).float().mean())
    yield Measured("share of places found again", share, least=0.2, confirmed=isinstance(features, Dinov2Features))


def ranking(reward: Reward, clip: TracedClip, confirmed: bool, progress: Progress) -> Iterator[Finding]:
    frames = as_bytes(clip.frames)
    rigid = reward(frames, portion(progress, 0, 1 / 3)).value
    copies = [("warped", warped(frames, "ripple", WARP), 0.2), ("frozen", frozen(frames), 1.0)]
    for index, (name, copy, lead) in enumerate(copies, 1):
        value = reward(copy, portion(progress, index / 3, (index + 1) / 3)).value
        yield Measured(f"a rigid clip's lead over its {name} copy", rigid - value, least=lead, confirmed=confirmed)
