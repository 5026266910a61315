"""Assessments as pictures: the overlay, the curve and the ranking."""

import textwrap
from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ...reconstruction.maps import resized
from ..evidence import CARD, CHOSEN, FAINT, INK, PAPER, WARNING, marked, unaccented, write
from .advice import advice
from .clip import Assessment
from .ranking import Entry, camera_in_words, ranked

Box = tuple[int, int, int, int]

BEST = "#2c4438"  # behind the best range
WIDTH, ROW, MOST_ROWS = 900, 118, 24  # of the ranking


def overlay(frame: Tensor, assessment: Assessment, index: int, shape: Sequence[int] | None = None) -> Tensor:
    """Frame number `index` [H, W, 3] in grey from 0 to 1, red where its geometry breaks; `shape` shrinks it."""
    grey = frame.float().mean(2).cpu() / (255 if frame.dtype == torch.uint8 else 1)
    errors = torch.zeros_like(grey)
    errors[assessment.area] = resized(assessment.error_map[index], errors[assessment.area].shape)
    grey, errors = resized(torch.stack([grey, errors]), shape or grey.shape, "area")
    return marked(grey[..., None], errors)


def curve_picture(entry: Entry) -> Image.Image:
    image = Image.new("RGB", (720, 320), PAPER)
    pen, found = ImageDraw.Draw(image), entry.assessment
    if found is None:
        write(pen, (20, 14), textwrap.fill(str(entry.error), 80), 16, WARNING)
        return image
    write(pen, (20, 10), f"{_headline(found)}   {_name(entry, 36)}", 22)
    if found.curve is None:
        write(pen, (20, 60), "This reward gives no score by frame.", 16, FAINT)
        return image
    left, top, right, bottom = box = 80, 68, 700, 284
    low, high = _draw_curve(pen, box, found, 3)
    key = f"Shaded: the best range, frames {found.best.start} to {found.best[-1]}."
    labels = {(20, top): f"{high:.2f}", (20, bottom - 16): f"{low:.2f}", (left, bottom + 6): "frame 0"}
    labels[right - 28, bottom + 6] = str(len(found.curve) - 1)
    labels[left, 44] = key + " Orange: cuts." * (len(found.shots) > 1)
    for at, text in labels.items():
        write(pen, at, text, 14, FAINT)
    return image


def ranking_picture(entries: Sequence[Entry]) -> Image.Image:
    """A row for each clip, best first."""
    order = ranked(entries)[:MOST_ROWS]
    more = len(entries) - len(order)
    image = Image.new("RGB", (WIDTH, ROW * len(order) + 10 + 30 * bool(more)), PAPER)
    pen = ImageDraw.Draw(image)
    for row, entry in enumerate(entries[index] for index in order):
        top, found = 10 + ROW * row, entry.assessment
        pen.rectangle((10, top, 169, top + ROW - 11), CARD)
        if found is None or entry.still is None:
            write(pen, (184, top), f"not judged   {_name(entry, 30)}", 20, WARNING)
            write(pen, (184, top + 28), textwrap.fill(str(entry.error), 95, max_lines=4), 15, FAINT)
            continue
        still = Image.fromarray(entry.still)
        still.thumbnail((160, ROW - 10))
        image.paste(still, (90 - still.width // 2, top + (ROW - 10 - still.height) // 2))
        title = f"{row + 1}.  {_headline(found)}   {_name(entry, 44)}"
        write(pen, (184, top), title, 20, WARNING if found.faults else INK if row else CHOSEN)
        words = textwrap.fill(f"{camera_in_words(found)} {advice(found)}", 74, max_lines=4)
        write(pen, (184, top + 28), words, 15, FAINT)
        _draw_curve(pen, (WIDTH - 170, top + 32, WIDTH - 11, top + ROW - 11), found, 2)
    if more:
        write(pen, (184, image.height - 30), f"and {more} more, in the ranking output", 15, FAINT)
    return image


def _headline(assessment: Assessment) -> str:
    return f"{assessment.score:.2f}, {assessment.verdict.replace('_', ' ')}"


def _name(entry: Entry, letters: int) -> str:
    """The font has only Latin letters, so a name in another script gets the clip's number."""
    name = unaccented(entry.name)
    if not name.isascii():
        name = f"{name.encode('ascii', 'replace').decode()} (clip {entry.number})"
    return name if len(name) <= letters else f"...{name[3 - letters :]}"


def _draw_curve(pen: ImageDraw.ImageDraw, box: Box, assessment: Assessment, weight: int) -> tuple[float, float]:
    """Returns the values at the bottom and the top. They are a unit apart at least, or noise would look like faults."""
    (left, top, right, bottom), curve = box, assessment.curve
    xs = torch.linspace(left, right, assessment.shots[-1].stop).tolist()
    pen.rectangle(box, CARD)
    pen.rectangle((xs[assessment.best.start], top, xs[assessment.best[-1]], bottom), BEST)
    for shot in assessment.shots[1:]:
        x = (xs[shot.start - 1] + xs[shot.start]) / 2
        pen.line((x, top, x, bottom), WARNING, weight - 1)
    if curve is None:
        return 0, 0
    middle, reach = float(curve.max() + curve.min()) / 2, max(0.5, 0.55 * float(curve.max() - curve.min()))
    ys = ((top + bottom) / 2 - (curve - middle) / reach * (bottom - top) / 2).tolist()
    for shot in assessment.shots:
        pen.line([(xs[index], ys[index]) for index in shot], CHOSEN, weight, joint="curve")
    return middle - reach, middle + reach
