"""What a fit is held to: a scene's frames and maps, at one size and on one device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from ..maps import resized
from ..scene import Scene
from ..tracking import fitted_size, small_frames

RIM = 0.008  # in longer sides: the edge of a moving thing, whose colour bleeds into the background
KEPT = 2**30  # the most bytes of one kind that are kept for views which come round again


@dataclass(frozen=True)
class Frame:
    colour: Tensor  # [H, W, 3], from 0 to 1
    depth: Tensor  # [H, W]
    confidence: Tensor  # [H, W]
    moving: Tensor  # [H, W], 1 on what moves and 0 elsewhere
    still: Tensor  # [H, W], 1 where neither it nor its rim is
    anchor: Tensor  # [H, W], how firmly the background is held to `depth`; a guessed dome has nothing else to hold it


def kept(make: Callable[[int], Tensor]) -> Callable[[int], Tensor]:
    """`make`, remembering its earliest results: views take turns, so the latest are the last to be wanted again."""
    known: dict[int, Tensor] = {}

    def get(view: int) -> Tensor:
        made = known[view] if view in known else make(view)
        if (len(known) + 1) * made.nbytes <= KEPT:
            known[view] = made
        return made

    return get


class Footage:
    """A view is prepared when a step first takes it, so a long clip costs no more than its steps."""

    def __init__(self, scene: Scene, pixels: int, device: torch.device) -> None:
        """Frames of more than `pixels` are made smaller."""
        height, width = scene.images.shape[1:3]
        longest = round(max(width, height) * (pixels / (width * height)) ** 0.5)
        self.device, self.cameras = device, scene.cameras.resized(*fitted_size(width, height, longest))
        self.image = kept(lambda view: torch.from_numpy(small_frames(scene.images[view, None], longest)[0]).to(device))
        self.maps = kept(lambda view: _maps(scene, view).to(device))

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, view: int) -> Frame:
        image = self.image(view)
        return Frame(image / 255, *resized(self.maps(view), image.shape[:2], "nearest-exact"))


def _maps(scene: Scene, view: int) -> Tensor:
    """A frame's five maps [5, h, w]."""
    depth, confidence = scene.depth[view], scene.confidence[view]
    moving = torch.zeros_like(depth) if scene.moving is None else scene.moving[view].float()
    rim = max(1, round(RIM * max(moving.shape)))
    still = 1 - max_pool2d(moving[None], 2 * rim + 1, 1, rim)[0]
    return torch.stack([depth, confidence, moving, still, still * confidence if scene.depth_measured else still])
