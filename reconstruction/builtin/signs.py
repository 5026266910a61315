"""The signs that a pixel moves by itself: other frames show something else where a still point would be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np

from ..tracking import dense_flow
from .stereo import View, light_between

GAPS = (1, 2, 4, 7, 11)  # between a frame and those that it is compared with, in steps
STEPS = 33  # in a clip, so that slow motion shows in a long one too
HIDDEN = 0.85  # a point is covered by a surface at less than this share of its depth
OTHER_COLOUR = 16  # grey levels
SHADOW = 0.12  # the share of such a change that still counts
FLOOR = 0.6  # pixels: a smaller disagreement is never motion
SLACK = 0.06  # the share of the rigid flow that a wrong camera may explain
NEAREST = 8  # how many times nearer than the usual depth a still thing may be, where stereo has missed it
SHARPER = 5  # grey levels by which the flow must explain the detail better than a still scene does
SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Signs:
    clash: np.ndarray  # [h, w], from 0 to 1: the share of other frames that show another colour
    stray: np.ndarray  # [h, w], over 1 where the flow is not that of a still point at any depth
    proof: np.ndarray  # [h, w], bool: detail that plainly follows that flow. Shadows and bare surfaces give none.


def read_signs(views: Sequence[View], nearness: np.ndarray, least: np.ndarray, frame: int) -> Signs:
    """The signs in one of three or more views with nearness [T, h, w], where nothing still is beyond `least` [h, w]."""
    total, count = count_clashes(views, nearness, frame)
    neighbours = [views[other] for other in _others(frame, len(views))[:2]]
    stray, gain = _flow_signs(views[frame], nearness[frame], least, neighbours)
    stray *= (least == 0) | (gain > SHARPER)  # round a followed subject, bare surfaces take on its flow
    return Signs(total / (count + 0.5), stray, (stray > 1) & (gain > SHARPER))


def count_clashes(views: Sequence[View], nearness: np.ndarray, frame: int) -> tuple[np.ndarray, np.ndarray]:
    """How many other views [h, w] show another colour at each pixel's place, and how many [h, w] see that place."""
    view, own = views[frame], nearness[frame]
    total, count = np.zeros((2, *own.shape), np.float32)
    for other in _others(frame, len(views)):
        x, y, expected = view.locate_in(views[other], own)
        visible = HIDDEN * cv2.remap(nearness[other], x, y, cv2.INTER_NEAREST, borderValue=(np.inf,)) < expected
        if views[other].moving is not None:
            visible &= cv2.remap(views[other].still.view(np.uint8), x, y, cv2.INTER_NEAREST) > 0
        total += visible * _clash(view.image, _warped(views[other].image, x, y))
        count += visible
    return total, count


def _others(frame: int, count: int) -> list[int]:
    step = max(1, round(count / STEPS))
    return [other for gap in GAPS for other in (frame - gap * step, frame + gap * step) if 0 <= other < count]


def _warped(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _grey(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def largest_channel(image: np.ndarray) -> np.ndarray:
    return reduce(np.maximum, np.moveaxis(image, -1, 0))


def _clash(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """How far [h, w], from 0 to 1, colours lie from those of another image within a pixel, if the light may change."""

    def distance(seen: np.ndarray) -> np.ndarray:
        above, below = cv2.subtract(image, cv2.dilate(seen, SQUARE)), cv2.subtract(cv2.erode(seen, SQUARE), image)
        return largest_channel(cv2.max(above, below))

    light = cv2.merge([light_between(image, other)] * 3)
    plain, relit = distance(other), distance(cv2.multiply(other, light, dtype=cv2.CV_8U))
    return np.minimum(plain, relit + np.float32(SHADOW) * plain).clip(max=OTHER_COLOUR) / OTHER_COLOUR


def _flow_signs(
    view: View, nearness: np.ndarray, least: np.ndarray, others: list[View]
) -> tuple[np.ndarray, np.ndarray]:
    """How far the flow to both others strays [h, w], and how much better it explains the detail [h, w]."""
    height, width = nearness.shape
    pixels = np.mgrid[:height, :width][::-1].astype(np.float32)  # [2, h, w]
    flat = np.full_like(nearness, np.median(nearness[::4, ::4]))
    places = np.empty((3, len(others), 2, height, width), np.float32)
    found, rigid, nearer = places
    for index, other in enumerate(others):
        aligned = view.locate_in(other, flat)[:2]  # the flow then has only the parallax and the motion to find
        flow = dense_flow(_grey(view.image), _grey(_warped(other.image, *aligned)))
        found[index] = [_warped(part, *(pixels + flow.transpose(2, 0, 1))) for part in aligned]
        rigid[index], nearer[index] = (view.locate_in(other, nearness + more)[:2] for more in (0, 0.01))

    slope = (nearer - rigid) / 0.01
    change = ((found - rigid) * slope).sum((0, 1)) / ((slope**2).sum((0, 1)) + 0.01)
    best = rigid + change.clip(least - nearness, NEAREST * flat) * slope  # at the depth that fits both flows
    misses = np.linalg.norm(found - best, axis=1).min(0)
    inside = ((rigid > 1) & (rigid < np.array([width - 2, height - 2])[:, None, None])).all((0, 1))
    noise = max(FLOOR, 6 * float(np.quantile(misses[::4, ::4], 0.25)))
    stray = inside * misses / (noise + SLACK * np.linalg.norm(rigid - pixels, axis=1).max(0))

    def mismatch(other: View, place: np.ndarray) -> np.ndarray:
        difference = cv2.subtract(view.image, _warped(other.image, *place), dtype=cv2.CV_32F)
        return cv2.blur(largest_channel(np.abs(difference - cv2.blur(difference, (7, 7)))), (3, 3))

    gains = [
        np.minimum(mismatch(other, rigid[index]), mismatch(other, best[index])) - 1.5 * mismatch(other, found[index])
        for index, other in enumerate(others)
    ]
    return stray, np.minimum.reduce(gains)
