"""Reading clips: video files, and folders of images. Frames come out as a player shows them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
import torch
from PIL import Image, ImageOps, ImageSequence
from torch import Tensor

from .errors import SteerXError
from .frames import WHOLE, check_part, check_size
from .progress import Progress, silent

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff")
IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")  # whatever the suffix; for some others Pillow runs a program
NO_OTHER_FILES = {"protocol_whitelist": "none"}  # FFmpeg would open whatever a playlist names
# A title that is not UTF-8 stops PyAV before 19 unless it is told this, and later ones refuse to be told.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
EXACT_COLOURS = 0x4 | 0x2000 | 0x40000  # swscale: bicubic, full chroma, exact rounding; its default darkens


@dataclass(frozen=True)
class Clip:
    frames: Tensor  # [T, H, W, 3], uint8
    fps: float | None  # None for a folder of images or a WebP


def read_clip(path: Path, part: slice = WHOLE, progress: Progress = silent) -> Clip:
    """The frames of a file or a folder. The limits on a clip's size apply to the `part` of them that is asked for."""
    try:
        if path.is_dir():
            files = image_files(path)
            if not files:
                raise SteerXError(f"{path} holds no frames ({', '.join(IMAGE_SUFFIXES)})")
            check_part(part, len(files))
            files = files[part]
            return Clip(_stacked(((file.name, read_image(file)) for file in files), len(files), path, progress), None)
        if not path.is_file():
            raise SteerXError(f"{path}: no such file or folder")
        if path.suffix.lower() == ".webp":  # which ComfyUI saves, and FFmpeg cannot read
            with Image.open(path, formats=IMAGE_FORMATS) as animation:
                count = len(range(getattr(animation, "n_frames", 1))[part])
                frames = _numbered(ImageSequence.Iterator(animation), part, path)
                pictures = ((label, np.asarray(frame.convert("RGB"))) for label, frame in frames)
                return Clip(_stacked(pictures, count, path, progress), None)
    except (OSError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from error
    return read_video(path, part, progress)


def read_video(
    source: Path | BinaryIO, part: slice = WHOLE, progress: Progress = silent, trim: tuple[float, float] = (0, 0)
) -> Clip:
    """A video file, on disk or in memory. `trim` is a start and a duration in seconds; a duration of 0 is the rest."""
    name = source if isinstance(source, Path) else "The video"
    try:
        # Opened by Python, so that FFmpeg takes no name for a URL or a pattern.
        with (
            source.open("rb") if isinstance(source, Path) else nullcontext(source) as file,
            av.open(file, "r", container_options=NO_OTHER_FILES, **ANY_TAGS) as container,
        ):
            if not container.streams.video or container.format.name == "tty":  # FFmpeg would draw a text file
                raise SteerXError(f"{name} holds no video")
            stream = container.streams.video[0]
            frames = _numbered(_trimmed(_decoded(container, stream, name), *trim), part, name)
            expected = 0 if any(trim) else len(range(stream.frames)[part])
            pictures = _stacked(_shown(frames, stream), expected, name, progress)
            return Clip(pictures, float(stream.average_rate) if stream.average_rate else None)
    except (av.FFmpegError, OSError) as error:
        raise _unreadable(name, error) from error


def read_mask(path: Path) -> Tensor:
    """An image, a folder or a video as bool [N, H, W]: set where it is over half as bright as its brightest pixel."""
    single = path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES
    frames = torch.from_numpy(read_image(path))[None] if single else read_clip(path).frames
    return frames.amax(3) > frames.max() // 2


def image_files(folder: Path) -> list[Path]:
    """In the order that a person means: frame_2 comes before frame_10. A poster among numbered frames is no frame."""

    def natural(file: Path) -> list[str | int]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", file.stem.lower()))]

    visible = (file for file in sorted(folder.iterdir()) if not file.name.startswith(".") and file.is_file())
    files = sorted((file for file in visible if file.suffix.lower() in IMAGE_SUFFIXES), key=natural)
    numbered = [file.stem for file in files if re.search(r"\d", file.stem)]
    if 2 * len(numbered) > len(files):  # "frame.png" is the first of "frame (2).png"
        files = [file for file in files if re.search(r"\d", file.stem) or numbered[0].startswith(f"{file.stem} (")]
    for stem, count in Counter(file.stem for file in files).most_common(1):
        if count > 1:
            raise SteerXError(f"{folder} holds {stem} in more than one format: keep one set of frames in a folder")
    return files


def read_image(file: Path) -> np.ndarray:
    """RGB uint8 [H, W, 3], turned as its EXIF says. Alpha is dropped."""
    try:
        with Image.open(file, formats=IMAGE_FORMATS) as stored:
            check_size(1, *stored.size, file)
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.array(image.convert("RGB"))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise SteerXError(f"{file} is not a readable image") from error


def _unreadable(name: Path | str, error: Exception) -> SteerXError:
    return SteerXError(f"{name} is not a readable video: {getattr(error, 'strerror', None) or error}")


def _decoded(
    container: av.container.InputContainer, stream: av.VideoStream, name: Path | str
) -> Iterator[av.VideoFrame]:
    stream.codec_context.thread_type = "AUTO"
    end = 0.0
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        if packet.is_corrupt:
            raise SteerXError(f"{name} is cut short or damaged")
        yield from stream.decode(packet)
    promised = (container.duration or 0) / av.time_base
    if "matroska" in container.format.name and end < promised - 1.5 / (stream.average_rate or 1):  # it ends quietly
        raise SteerXError(f"{name} is cut short: it has {end:.1f} of its {promised:.1f} seconds")


def _trimmed(frames: Iterable[av.VideoFrame], start: float, duration: float) -> Iterator[av.VideoFrame]:
    """The times are rounded down to the file's ticks, as ComfyUI rounds them."""
    for frame in frames:
        if (start or duration) and frame.pts is not None and frame.time_base:
            if duration and frame.pts >= math.floor((start + duration) / frame.time_base):
                return
            if frame.pts < math.floor(start / frame.time_base):
                continue
        yield frame


def _numbered[Frame](frames: Iterable[Frame], part: slice, name: Path | str) -> Iterator[tuple[str, Frame]]:
    """The part of the frames, each with what a message calls it."""
    count = 0
    for count, frame in enumerate(islice(frames, part.stop), 1):
        if count > part.start:
            yield f"frame {count - 1}", frame
    if not count:
        raise SteerXError(f"{name} holds no frames")
    check_part(part, count)


def _shown(frames: Iterable[tuple[str, av.VideoFrame]], stream: av.VideoStream) -> Iterator[tuple[str, np.ndarray]]:
    """RGB [H, W, 3] with square pixels, turned and mirrored as the file's display matrix says."""
    matrix = None
    for label, frame in frames:
        if matrix is None:
            flag = frame.side_data.get("DISPLAYMATRIX")
            matrix = np.frombuffer(bytes(flag), np.int32).reshape(3, 3)[:2, :2] if flag else np.eye(2)
        # Older PyAV heeds the file's colour tags only when they are spelt out like this.
        rgb = frame.to_ndarray(
            width=max(1, round(frame.width * (stream.sample_aspect_ratio or 1))),
            format="rgb24",
            interpolation=EXACT_COLOURS,
            src_color_range=frame.color_range,
            dst_color_range="JPEG",
            dst_colorspace="DEFAULT",
        )
        (a, b), (c, d) = matrix.tolist()  # the pixel (x, y) is shown at (a x + c y, b x + d y)
        rgb, across, down = (rgb, a, d) if abs(a) >= abs(b) else (rgb.swapaxes(0, 1), c, b)
        yield label, rgb[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]


def _stacked(images: Iterator[tuple[str, np.ndarray]], expected: int, name: Path | str, progress: Progress) -> Tensor:
    """One tensor of the labelled images, filled as they come. `expected` is 0 where the file gives no number."""
    first = next(images)
    height, width = first[1].shape[:2]

    def checked() -> Iterator[np.ndarray]:
        for count, (label, image) in enumerate(chain([first], images), 1):
            if image.shape[:2] != (height, width):
                size = f"{image.shape[1]} x {image.shape[0]}"
                raise SteerXError(f"{name}: {label} is {size}, but {first[0]} is {width} x {height}")
            check_size(max(expected, count), width, height, name)
            progress(min(1, count / (expected or count + 100)))
            yield image

    check_size(max(expected, 1), width, height, name)
    return torch.from_numpy(np.fromiter(checked(), np.dtype((np.uint8, (height, width, 3)))))
