"""The start that stands in for Vidu4D's neural field: parts, found one after another until what moves is covered."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ...progress import Progress, each, portion
from ...render import draw
from ...skinning import blend, carried
from .bones import INFLUENCES, clustered
from .parts import Part
from .probes import LOYALTY, Evidence, probes_of
from .shells import MEASURED, shell
from .stage import Stage
from .tracks import follow

MOST_PARTS = 8  # with 25 bones each, that is within Spark's 256
BONE_AREA = 120  # square pixels of the stage for each bone
SMALLEST = 0.002  # the share of a frame below which a moving region is left out
CRUMB = 0.1  # and the share of the first part
SIZES = torch.linspace(-0.7, 0.7, 57).exp()  # the factors that are tried on a guessed depth
STANDING = 0.7  # a later part that gains this share as much by standing still was masked by mistake
OFF_CENTRE = 0.3  # how much less a region counts at the clip's ends, from which it would be followed farthest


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
        motions = follow(stage, free, probes_of(surfels, skeleton), skeleton, frame, portion(share, 0, 0.65))
        part = Part(surfels, skeleton, motions, frame)
        sizes = torch.ones(1) if stage.confidence[frame][region].median() >= MEASURED else SIZES
        eyes = stage.cameras.centres
        followed, gain = _sized(stage, free, part, sizes, eyes, LOYALTY, portion(share, 0.65, 0.7))
        fixed = eyes[frame].expand_as(eyes)
        standing, plain = _sized(stage, free, part.resting(), sizes, fixed, 0, portion(share, 0.7, 0.75))
        if max(gain, plain) > 0 or not parts:
            parts.append(standing if parts and plain > STANDING * gain else followed)
            stage, covered = _staged(stage, parts[-1], portion(share, 0.75, 1))
            free &= ~covered
    progress(1)
    return parts


def largest_region(masks: Tensor) -> tuple[int, Tensor]:
    """The frame with the largest connected region, and that region [h, w]. One that the frame cuts counts for less."""
    best = (0.0, 0, np.zeros(masks.shape[1:], bool))
    for frame, mask in enumerate(masks.byte().numpy()):
        count, labels = cv2.connectedComponents(mask, connectivity=4)
        cut = np.bincount(np.concatenate([labels[[0, -1]].ravel(), labels[:, [0, -1]].ravel()]), minlength=count)
        solid = np.bincount(labels[cv2.erode(mask, np.ones((3, 3), np.uint8)) > 0], minlength=count)
        worth = solid / (1 + cut / np.sqrt(solid + 1)) * (1 - OFF_CENTRE * abs((2 * frame + 1) / len(masks) - 1))
        if worth.max() > best[0]:
            best = (worth.max(), frame, labels == worth.argmax())
    return best[1], torch.from_numpy(best[2])


def _sized(
    stage: Stage, free: Tensor, part: Part, sizes: Tensor, eyes: Tensor, loyalty: float, progress: Progress
) -> tuple[Part, float]:
    """The part scaled about the eyes [N, 3] by the best of `sizes`, and its gain over the whole clip.

    One camera cannot tell large and far from small and near, but for what hides the part and what it hides.
    """
    probes, gains = probes_of(part.surfels, part.bones), torch.zeros_like(sizes)
    for frame, eye in enumerate(each(eyes, progress)):
        camera = stage.cameras[frame]
        sight = probes.seen(part.motions[frame], camera)
        pixels, depth = camera.project(eye.lerp(sight.points, sizes[:, None, None]))
        gains += Evidence.of(stage, frame, free[frame]).gain(probes.colours, pixels, depth, 0, loyalty) @ sight.area
    return part.scaled(float(sizes[gains.argmax()]), eyes), float(gains.max())


def _staged(stage: Stage, part: Part, progress: Progress) -> tuple[Stage, Tensor]:
    """The stage with the part in its backdrop, and the pixels [N, h, w] on the part or next to it."""
    nearest = part.bones.nearest(part.surfels.means)
    weights, covered = part.bones.weights(part.surfels.means, nearest), torch.empty_like(stage.moving)
    stage = replace(stage, backdrop=stage.backdrop.clone(), backdrop_depth=stage.backdrop_depth.clone())
    for frame in each(range(len(stage)), progress):
        picture = draw(carried(part.surfels, blend(part.motions[frame], nearest, weights)), stage.cameras[frame])
        front = (picture.alpha > 0.5) & (picture.depth < stage.backdrop_depth[frame])
        stage.backdrop[frame][front] = picture.channels[front] / picture.alpha[front][:, None]
        stage.backdrop_depth[frame][front] = picture.depth[front]
        covered[frame] = max_pool2d(picture.alpha[None], 5, 1, 2)[0] > 0.5
    return stage, covered
