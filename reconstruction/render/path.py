"""How well one camera path matches another, whatever their origins, orientations and scales."""

import roma
from torch import Tensor


def path_error(centres: Tensor, truth: Tensor) -> float:
    """The RMS distance between camera centres [N, 3] after a similarity fit, as a share of the true path's length."""
    centres, truth = centres.double(), truth.double()
    rotation, shift, scale = roma.rigid_points_registration(centres, truth, compute_scaling=True)
    misses = scale * centres @ rotation.T + shift - truth
    return float(misses.square().sum(1).mean().sqrt() / truth.diff(dim=0).norm(dim=1).sum())
