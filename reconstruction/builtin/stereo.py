"""How well other views agree with a guess at a view's depth, and smooth choices among such guesses.

Depth is held as nearness, its inverse, in which image motion and planes are both linear.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import cv2
import numpy as np
from torch import Tensor

from ..cameras import Cameras
from ..tracking import small_frames

FARTHEST = 0.02  # the least nearness
WORST = 40  # the cost of a plain mismatch, in grey levels
UNSEEN = 8  # the most that a guess costs which no other view can check; otherwise it costs about as much as the best
OUTSIDE = (0, 0, 0, 255)  # marks what falls off an image
DETAIL = 63  # the top of the last channel, low enough that little of OUTSIDE can be blended in unnoticed
LIGHT = 2.2  # the factor by which a passing shadow may change a colour
CHANNEL_WEIGHTS = np.array([[0.5, 0.5, 0.5, 1.4]], np.float32)


@dataclass(frozen=True)
class View:
    """One frame at the size of the depth maps."""

    image: np.ndarray  # [h, w, 3], uint8
    intrinsics: np.ndarray  # [3, 3], for OpenCV's whole-numbered pixel centres
    pose: np.ndarray  # [4, 4], world to camera
    moving: np.ndarray | None = None  # [h, w], bool: what stereo must not look at

    @cached_property
    def centre(self) -> np.ndarray:  # [3]
        return -self.pose[:3, 3] @ self.pose[:3, :3]

    @property
    def still(self) -> np.ndarray:  # [h, w], bool
        return np.ones(self.image.shape[:2], bool) if self.moving is None else ~self.moving

    def _mapped(self, matrix: np.ndarray) -> list[np.ndarray]:
        """The three coordinates [h, w] of matrix [3, 3] times each homogeneous pixel."""
        y, x = (np.arange(size, dtype=np.float32) for size in self.image.shape[:2])
        return [a * x + (b * y[:, None] + c) for a, b, c in matrix.astype(np.float32)]

    @property
    def rays(self) -> np.ndarray:  # [h, w, 3], in the world, to a z-depth of 1
        return np.dstack(self._mapped(self.pose[:3, :3].T @ np.linalg.inv(self.intrinsics)))

    def transfer(self, other: View) -> tuple[np.ndarray, np.ndarray]:
        """H [3, 3] and e [3] such that pixel p of nearness n lies at H p + n e in the other view."""
        relative = other.intrinsics @ (other.pose @ np.linalg.inv(self.pose))[:3]
        return relative[:, :3] @ np.linalg.inv(self.intrinsics), relative[:, 3]

    def locate_in(self, other: View, nearness: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The x, y and nearness [..., h, w] in the other view of each pixel, given its own nearness [..., h, w]."""
        homography, epipole = (part.astype(np.float32) for part in self.transfer(other))
        x, y, z = (row + nearness * e for row, e in zip(self._mapped(homography), epipole, strict=True))
        z = np.maximum(z, np.float32(1e-4))
        return x / z, y / z, nearness / z


def views_of(frames: Tensor, cameras: Cameras, longest: int) -> list[View]:
    """Frames [T, H, W, 3] and their cameras, with no side over `longest`."""
    images = small_frames(frames, longest)
    intrinsics = cameras.resized(images.shape[2], images.shape[1]).intrinsics.double().numpy()
    intrinsics[:, :2, 2] -= 0.5
    return [View(*parts) for parts in zip(images, intrinsics, cameras.world_to_camera.double().numpy(), strict=True)]


