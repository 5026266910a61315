import io

import av
import cv2
import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from comfyui_steerx.benchmarks.twins import barred, grainy, zoomed
from comfyui_steerx.reconstruction.bars import picture_area
from comfyui_steerx.reconstruction.clips import read_video
from comfyui_steerx.reconstruction.repeats import distinct
from comfyui_steerx.tests.clips import each_frame, traced

WHOLE = slice(0, 128), slice(0, 192)


def compressed(frames, crf=23):
    with av.open(file := io.BytesIO(), "w", "mp4") as container:
        stream = container.add_stream("libx264", 16, {"crf": str(crf), "threads": "1"})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:3]
        for frame in [*(av.VideoFrame.from_ndarray(frame.numpy(), "rgb24") for frame in frames), None]:
            container.mux(stream.encode(frame))
    file.seek(0)
    return read_video(file).frames


def subtitled(frames):
    return each_frame(
        frames, lambda frame: cv2.putText(frame.copy(), "Hello", (60, len(frame) - 6), 0, 0.5, (255,) * 3)
    )


@pytest.mark.parametrize(("rows", "columns"), [(21, 0), (0, 37), (11, 30)])
@pytest.mark.parametrize(
    "spoil",
    [compressed, subtitled, lambda f: grainy(f * (219 / 255) + 16, 2), lambda f: f // 4, lambda f: f / 255],
    ids=["compressed", "subtitled", "noisy limited range", "dim", "floats"],
)
def test_bars_are_found_to_the_line(rows, columns, spoil):
    frames = spoil(barred(traced("orbit"), rows, columns))
    assert picture_area(frames) == (slice(rows, rows + 128), slice(columns, columns + 192))


def test_uneven_bars_and_a_fade_from_black():
    frames = pad(traced("orbit"), (0, 0, 0, 0, 10, 30))
    frames[:3] = 0
    assert picture_area(frames) == (slice(10, 138), slice(0, 192))


def test_darkness_is_no_bar():
    frames, (y, x) = traced("orbit"), torch.meshgrid(torch.arange(128) - 64, torch.arange(192) - 96, indexing="ij")
    shapes = {
        "night sky": y > -20,
        "product": x**2 + y**2 < 45**2,
        "bottle": (x.abs() < 20) & (y.abs() < 40) & (x.abs() < y + 45),
        "vignette": (1 - (x**2 + y**2) / 60**2).clamp(min=0),
        "nothing": 0 * x,
    }
    for name, shape in shapes.items():
        assert picture_area((frames * shape[..., None]).byte()) == WHOLE, name
    assert picture_area(frames // 30) == WHOLE


def test_real_bars_are_told_from_a_product_on_black(clip):
    assert picture_area(clip("letterbox_shoe")) == (slice(76, 272), slice(0, 350))
    assert picture_area(clip("cut_product_mouse")[:29]) == (slice(0, 350), slice(0, 350))


@pytest.mark.parametrize("spoil", [lambda frames: frames, compressed])
@pytest.mark.parametrize("counts", [[2] * 17, [1, 1, 1, 2] * 4 + [1], [1, 3, 1, 2, 4] * 3 + [1, 1]])
def test_repeats_are_found(spoil, counts):
    frames = spoil(traced("orbit").repeat_interleave(torch.tensor(counts), 0))
    assert distinct(frames) == np.cumsum([0, *counts[:-1]]).tolist()


def test_a_frozen_clip_is_one_frame():
    assert distinct(zoomed(traced("orbit"), 1)) == distinct(traced("orbit")[:1]) == [0]


def test_slow_motion_is_no_repeat():
    slow, every = traced("orbit", speed=0.03), list(range(17))
    assert distinct(slow) == distinct(traced("static", ball=True)) == every
    assert distinct(torch.cat([traced("slide"), slow]))[17:] == [17 + frame for frame in every]
