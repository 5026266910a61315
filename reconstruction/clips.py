"""Reading clips: video files, and folders of images."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from PIL import Image, ImageSequence
from torch import Tensor

from .errors import SteerXError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
EXACT_COLOURS = 0x4 | 0x2000 | 0x40000  # swscale: bicubic, full chroma, exact rounding; its default darkens
MOST_PIXELS = 2_500_000_000  # in a whole clip: 1,200 frames of 1920 x 1080, or 7.5 GB


@dataclass(frozen=True)
class Clip:
    frames: Tensor  # [T, H, W, 3], uint8
    fps: float | None  # None for a folder of images or a WebP


def read_clip(path: Path) -> Clip:
    if path.is_dir():
        files = image_files(path)
        return Clip(stacked(map(read_image, files), len(files), path), None)
    if not path.is_file():
        raise SteerXError(f"{path}: no such file or folder")
    try:
        if path.suffix.lower() == ".webp":  # which ComfyUI saves, and FFmpeg cannot read
            with Image.open(path) as animation:
                pictures = (np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation))
                return Clip(stacked(pictures, 0, path), None)
        # Opened by Python, so that FFmpeg takes no name for a URL or a pattern.
        with path.open("rb") as file, av.open(file, "r", metadata_errors="ignore") as container:
            if not container.streams.video or container.format.name == "tty":  # FFmpeg would draw a text file
                raise SteerXError(f"{path} holds no video")
            stream = container.streams.video[0]
            frames = stacked(decoded(container, stream, path), stream.frames, path)
            return Clip(frames, float(stream.average_rate) if stream.average_rate else None)
    except (av.FFmpegError, OSError) as error:
        raise SteerXError(f"{path} is not a readable video: {error.strerror or error}") from error


def decoded(container: av.container.InputContainer, stream: av.VideoStream, path: Path) -> Iterator[np.ndarray]:
    stream.thread_type = "AUTO"
    end = 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.is_corrupt:
            raise SteerXError(f"{path} is cut short or damaged")
        for frame in stream.decode(packet):
            # Older PyAV heeds the file's colour tags only when they are spelt out like this.
            rgb = frame.to_ndarray(
                format="rgb24",
                interpolation=EXACT_COLOURS,
                src_color_range=frame.color_range,
                dst_color_range="JPEG",
                dst_colorspace="DEFAULT",
            )
            yield np.rot90(rgb, round(frame.rotation / 90))
    promised = (container.duration or 0) / av.time_base
    if "matroska" in container.format.name and end < promised - 1.5 / (stream.average_rate or 1):  # it ends quietly
        raise SteerXError(f"{path} is cut short: it has {end:.1f} of its {promised:.1f} seconds")


def image_files(folder: Path) -> list[Path]:
    """In the order that a person means: frame_2 comes before frame_10."""

    def natural(file: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.stem.lower()))]

    visible = (file for file in sorted(folder.iterdir()) if not file.name.startswith("."))
    return sorted((file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES), key=natural)


def read_image(file: Path) -> np.ndarray:
    data = np.fromfile(file, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR) if len(data) else None
    if image is None:
        raise SteerXError(f"{file} is not a readable image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def stacked(images: Iterable[np.ndarray], expected: int, path: Path) -> Tensor:
    """One tensor of all the images. `expected` is their number, or 0 where the file does not say."""
    frames: list[np.ndarray] = []
    for image in images:
        frames.append(image)
        (height, width), (first_height, first_width) = image.shape[:2], frames[0].shape[:2]
        if (height, width) != (first_height, first_width):
            raise SteerXError(
                f"{path}: frame {len(frames)} is {width} x {height}, but the first is {first_width} x {first_height}"
            )
        if max(expected, len(frames)) * width * height > MOST_PIXELS:
            most = MOST_PIXELS // (width * height)
            raise SteerXError(
                f"{path} is too long: the limit is {most} frames at {width} x {height}; trim or shrink it"
            )
    if not frames:
        raise SteerXError(f"{path} holds no frames" + (f" ({', '.join(IMAGE_SUFFIXES)})" if path.is_dir() else ""))
    return torch.from_numpy(np.ascontiguousarray(np.stack(frames)))
