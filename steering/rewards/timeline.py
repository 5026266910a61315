"""From a clip to the few views that are judged, and back to all its frames."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def other_views(count: int) -> list[list[int]]:
    """The sources of each of `count` views: all but itself. Fewer would rank clips differently."""
    return [[other for other in range(count) if other != view] for view in range(count)]


def over_time(values: Tensor, indices: Sequence[int], count: int) -> Tensor:
    """Values [N, ...] at the frames `indices`, blended to all `count` frames [T, ...]. Both are on the CPU."""
    places = torch.from_numpy(np.interp(np.arange(count), indices, np.arange(len(indices)))).float()
    share = places.frac().view(-1, *[1] * (values.ndim - 1))
    return values[places.floor().long()].lerp(values[places.ceil().long()], share)
