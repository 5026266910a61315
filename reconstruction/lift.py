"""Lifting a clip as people bring it. Every reconstructor sees one shot, without its black bars and repeated frames."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from .bars import picture_area
from .errors import SteerXError
from .frames import WHOLE, as_bytes, check_clip, evenly
from .masked import ALL_MOVING, UNFIT_MASK
from .progress import Progress, portion, silent
from .refusals import CUT, LOW_TEXTURE, RangeError, renumbered
from .repeats import distinct
from .scene import Reconstructor, Scene
from .shots import shots
from .tracking import small_greys

MOST_LIFTED = 2000  # frames: each has its own maps in the scene, and its own image in the saved folder
FEWEST_SHOWN = 4  # frames that a reconstructor is given, even if they are all alike
BLANK_DETAIL = 1.5  # grey levels, which next to no detail of a blank wall exceeds


def lift_clip(
    frames: Tensor,
    reconstructor: Reconstructor,
    progress: Progress = silent,
    *,
    mask: Tensor | None = None,
    part: slice = WHOLE,
) -> Scene:
    """The scene of frames [T, H, W, 3], with a view for each.

    They are that `part` of a clip. Messages count frames from the start of the whole clip, and so may the `mask`
    [N, h, w] of what moves.
    """
    _check_length(frames, part.start)
    lifter: Any = reconstructor
    if mask is not None and not hasattr(lifter, "mask"):
        raise SteerXError("This reconstructor takes a still scene and no mask: use the built-in one or MonST3R.")
    mask = getattr(lifter, "mask", None) if mask is None else mask
    mask = None if mask is None else _mask_of_part(mask, part, len(frames))
    if mask is not None and mask.min() > 0.5:
        raise SteerXError(ALL_MOVING)

    (height, width), (rows, columns) = frames.shape[1:3], picture_area(frames)
    frames = frames[:, rows, columns]
    if _is_blank(frames):
        raise SteerXError(LOW_TEXTURE)
    with renumbered(range(part.start, part.start + len(frames))):
        _check_one_shot(frames, portion(progress, 0, 0.04))
        shown = distinct(frames)
        shown = shown if len(shown) >= FEWEST_SHOWN else sorted({*shown, *evenly(len(frames), FEWEST_SHOWN)})
        if mask is not None:
            mask = mask[:, _scaled(rows, mask.shape[1] / height), _scaled(columns, mask.shape[2] / width)]
            lifter = replace(lifter, mask=mask if len(mask) == 1 else mask[shown])
        images, repeats = as_bytes(frames), len(shown) < len(frames)
        with renumbered(shown):
            scene = lifter(images[shown] if repeats else images, portion(progress, 0.04, 1))
    if repeats:
        scene = _repeated(scene, images, (np.searchsorted(shown, range(len(images)), "right") - 1).tolist())
    if images.shape[1:3] != (height, width):
        kept = f"{images.shape[2]} x {images.shape[1]}"
        scene = replace(
            scene, notes=(f"Black bars were cropped off: {kept} of {width} x {height} is left.", *scene.notes)
        )
    return scene


def _check_length(frames: Tensor, first: int) -> None:
    check_clip(frames, least=1)
    if len(frames) == 1:
        raise SteerXError("A single frame shows no depth (no_parallax): make a clip of it in which the camera orbits.")
    if len(frames) > MOST_LIFTED:
        last = first + MOST_LIFTED - 1
        raise SteerXError(
            f"{len(frames)} frames are too many to lift: the limit is {MOST_LIFTED}. Take a range, such as "
            f"{first} to {last}."
        )


def _mask_of_part(mask: Tensor, part: slice, count: int) -> Tensor:
    mask = mask[None] if mask.ndim == 2 else mask
    if mask.ndim == 3 and 0 not in mask.shape:
        if len(mask) in (1, count):
            return mask
        if len(mask[part]) == count:
            return mask[part]
    raise SteerXError(UNFIT_MASK.format(count, list(mask.shape)))


def _scaled(lines: slice, factor: float) -> slice:
    start = int(lines.start * factor + 0.499)
    return slice(start, max(start + 1, round(lines.stop * factor)))


def _is_blank(frames: Tensor) -> bool:
    greys = small_greys(frames[evenly(len(frames), 5)], 128).astype(np.float32)
    details = [cv2.GaussianBlur(grey, (0, 0), 1) - cv2.GaussianBlur(grey, (0, 0), 2) for grey in greys]
    return bool(np.quantile(np.abs(details), 0.999) < BLANK_DETAIL)


def _check_one_shot(frames: Tensor, progress: Progress) -> None:
    stretches = shots(frames, progress)
    if len(stretches) > 1:
        longest = max(stretches, key=len)
        raise RangeError(CUT, longest[0], longest[-1], longest.start or longest.stop)


def _repeated(scene: Scene, images: Tensor, rows: list[int]) -> Scene:
    """The scene of all the `images`, each of which has the view in its row."""
    actors = scene.actors and replace(
        scene.actors, wxyz=scene.actors.wxyz[rows], translations=scene.actors.translations[rows]
    )
    return replace(
        scene,
        images=images,
        cameras=scene.cameras[rows],
        depth=scene.depth[rows],
        confidence=scene.confidence[rows],
        moving=None if scene.moving is None else scene.moving[rows],
        actors=actors,
    )
