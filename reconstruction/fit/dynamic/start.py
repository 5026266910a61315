"""The start that stands in for Vidu4D's neural field: parts, found one after another until what moves is covered."""

from __future__ import annotations

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...progress import Progress, portion
from ...render import draw
from ...skinning import blend, carried
from .bones import INFLUENCES, clustered
from .parts import Part
from .probes import Evidence, probes_of
from .shells import MEASURED, shell
from .stage import Stage
from .tracks import follow

MOST_PARTS = 8  # with 25 bones each, that is within Spark's 256
BONE_AREA = 120  # square pixels of the stage for each bone
SMALLEST = 0.002  # the share of a frame below which a moving region is left out
CRUMB = 0.1  # and the share of the first part
SIZES = torch.linspace(-0.7, 0.4, 45)  # logarithms of the factors tried on a guessed depth
LOYALTY = 0.02  # the cost to each pixel of the square of that logarithm


def find_parts(stage: Stage, images: Tensor, fineness: float, most: int, bones: int, progress: Progress) -> list[Part]:
    """Parts of at most `bones` bones, with `fineness` surfels to a pixel each way unless that makes over `most`."""
    parts: list[Part] = []
    free, tried = stage.moving.clone(), torch.zeros_like(stage.moving)
    least = SMALLEST * free[0].numel()
    zoom = min(fineness, (most / 2 / max(1, int(free.sum((1, 2)).max()))) ** 0.5)
    for attempt in range(MOST_PARTS):
        frame, region = largest_region(free & ~tried)
        if region.sum() < max(least, 16 / zoom**2):
            break
        tried[frame] |= region
        least = max(least, CRUMB * int(region.sum()))
        surfels = shell(stage, frame, region, images[frame], zoom)
        skeleton = clustered(surfels.means, max(INFLUENCES, min(bones, int(region.sum()) // BONE_AREA)))
        share = portion(progress, 1 - 0.6**attempt, 1 - 0.6 ** (attempt + 1))
        part = Part(surfels, skeleton, follow(stage, free, probes_of(surfels, skeleton), skeleton, frame, share), frame)
        factor, gain = _best_size(stage, free, part, bool(stage.confidence[frame][region].median() >= MEASURED))
        if gain > 0 or not parts:
            parts.append(part.scaled(factor, stage.cameras.centres))
            free &= ~_covered(stage, parts[-1])
    progress(1)
    return parts


def largest_region(masks: Tensor) -> tuple[int, Tensor]:
    """The frame with the largest connected region, and that region [h, w]. One that the frame cuts counts for less."""
    best = (0.0, 0, np.zeros(masks.shape[1:], bool))
    for frame, mask in enumerate(masks.byte().numpy()):
        count, labels = cv2.connectedComponents(mask, connectivity=4)
        cut = np.bincount(np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]), minlength=count)
        solid = np.bincount(labels[cv2.erode(mask, np.ones((3, 3), np.uint8)) > 0], minlength=count)
        worth = solid / (1 + cut / np.sqrt(solid + 1))
        if worth.max() > best[0]:
            best = (worth.max(), frame, labels == worth.argmax())
    return best[1], torch.from_numpy(best[2])


def _best_size(stage: Stage, free: Tensor, part: Part, measured: bool) -> tuple[float, float]:
    """One camera cannot tell large and far from small and near, but for what hides the part and what it hides."""
    probes, sizes = probes_of(part.surfels, part.bones), torch.zeros(1) if measured else SIZES
    gains, costs = torch.zeros(2, len(sizes))
    for frame in range(len(stage)):
        sight = probes.seen(part.motions[frame], stage.cameras[frame])
        evidence = Evidence.of(stage, frame, free[frame])
        gains += evidence.gain(probes.colours, sight.pixels, sight.depth * sizes.exp()[:, None]) @ sight.area
        costs += LOYALTY * sizes.square() * sight.area.sum()
    best = (gains - costs).argmax()
    return float(sizes[best].exp()), float(gains[best])


def _covered(stage: Stage, part: Part) -> Tensor:
    """The pixels [N, h, w] on the part or next to it."""
    nearest = part.bones.nearest(part.surfels.means)
    weights, covered = part.bones.weights(part.surfels.means, nearest), []
    for frame in range(len(stage)):
        surfels = carried(part.surfels, blend(part.motions[frame], nearest, weights))
        covered.append(draw(surfels, stage.cameras[frame]).alpha)
    return max_pool2d(torch.stack(covered), 5, 1, 2) > 0.5
