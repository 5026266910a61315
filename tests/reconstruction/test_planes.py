"""Planted planes come back."""

import numpy as np
import pytest

from comfyui_steerx.reconstruction.planes import find_planes


@pytest.mark.parametrize("seed", range(20))
def test_a_rough_floor_is_found_once_and_level(seed):
    """The worst tilt is 0.52 degrees. Five refits leave 1.35."""
    random = np.random.default_rng(seed)
    rays = np.c_[random.uniform(-0.5, 0.5, 4000), random.uniform(0.15, 0.7, 4000), np.ones(4000)]
    points = rays / rays[:, 1:2] * random.normal(1, 0.04, (4000, 1))
    planes = find_planes(points, np.zeros_like(points), np.full(4000, 0.02))
    (floor,) = (plane for plane in planes if plane.bounding)
    assert np.degrees(np.arccos(-floor.normal[1])) < 0.7 and floor.offset == pytest.approx(1, abs=0.02)
