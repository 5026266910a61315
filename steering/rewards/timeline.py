"""From a clip to the few views that are judged, and back to all its frames."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...reconstruction.errors import SteerXError


def check_clip(frames: Tensor) -> None:
    if frames.ndim != 4 or frames.shape[3] != 3 or len(frames) < 2 or 0 in frames.shape:
        raise SteerXError(f"A reward needs at least 2 frames, as RGB images [T, H, W, 3], not {list(frames.shape)}.")


def other_views(count: int) -> list[list[int]]:
    """The sources of each of `count` views: all but itself. Fewer would rank clips differently."""
    return [[other for other in range(count) if other != view] for view in range(count)]


def over_time(values: Tensor, indices: Sequence[int], count: int) -> Tensor:
    """Values [N, ...] at the frames `indices`, blended to all `count` frames [T, ...]. Both are on the CPU."""
    places = torch.from_numpy(np.interp(np.arange(count), indices, np.arange(len(indices)))).float()
    share = places.frac().view(-1, *[1] * (values.ndim - 1))
    return values[places.floor().long()].lerp(values[places.ceil().long()], share)
