"""Planted motions come back."""

import cv2
import numpy as np
import pytest
import torch

from comfyui_steerx.reconstruction.builtin.tracks import track_corners
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.tracking import find_corners, follow, small_greys


@pytest.fixture
def texture():
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((240, 320)), (0, 0), 2)
    return cv2.normalize(noise, None, 0, 255, cv2.NORM_MINMAX).astype(np.uint8)


def test_a_corner_is_at_its_pixels_centre():
    image = np.zeros((40, 40), np.uint8)
    image[10, 25] = 255
    assert find_corners(image, count=1).tolist() == [[25.5, 10.5]]
    assert not len(find_corners(image, avoid=np.array([[24.0, 11.0]])))


def test_follow_finds_a_shift_and_loses_what_is_covered(texture):
    moved = np.roll(texture, (2, -7), (0, 1))
    moved[:, 200:] = texture[::-1, 200:]
    points = find_corners(texture)
    found_at, found = follow(texture, moved, points, levels=2)
    clear = (points[:, 0] > 30) & (points[:, 0] < 160)
    assert found[clear].mean() > 0.9 and found[points[:, 0] > 220].mean() < 0.4
    np.testing.assert_allclose(np.median((found_at - points)[found & clear], 0), [-7, 2], atol=0.01)


def test_greys_shrink_but_never_grow():
    frames = torch.tensor([0.0, 1, 0]).expand(2, 30, 50, 3)
    np.testing.assert_array_equal(small_greys(frames, 25), np.full((2, 15, 25), 150))
    np.testing.assert_array_equal(small_greys(frames, 500), np.full((2, 30, 50), 150))


def test_tracks_do_not_drift_under_roll_and_zoom(texture):
    warps = [cv2.getRotationMatrix2D((160, 120), 1.5 * frame, 1 + 0.01 * frame) for frame in range(25)]
    tracks = track_corners(np.stack([cv2.warpAffine(texture, warp, (320, 240)) for warp in warps]), silent)
    first, last = tracks.shared(0, 24)
    expected = (first - 0.5) @ warps[-1][:, :2].T + warps[-1][:, 2] + 0.5
    assert len(first) > 200
    assert np.median(np.linalg.norm(last - expected, axis=1)) < 0.05
