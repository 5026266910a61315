"""Frames as numbered PNGs, or as an MP4."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import cv2
from torch import Tensor

from ..frames import as_bytes
from ..progress import Progress, each, silent

IMAGES = "images"  # the folder of a saved scene's frames
FRAME_NAME = re.compile(r"frame_\d{5}\.png")
BT709, LIMITED_RANGE = 1, 1
H264 = {"crf": "8", "preset": "fast", "x264-params": "chromaloc=1"}  # the colour samples are centred


def frame_name(index: int) -> str:
    return f"frame_{index:05d}.png"


def write_png(frame: Tensor, path: Path) -> None:
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(as_bytes(frame).numpy(), cv2.COLOR_RGB2BGR))[1].tobytes())


def write_frames(frames: Tensor, folder: Path, progress: Progress = silent) -> None:
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        for batch in each([range(len(frames))[start : start + 8] for start in range(0, len(frames), 8)], progress):
            list(pool.map(lambda index: write_png(frames[index], folder / frame_name(index)), batch))


def write_video(frames: Iterable[Tensor], width: int, height: int, fps: float, path: Path) -> None:
    """Visually lossless H.264 of frames [H, W, 3]. Odd sizes cannot be 4:2:0, which plays anywhere, and get 4:4:4."""
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), H264)
        codec = stream.codec_context
        codec.width, codec.height = width, height
        codec.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        codec.colorspace = codec.color_primaries = codec.color_trc = BT709
        codec.color_range = LIMITED_RANGE
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(as_bytes(frame).numpy(), "rgb24")
            container.mux(
                stream.encode(
                    picture.reformat(
                        format=codec.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG", interpolation="LANCZOS"
                    )
                )
            )
        container.mux(stream.encode())
