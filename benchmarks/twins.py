"""Clips whose verdict is known: ray-traced rooms or real footage, and the ways in which people's clips differ."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor

from ..demo.tracer import traced_clip
from ..reconstruction.frames import as_bytes

FRAMES = 25
TRAVELLING = ("orbit", "slide", "forward", "backward")


@dataclass(frozen=True)
class Twin:
    kind: str
    verdict: str
    frames: Tensor  # [T, H, W, 3], uint8
    cuts: tuple[int, ...] = ()  # the first frame of each shot but the first


@lru_cache(16)
def room(move: str, seed: int, speed: float = 1.0, ball: bool = False) -> Tensor:
    return as_bytes(traced_clip(move, seed, frames=FRAMES, speed=speed, ball=ball).frames)


def _each(frames: Tensor, change: Callable[[np.ndarray, float], np.ndarray]) -> Tensor:
    """`change` takes a frame, and its time from 0 to 1."""
    changed = [change(frame.copy(), index / (len(frames) - 1)) for index, frame in enumerate(frames.numpy())]
    return torch.from_numpy(np.stack(changed).round().clip(0, 255).astype(np.uint8))


def barred(frames: Tensor, rows: int, columns: int) -> Tensor:
    return torch.nn.functional.pad(frames, (0, 0, columns, columns, rows, rows))


def stuttering(frames: Tensor, seed: int = 0) -> Tensor:
    return frames.repeat_interleave(torch.from_numpy(np.random.default_rng(seed).integers(1, 4, len(frames))), 0)


def with_logo(frames: Tensor) -> Tensor:
    """Outlined letters over a third of the width."""
    height, width = frames.shape[1:3]

    def write(frame: np.ndarray, _: float) -> np.ndarray:
        for colour, weight in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            at, thickness = (round(0.6 * width), round(0.93 * height)), round(weight * width / 192)
            cv2.putText(frame, "AI*clip 4", at, 0, width / 400, colour, thickness, cv2.LINE_AA)
        return frame

    return _each(frames, write)


def grainy(frames: Tensor, sigma: float, seed: int = 0) -> Tensor:
    random = np.random.default_rng(seed)
    return _each(frames, lambda frame, _: frame + random.normal(0, sigma, frame.shape))


def flashed(frames: Tensor, at: int, gains: tuple[float, ...]) -> Tensor:
    """Each gain lights one frame; 0 is black, and 100 is white."""
    frames = frames.clone()
    for index, gain in enumerate(gains, at):
        frames[index] = ((frames[index] + 3.0) * gain).clamp(0, 255).byte()
    return frames


def zoomed(frames: Tensor, factor: float, shift: float = 0.0) -> Tensor:
    """The first frame alone, enlarged up to `factor` while it slides by `shift` of its width."""
    height, width = frames.shape[1:3]

    def zoom(frame: np.ndarray, time: float) -> np.ndarray:
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, (1 + shift) * factor**time)
        matrix[0, 2] += shift * width * (time - 0.5)
        return cv2.warpAffine(frame, matrix, (width, height), flags=cv2.INTER_CUBIC)

    return _each(frames[:1].expand_as(frames), zoom)


def wall(frames: Tensor, level: float, slope: float = 0.0) -> Tensor:
    """A plain surface in their place, lit unevenly by `slope` levels, with the light drifting."""
    y, x = (np.linspace(-1, 1, side) for side in frames.shape[1:3])
    return _each(frames, lambda frame, time: 0 * frame + level - slope * ((x - time) ** 2 + y[:, None])[..., None] / 4)


def with_subject(frames: Tensor, skin: Tensor, share: float, seed: int = 0) -> tuple[Tensor, Tensor]:
    """A writhing thing that wears the picture `skin` and covers `share` of each frame; and its masks [T, H, W]."""
    height, width = frames.shape[1:3]
    picture, random = cv2.resize(skin.numpy(), (width, height)), np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width].astype(np.float32)
    waves = random.uniform(-1, 1, (2, 6, 4)) * [1.6, 1.6, 1.2, 1] * 2 * math.pi
    outline, masks = ((2 * x / width - 1) ** 4 + (2 * y / height - 1) ** 4 < (share / 0.927) ** 2) * np.float32(1), []

    def lay(frame: np.ndarray, time: float) -> np.ndarray:
        dx, dy = (sum(np.sin(a * x / width + b * y / height + c * time + d) for a, b, c, d in axis) for axis in waves)
        places = (np.stack([x, y], 2) + 0.012 * math.sqrt(width * height) * np.stack([dx, dy], 2)).astype(np.float32)
        drawn, mask = (
            cv2.remap(one, places[..., 0], places[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            for one in (picture, outline)
        )
        masks.append(mask)
        return frame + mask[..., None] * (drawn - frame.astype(np.float32))

    return _each(frames, lay), torch.from_numpy(np.stack(masks))


def with_turning_ball(frames: Tensor, skin: Tensor, degrees: float) -> Tensor:
    """A ball in the middle of each frame that wears `skin` and turns. Before a sliding picture it is an orbit."""
    height, width = frames.shape[1:3]
    y, x = np.mgrid[:height, :width].astype(np.float32)
    radius, picture = 0.3 * min(height, width), cv2.resize(skin.numpy(), (width, height))
    across, down = (x - width / 2) / radius, (y - height / 2) / radius
    inside = (radius * (1 - np.hypot(across, down))).clip(0, 1)[..., None]
    longitude = np.arctan2(across, np.sqrt((1 - across**2 - down**2).clip(1e-6)))

    def lay(frame: np.ndarray, time: float) -> np.ndarray:
        places = (width / 2 + radius * (longitude + math.radians(degrees) * (time - 0.5))).astype(np.float32)
        return frame + inside * (cv2.remap(picture, places, y, cv2.INTER_LINEAR) - frame.astype(np.float32))

    return _each(frames, lay)


def spliced(clips: list[Tensor], cuts: tuple[int, ...]) -> Tensor:
    """The first clip, which gives way to the next at each cut."""
    frames = clips[0].clone()
    for number, cut in enumerate(cuts, 1):
        frames[cut:] = clips[number % len(clips)][cut:]
    return frames


def same_clips(frames: Tensor, seed: int = 0) -> dict[str, Tensor]:
    """Copies that should get the clip's verdict, and nearly its score."""
    height, width = frames.shape[1:3]
    odd = (round(1.37 * width) | 1, round(1.37 * height) | 1)
    return {
        "letterbox": barred(frames, height // 3, 0),
        "pillarbox": barred(frames, 0, width // 4),
        "repeated frames": stuttering(frames, seed),
        "logo": with_logo(frames),
        "portrait": frames.rot90(1, (1, 2)).contiguous(),
        "odd size": _each(frames, lambda frame, _: cv2.resize(frame, odd, interpolation=cv2.INTER_CUBIC)),
        "grey": _each(frames, lambda frame, _: cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2)),
    }


def twins_of(frames: Tensor, other: Tensor, seed: int) -> Iterator[Twin]:
    """From a rigid clip whose camera travels, and a clip of another place with the same shape."""
    random, count = np.random.default_rng(seed), len(frames)
    middle = int(random.integers(count // 3, 2 * count // 3))
    yield Twin("clean", "ok", frames)
    yield from (Twin(kind, "ok", copy) for kind, copy in same_clips(frames, seed).items())
    yield Twin("grain", "ok", grainy(frames, 5, seed))
    yield Twin("dim", "ok", frames // 4)
    yield Twin("flash", "ok", flashed(frames, middle, [(100,), (2.5, 1.6), (100, 100, 2), (0,)][seed % 4]))
    yield Twin("small subject", "ok", with_subject(frames, other[0], 0.12, seed)[0])
    yield Twin("orbit of a thing before a backdrop", "ok", with_turning_ball(zoomed(frames, 1, 0.6), other[0], 35))

    near_an_end = [1, count - 1, 2, count - 3][seed % 4]
    for kind, cuts in (("cut", (middle,)), ("cut near an end", (near_an_end,)), ("cuts", (4, middle, count - 5))):
        yield Twin(kind, "cut", spliced([frames, other], cuts), cuts)
    dressed = barred(with_logo(spliced([frames, other], (middle,))), 20, 0).repeat_interleave(2, 0)
    yield Twin("cut with bars, logo and repeats", "cut", dressed, (2 * middle,))

    yield Twin("frozen", "no_parallax", grainy(zoomed(frames, 1), 2 * (seed % 2), seed))
    yield Twin("zoom", "no_parallax", zoomed(frames, random.uniform(1.2, 2)))
    yield Twin("sliding picture with a logo", "no_parallax", with_logo(zoomed(frames, 1, 0.3)))
    yield Twin("subject that a pan follows", "no_parallax", with_subject(zoomed(frames, 1, 1), other[0], 0.15, seed)[0])
    yield Twin("subject before a tripod", "no_parallax", with_subject(zoomed(frames, 1), other[0], 0.3, seed)[0])

    yield Twin("plain wall", "low_texture", wall(frames, [0, 255, 128, 40][seed % 4]))
    yield Twin("wall with a gradient", "low_texture", wall(frames, 150, random.uniform(20, 90)))
    yield Twin("wall with grain", "low_texture", grainy(wall(frames, 150, 30), random.uniform(1, 10), seed))

    for kind, behind in (("travelling", frames), ("still", zoomed(frames, 1))):
        filled, _ = with_subject(behind, other[0], random.uniform(0.8, 1), seed)
        yield Twin(f"subject fills a {kind} frame", "too_dynamic", filled)


def traced_twins(seed: int) -> Iterator[Twin]:
    move = TRAVELLING[seed // 4 % 4 if seed % 2 else 0]
    yield from twins_of(room(move, seed), room(move, seed + 1000), seed)
    yield Twin("fast", "ok", room("orbit", seed, speed=6))
    yield Twin("pan", "no_parallax", room("pan", seed, ball=bool(seed % 2)))
