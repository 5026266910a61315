"""Guesses for the pixels of which nothing is known."""

import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor


def filled(values: Tensor, holes: Tensor) -> Tensor:
    """Values [h, w, ...] with those in `holes` [h, w] taken from the nearest pixel outside; all on the CPU."""
    if not holes.any() or holes.all():
        return values
    rows, columns = torch.from_numpy(distance_transform_edt(holes.numpy(), return_distances=False, return_indices=True))
    return values[rows, columns]
