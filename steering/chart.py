"""A report as one picture: a row for each checkpoint, a card for each candidate, and lines from parent to child."""

import math
import textwrap
from dataclasses import dataclass

import torch
from PIL import Image, ImageDraw

from ..reconstruction.frames import as_bytes
from .evidence import CARD, CHOSEN, FAINT, INK, PAPER, WARNING, marked, write
from .judge import Look
from .report import Report

MARGIN, GUTTER, GAP, RISE, CAPTION, LINE = 20, 96, 16, 38, 28, 22
WIDEST = 2400  # rows of many candidates show fewer frames of each, and then smaller ones
ORIGINS = {"keep": "kept", "copy": "copy", "renoise": "fork"}


@dataclass(frozen=True)
class Layout:
    top: int
    still: tuple[int, int]  # the size of one frame on a card
    stills: int
    columns: int

    @property
    def card(self) -> tuple[int, int]:
        return self.still[0] * self.stills, self.still[1] + CAPTION

    @property
    def width(self) -> int:
        return 2 * MARGIN + GUTTER + self.columns * (self.card[0] + GAP) - GAP


def chart(report: Report) -> Image.Image:
    layout = lay_out(report)
    width = max(layout.width, 760)
    warnings = [line for warning in report.warnings for line in textwrap.wrap(warning, width // 9, max_lines=4)]
    heights = [layout.card[1] if round_.looks else CAPTION for round_ in report.rounds]
    tops = [layout.top + len(warnings) * LINE + sum(heights[:row]) + row * RISE for row in range(len(heights))]
    image = Image.new("RGB", (width, tops[-1] + heights[-1] + MARGIN), PAPER)
    pen = ImageDraw.Draw(image)

    plural = "s" * (report.particles != 1)
    write(pen, (MARGIN, 16), f"SteerX: {report.strategy}, {report.particles} particle{plural}, seed {report.seed}", 22)
    write(pen, (MARGIN, 46), report.summary, 16)
    write(pen, (MARGIN, 68), report.reproducible, 16)
    write(
        pen, (MARGIN, 90), "Green is the line that won. Higher scores are better. Red marks broken geometry.", 14, FAINT
    )
    for index, line in enumerate(warnings):
        write(pen, (MARGIN, layout.top - 8 + index * LINE), line, 16, WARNING)

    def left(row: int, column: int) -> int:
        return MARGIN + GUTTER + (2 * column + layout.columns - report.rounds[row].size) * (layout.card[0] + GAP) // 2

    for row, (round_, top, chosen) in enumerate(zip(report.rounds, tops, report.lineage, strict=True)):
        final = row == len(tops) - 1
        write(pen, (MARGIN, top + 4), "result" if final else f"step {round_.step}", 16)
        if not final:
            write(pen, (MARGIN, top + 26), f"noise {report.noise_levels[round_.step]:.2f}", 13, FAINT)
        for column in sorted(range(round_.size), key=lambda column: column == chosen):  # the green line goes on top
            x, won, middle = left(row, column), column == chosen, layout.card[0] // 2
            if row:
                parent = report.rounds[row - 1].offspring[column].parent
                ends = [(left(row - 1, parent) + middle, top - RISE), (x + middle, top)]
                pen.line(ends, CHOSEN if won else FAINT, 4 if won else 2)
            box = (x, top, x + layout.card[0] - 1, top + heights[row] - 1)
            pen.rectangle(box, CARD)
            if round_.looks:
                image.paste(strip(round_.looks[column], layout), (x, top))
            size = 16 if layout.card[0] > 150 else 11
            words = caption(report, row, column, layout.card[0] * 7 // (4 * size))
            write(pen, (x + 8, box[3] - CAPTION + 5), words, size, CHOSEN if won else INK)
            if won:
                pen.rectangle(box, outline=CHOSEN, width=3)
    return image


def lay_out(report: Report) -> Layout:
    columns = max(round_.size for round_ in report.rounds)
    look = next((round_.looks[0] for round_ in report.rounds if round_.looks), None)
    count, height, width = look.stills.shape[:3] if look else (1, 0, 200)
    room = max(WIDEST // columns - GAP, 96)
    scale = min(1, room / width)
    return Layout(126, (round(width * scale), math.ceil(height * scale)), max(1, min(count, room // width)), columns)


def strip(look: Look, layout: Layout) -> Image.Image:
    """The candidate's frames side by side. The middle one shows the faults."""
    stills, middle = look.stills / 255, len(look.stills) // 2
    if look.faults is not None:
        stills[middle] = marked(stills[middle], look.faults[middle])
    shown = stills[middle + 1 - layout.stills :][: layout.stills] if layout.stills < len(stills) else stills
    return Image.fromarray(as_bytes(torch.cat(list(shown), 1)).numpy()).resize((layout.card[0], layout.still[1]))


def caption(report: Report, row: int, column: int, letters: int) -> str:
    """Finalists have their number for Pick Candidate, and their stock seed if there is one and the card has room."""
    round_ = report.rounds[row]
    origin = ORIGINS[report.rounds[row - 1].offspring[column].move] if row else "start"
    score = f"{verdict(round_.looks[column])}   " if round_.looks else ""
    if row < len(report.rounds) - 1 or round_.size == 1:
        return score + origin
    lead, seed = f"#{column + 1}  {score}", report.stock_seed_of(row, column)
    return seeded if seed is not None and len(seeded := f"{lead}seed {seed}") <= letters else lead + origin


def verdict(look: Look) -> str:
    if look.failure:
        return "failed"
    return f"{look.value:.3f}" + ("" if look.as_asked else f" ({str(look.verdict).replace('_', ' ')})")
