"""Which surfaces the clip saw. Splats cover others too: guessed floors and walls, and spill past the frames."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from ..scene import Scene

AROUND = np.ones((5, 5), np.uint8)  # in pixels of the depth map
BEHIND = 1.2  # a point this many times as far as all that a frame shows around it was hidden there


def in_sight(points: Tensor, scene: Scene, frames: Sequence[int]) -> Tensor:
    """Whether each point [P, 3] lies within one of the frames, and not well behind what that shows. [P]"""
    seen, rest = torch.ones(len(points), dtype=torch.bool), torch.arange(len(points))
    for frame in dict.fromkeys(frames):
        camera = scene.cameras[frame]
        pixels, (depth,) = camera.project(points.index_select(0, rest))
        places = (2 * pixels / torch.tensor([camera.width, camera.height]) - 1).nan_to_num()
        farthest = torch.from_numpy(cv2.dilate(scene.depth[frame].numpy(), AROUND))[None, None]
        shown = grid_sample(farthest, places[None], mode="nearest", align_corners=False).flatten()  # 0 outside
        rest = rest[~((depth > 0) & (depth < BEHIND * shown))]
    return seen.index_fill_(0, rest, False)
