"""Which surfaces the clip saw. Splats cover others too: guessed floors and walls, and spill past the frames."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d

from ..scene import Scene

BEHIND = 1.2  # a point this many times as far as all that a frame shows around it was hidden there


def in_sight(points: Tensor, scene: Scene, frames: Sequence[int]) -> Tensor:
    """Whether each point [P, 3] lies within one of the frames, and not well behind what that shows. [P]"""
    seen = torch.zeros(len(points), dtype=torch.bool)
    for frame in frames:
        rest, camera = (~seen).nonzero()[:, 0], scene.cameras[frame]
        pixels, (depth,) = camera.project(points[rest])
        places = (2 * pixels / torch.tensor([camera.width, camera.height]) - 1).nan_to_num()
        farthest = max_pool2d(scene.depth[frame][None, None], 5, 1, 2)
        shown = grid_sample(farthest, places[None], mode="nearest", align_corners=False).flatten()  # 0 outside
        seen[rest] = (depth > 0) & (depth < BEHIND * shown)
    return seen