class Matcher:
    """Compares a view with neighbours on either side of it. What one side cannot see, the other usually can."""

    def __init__(self, view: View, sides: list[list[View]]) -> None:
        self.view = view
        self.features = _features(view.image)
        self.sides = [[(other, _still_features(other, _gain(view, other))) for other in side] for side in sides]

    def level_costs(self, levels: np.ndarray) -> np.ndarray:
        """Costs [h, w, L] of the whole view lying at each nearness of `levels` [L]."""
        height, width = self.features.shape[:2]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

        def warped(other: View, features: np.ndarray) -> np.ndarray:
            homography, epipole = self.view.transfer(other)
            matrices = homography + levels[:, None, None] * np.outer(epipole, [0, 0, 1])
            return np.stack(
                [cv2.warpPerspective(features, m, (width, height), flags=flags, borderValue=OUTSIDE) for m in matrices]
            )

        return self._costs([[self._mismatch(warped(*other)) for other in side] for side in self.sides])

    def map_costs(self, maps: np.ndarray) -> np.ndarray:
        """Costs [h, w, L] of nearness maps [L, h, w]."""

        def warped(other: View, features: np.ndarray) -> np.ndarray:
            places = zip(*self.view.locate_in(other, maps)[:2], strict=True)
            found = (cv2.remap(features, x, y, cv2.INTER_LINEAR, borderValue=OUTSIDE) for x, y in places)
            return np.stack(list(found if self.view.moving is None else map(self._without_shadows, found)))

        return self._costs([[self._mismatch(warped(*other)) for other in side] for side in self.sides])

    def _without_shadows(self, warped: np.ndarray) -> np.ndarray:
        """Warped features [h, w, 4] in this view's light. A subject's shadow would match best at a wrong depth."""
        seen = (warped[..., 3] <= DETAIL).view(np.uint8)
        light = light_between(cv2.bitwise_and(self.features, self.features, mask=seen), warped)
        return cv2.multiply(warped, cv2.merge([light, light, light, np.ones_like(light)]), dtype=cv2.CV_8U)

    def _mismatch(self, warped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Costs [L * h, w] of warped features [L, h, w, 4], and where they count: uint8, and 0 off the other image."""
        tall = warped.reshape(-1, *warped.shape[2:])
        seen = (cv2.extractChannel(tall, 3) <= DETAIL).view(np.uint8)
        costs = cv2.transform(cv2.absdiff(tall, np.tile(self.features, (len(warped), 1, 1))), CHANNEL_WEIGHTS)
        return cv2.threshold(costs, WORST, WORST, cv2.THRESH_TRUNC)[1] * seen, seen

    def _costs(self, sides: list[list[tuple[np.ndarray, np.ndarray]]]) -> np.ndarray:
        shape = (-1, *self.features.shape[:2])
        totals = [reduce(np.add, [costs for costs, _ in side]).reshape(shape) for side in sides]
        counts = [reduce(np.add, [seen for _, seen in side]).reshape(shape) for side in sides]
        count = reduce(np.add, counts)
        costs = (reduce(np.add, totals) + np.float32(WORST * 1e-3)) / (count + np.float32(1e-3))
        if len(sides) > 1:
            means = [
                (a + np.float32(WORST * 0.02)) / (n + np.float32(0.02)) for a, n in zip(totals, counts, strict=True)
            ]
            costs = 0.3 * costs + 0.7 * reduce(np.minimum, means, costs)
        np.copyto(costs, np.minimum(costs.min(0) + 0.5, UNSEEN), where=count == 0)
        if self.view.moving is not None:
            costs[:, self.view.moving] = 0
        return np.ascontiguousarray(costs.transpose(1, 2, 0))


def aggregate(costs: np.ndarray, image: np.ndarray, *, jump: float, step: float | None = None) -> np.ndarray:
    """Costs [h, w, L] summed along rows and columns, as in Hirschmüller's semi-global matching.

    Changing label costs `jump`, or less across an edge of the image; changing to the next label costs `step`.
    """
    total = np.zeros_like(costs)
    for axis in (0, 1):
        contrast = np.abs(np.diff(image.astype(np.float32), axis=axis)).max(2, keepdims=True).swapaxes(0, axis)
        jumps = jump * (0.15 + 0.85 * np.exp(-contrast / 8))
        for direction in (1, -1):
            lines, sums = (volume.swapaxes(0, axis)[::direction] for volume in (costs, total))
            path = lines[0].copy()
            sums[0] += path
            for line, summed, penalty in zip(lines[1:], sums[1:], jumps[::direction], strict=True):
                path -= path.min(1, keepdims=True)
                reach = np.minimum(path, penalty)
                if step is not None:
                    path += step
                    np.minimum(reach[:, 1:], path[:, :-1], out=reach[:, 1:])
                    np.minimum(reach[:, :-1], path[:, 1:], out=reach[:, :-1])
                path = reach + line
                summed += path
    return total


def sweep(matcher: Matcher, levels: np.ndarray) -> np.ndarray:
    """The nearness [h, w] that fits best, between evenly spaced `levels`."""
    costs = aggregate(cv2.blur(matcher.level_costs(levels), (3, 3)), matcher.view.image, jump=120, step=6)
    best = costs.argmin(2).clip(1, len(levels) - 2)
    below, at, above = np.take_along_axis(costs, best[..., None] + np.arange(-1, 2), 2).transpose(2, 0, 1)
    offset = ((below - above) / np.maximum(2 * (np.maximum(below, above) - at), 1e-6)).clip(-1, 1)
    return cv2.medianBlur((levels[best] + offset * (levels[1] - levels[0])).astype(np.float32), 3)


def light_between(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The factor [h, w] that brings another image to the brightness of this one, as far as a shadow explains it."""
    greys = (cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY) for colours in (image, other))
    ours, theirs = (cv2.boxFilter(grey, cv2.CV_32F, (7, 7)) + 2 for grey in greys)
    return (ours / theirs).clip(1 / LIGHT, LIGHT)


def _features(image: np.ndarray, gain: float = 1.0) -> np.ndarray:
    """Colour and fine detail [h, w, 4], as uint8."""
    colour = image * np.float32(gain)
    grey = cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY)
    detail = (DETAIL / 2 + 1.25 * (grey - cv2.GaussianBlur(grey, (0, 0), 1.2))).clip(0, DETAIL)
    return np.dstack([colour.clip(0, 255), detail]).round().astype(np.uint8)


def _still_features(view: View, gain: float) -> np.ndarray:
    features = _features(view.image, gain)
    if view.moving is not None:
        features[view.moving] = OUTSIDE
    return features


def _gain(view: View, other: View) -> float:
    """The factor that undoes a change of exposure, from the pixels that meet at the typical depth of 1."""
    x, y, _ = view.locate_in(other, np.ones((1, 1), np.float32))
    ours, theirs = view.image[::4, ::4, 1], cv2.remap(other.image, x, y, cv2.INTER_NEAREST)[::4, ::4, 1]
    lit = (ours > 16) & (theirs > 16)
    return float(np.median(ours[lit] / theirs[lit])) if lit.any() else 1.0
