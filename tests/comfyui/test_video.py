"""ComfyUI's own VIDEO gives the frames that the command reads."""

import importlib
import io
from fractions import Fraction

import pytest
import torch

from comfyui_steerx.nodes.frames import frames_of
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.tests.clips import traced
from comfyui_steerx.tests.reconstruction.test_clips import encode


@pytest.fixture(scope="module")
def api(comfy):
    return importlib.import_module("comfy_api.latest")


@pytest.fixture
def path(tmp_path):
    """Ten bits and a rotation flag, at 20 frames a second."""
    return encode(tmp_path / "é 1.mp4", traced("orbit"), lambda s: s.set_display_rotation(90), pix_fmt="yuv420p10le")


def test_a_file_on_disk_or_in_memory(api, path):
    frames = read_clip(path).frames
    for source in (str(path), io.BytesIO(path.read_bytes())):
        video = api.InputImpl.VideoFromFile(source)
        assert torch.equal(frames_of(video), frames) and torch.equal(frames_of(video, slice(3, 9)), frames[3:9])


def test_frames_in_memory_are_not_compressed(api):
    images = traced("orbit") / 255
    video = api.InputImpl.VideoFromComponents(api.Types.VideoComponents(images, Fraction(16)))
    assert torch.equal(frames_of(video, slice(2, None)), images[2:])


def test_a_trimmed_video_has_the_frames_that_comfyui_gives_it(api, path):
    video = api.InputImpl.VideoFromFile(str(path))
    if not hasattr(video, "as_trimmed"):
        pytest.skip("this ComfyUI cannot trim a video")
    for start, duration in ((0.2, 0.3), (0.13, 0.31), (0.4, 0), (-0.3, 0)):
        trimmed = video.as_trimmed(start, duration)
        ours, theirs = frames_of(trimmed) / 255, trimmed.get_components().images
        assert ours.shape == theirs.shape and len(ours) < 17 and (ours - theirs).abs().mean() < 0.01


def test_a_broken_file_is_named(api, path):
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(SteerXError, match=r"é 1\.mp4 is not a readable video"):
        frames_of(api.InputImpl.VideoFromFile(str(path)))
