"""Planted motions come back."""

import cv2
import numpy as np
import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.builtin.mapping import _from_cameras
from comfyui_steerx.reconstruction.builtin.survey import track_clip
from comfyui_steerx.reconstruction.builtin.tracks import track_corners
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_video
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


def test_the_tracks_of_small_compressed_clips_fit_the_true_cameras(tmp_path):
    """The miss is 0.27 pixels, and 0.41 with the blur and stiffness of frames that are not doubled."""
    misses = []
    for seed in range(3):
        clip = traced_clip("orbit", seed)
        write_video(clip.frames, 192, 128, 16, path := tmp_path / f"{seed}.mp4")
        tracks = track_clip(read_clip(path).frames)
        bundle = _from_cameras(clip.cameras, tracks, np.arange(len(tracks)))
        misses.append(np.median(bundle.errors(*bundle.sightings(bundle.placed))) * 192 / tracks.width)
    assert np.mean(misses) < 0.3
