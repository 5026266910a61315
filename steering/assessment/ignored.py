"""What is no part of the scene: what the user masks, a logo, and a subject that the camera carries along."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from ...reconstruction.bars import within_area
from ...reconstruction.errors import SteerXError
from ...reconstruction.frames import as_bytes, evenly
from ...reconstruction.holes import filled
from ...reconstruction.maps import resized
from ...reconstruction.masked import given_masks
from ...reconstruction.parallax import BACKGROUND, fit_rigid, standing_share
from ...reconstruction.progress import Progress, each
from ...reconstruction.projective import quantile
from ...reconstruction.tracking import fitted_size, small_greys
from ..rewards.combine import Combine
from ..rewards.findings import Findings, by_area, usual_parallax
from ..rewards.score import Reward

SIDE, LOOKS = 256, 9  # of the masks, and the frames in which a logo is looked for
EDGE, BOLD = 3.0, 10.0  # grey levels a pixel: of any edge, and of a logo's
LARGEST_LOGO, MOST_FIXED = 0.12, 0.2  # shares: of the picture, and of its edges
HELD = 0.25  # a held track moves less than this share of the scene's motion
WOBBLE = 0.25  # pixels of error, in tracks that hardly move, that show a change of shape
TURNING = 0.04  # of the background's motion: the front of a thing that is orbited moves the other way by more


def ignored_masks(frames: Tensor, area: tuple[slice, slice], mask: Tensor | None) -> Tensor | None:
    """Bool [T, h, w] over the `area` of frames [T, H, W, 3], from a user's mask over whole frames and any logo."""
    pictures = frames[:, area[0], area[1]]
    logo = _logo(pictures)
    if mask is None:
        return logo.expand(len(frames), -1, -1) if logo.any() else None
    given = _within(mask, frames, area, range(len(frames)))
    if given.all():
        raise SteerXError("The mask hides the whole picture. White is what to ignore: it may need inverting.")
    return given | resized(logo, given.shape[1:])


def narrowed(reward: Any, frames: Tensor, area: tuple[slice, slice], kept: Sequence[int]) -> Reward:
    """The reward for the `area` of some of frames [T, H, W, 3]. Its reconstructor may have a mask of them all."""
    if isinstance(reward, Combine):
        return Combine(tuple((narrowed(part, frames, area, kept), weight) for part, weight in reward.parts))
    mask = getattr(getattr(reward, "reconstructor", None), "mask", None)
    if mask is None or (len(kept), *frames[0][area].shape) == frames.shape:
        return reward
    return replace(reward, reconstructor=replace(reward.reconstructor, mask=_within(mask, frames, area, kept)))


def painted_out(frames: Tensor, masks: Tensor, progress: Progress) -> Tensor:
    """Frames [T, H, W, 3] as uint8, with a smear of their surroundings in place of masks [T, h, w]."""
    result, (height, width) = torch.empty(frames.shape, dtype=torch.uint8), masks.shape[1:]
    for index in each(range(len(frames)), progress):
        frame = as_bytes(frames[index])
        small = torch.from_numpy(cv2.resize(frame.numpy(), (width, height), interpolation=cv2.INTER_AREA))
        smear = cv2.resize(cv2.blur(filled(small, masks[index]).numpy(), (9, 9)), (frame.shape[1], frame.shape[0]))
        result[index] = torch.from_numpy(smear).where(resized(masks[index], frame.shape[:2])[..., None], frame)
    return result


def without_held_subject(findings: Findings) -> Findings | None:
    """The findings on the scene alone, if their parallax is only that of a subject which the camera follows.

    Such a subject keeps its place in the picture, as the pivot of an orbit does. But it changes shape, and its front
    does not move against the background.
    """
    spans, fits, votes, turns = list(findings.spans), list(findings.fits), 0, []
    for index, (span, fit) in enumerate(zip(findings.spans, findings.fits, strict=True)):
        if fit is None or standing_share(span) >= BACKGROUND:
            continue
        held = span.motion < HELD * quantile(span.motion, by_area(span), 0.75)
        if span.trust[held].sum() < span.trust.sum() / 10:
            continue
        spans[index] = span.only(~held)
        fits[index] = rest = fit_rigid(spans[index])
        flat = rest is not None and usual_parallax(spans[index], rest) < usual_parallax(span, fit) / 3
        votes += flat and quantile(fit.error[held], span.trust[held]) > WOBBLE
        shifts: np.ndarray = span.points[-1] - span.points[0]
        own, behind = np.median(shifts[held], 0), np.median(shifts[~held], 0)
        turns.append(-own @ behind / (behind @ behind + 1e-9))
    followed = 3 * votes >= len(spans) and np.median(turns) < TURNING
    return replace(findings, spans=spans, fits=fits) if followed else None


def _within(mask: Tensor, frames: Tensor, area: tuple[slice, slice], used: Sequence[int]) -> Tensor:
    """A user's mask over whole frames as bool [N, h, w], over the `area` of the frames used."""
    whole = given_masks(mask, frames, used, *fitted_size(frames.shape[2], frames.shape[1], SIDE))
    return within_area(whole, area, frames.shape[1:3]).cpu()


def _logo(frames: Tensor) -> Tensor:
    """Bool [h, w]: small clusters of bold edges that keep their place, while most other edges move."""
    stride = max(1, max(frames.shape[1:3]) // (2 * SIDE))
    greys = small_greys(frames[:, ::stride, ::stride][evenly(len(frames), LOOKS)], SIDE)
    slopes = np.array([cv2.spatialGradient(grey) for grey in greys], np.float32) / 8  # [N, 2, h, w]
    mean = slopes.mean(0)
    strength, change = np.hypot(*mean), np.hypot(*(slopes - mean).swapaxes(0, 1))
    fixed = (change < strength / 2).all(0) & (strength > EDGE)
    bold = (fixed & (strength > BOLD)) * mean
    # A straight edge also keeps its place when the camera slides along it, so they must face both ways.
    xx, xy, yy = (cv2.blur(product, (9, 9)) for product in (bold[0] ** 2, bold[0] * bold[1], bold[1] ** 2))
    weakest = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    logo = cv2.morphologyEx((weakest > BOLD**2 / 5).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)) > 0
    edges = np.hypot(*slopes[0]) > EDGE
    plausible = logo.mean() < LARGEST_LOGO and (fixed & ~logo).sum() < MOST_FIXED * (edges & ~logo).sum()
    return torch.from_numpy(logo & plausible)
