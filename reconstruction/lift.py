"""Lifting a clip as people bring it. Every reconstructor sees one shot, with no black bars, repeats or flashes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from .bars import picture_area, within_area
from .blanks import blank_frames
from .errors import SteerXError
from .frames import WHOLE, as_bytes, check_clip, evenly
from .masked import ALL_MOVING, UNFIT_MASK
from .progress import Progress, portion, silent
from .refusals import CUT, LOW_TEXTURE, ONE_FRAME, RangeError, renumbered
from .repeats import distinct
from .scene import Reconstructor, Scene
from .shots import shots

MOST_LIFTED = 2000  # frames: each has its own maps in the scene, and its own image in the saved folder
FEWEST_SHOWN = 4  # frames that a reconstructor is given, even if they are all alike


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
    [N, h, w] of what moves, which takes the place of any that the reconstructor has.
    """
    _check_length(frames, part.start)
    lifter: Any = reconstructor
    if mask is not None and not hasattr(lifter, "mask"):
        raise SteerXError("This reconstructor takes a still scene and no mask: use the built-in one or MonST3R.")
    mask = getattr(lifter, "mask", None) if mask is None else mask
    mask = None if mask is None else _mask_of_part(mask, part, len(frames))

    (height, width), (rows, columns) = frames.shape[1:3], picture_area(frames)
    frames = frames[:, rows, columns]
    blank = blank_frames(frames)
    if blank.all():
        raise SteerXError(LOW_TEXTURE)
    with renumbered(range(part.start, part.start + len(frames))):
        _check_one_shot(frames, portion(progress, 0, 0.04))
        images, shown = as_bytes(frames), _worth_showing(frames, blank)
        if mask is not None:
            mask = within_area(mask, (rows, columns), (height, width))
            lifter = replace(lifter, mask=mask if len(mask) == 1 else mask[shown])
        with renumbered(shown):
            scene = lifter(images if len(shown) == len(images) else images[shown], portion(progress, 0.04, 1))

    notes = []
    if images.shape[1:3] != (height, width):
        notes.append(
            f"Black bars were cropped off: {images.shape[2]} x {images.shape[1]} of {width} x {height} is left."
        )
    if blank.any():
        first = part.start + blank.argmax()
        notes.append(f"Blank or flashed frames keep a neighbour's camera: {blank.sum()} of them, from frame {first}.")
    return replace(_completed(scene, images, shown, blank), notes=(*notes, *scene.notes))


def _check_length(frames: Tensor, first: int) -> None:
    check_clip(frames, least=1)
    if len(frames) == 1:
        raise SteerXError(ONE_FRAME)
    if len(frames) > MOST_LIFTED:
        raise SteerXError(
            f"{len(frames)} frames are too many to lift: the limit is {MOST_LIFTED}. "
            f"Take a range, such as {first} to {first + MOST_LIFTED - 1}."
        )


def _check_one_shot(frames: Tensor, progress: Progress) -> None:
    stretches = shots(frames, progress)
    if len(stretches) > 1:
        longest = max(stretches, key=len)
        raise RangeError(CUT, longest[0], longest[-1], longest.start or longest.stop)


def _mask_of_part(mask: Tensor, part: slice, count: int) -> Tensor:
    mask = mask[None] if mask.ndim == 2 else mask
    if mask.ndim != 3 or 0 in mask.shape or not (len(mask) in (1, count) or len(mask[part]) == count):
        raise SteerXError(UNFIT_MASK.format(count, list(mask.shape)))
    mask = mask if len(mask) in (1, count) else mask[part]
    if mask.min() > 0.5:
        raise SteerXError(ALL_MOVING)
    return mask


def _worth_showing(frames: Tensor, blank: np.ndarray) -> list[int]:
    shown, sound = [frame for frame in distinct(frames) if not blank[frame]], np.flatnonzero(~blank)
    return shown if len(shown) >= FEWEST_SHOWN else sorted({*shown, *sound[evenly(len(sound), FEWEST_SHOWN)].tolist()})


def _completed(scene: Scene, images: Tensor, shown: list[int], blank: np.ndarray) -> Scene:
    """The scene of all the images, from that of the `shown`. Each of the others has the view before it."""
    if len(shown) == len(images):
        return scene
    rows = (np.searchsorted(shown, range(len(images)), "right") - 1).clip(min=0).tolist()
    actors, confidence = scene.actors, scene.confidence[rows]
    confidence[np.flatnonzero(blank).tolist()] = 0
    return replace(
        scene,
        images=images,
        cameras=scene.cameras[rows],
        depth=scene.depth[rows],
        confidence=confidence,
        moving=None if scene.moving is None else scene.moving[rows],
        actors=actors and replace(actors, wxyz=actors.wxyz[rows], translations=actors.translations[rows]),
    )
