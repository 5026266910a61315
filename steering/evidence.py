"""A reward's evidence as pictures."""

import unicodedata

from PIL import ImageDraw, ImageFont
from torch import Tensor

from ..reconstruction.maps import resized

PAPER, CARD, INK, FAINT = "#1b1d21", "#2b2e35", "#eceef2", "#8d93a0"
CHOSEN, WARNING, FAULT = "#4cd787", "#ffb454", (1.0, 0.15, 0.15)


def marked(frame: Tensor, errors: Tensor) -> Tensor:
    """A frame [H, W, C] from 0 to 1 in grey, so that its errors [h, w] show in red whatever its colours."""
    errors = resized(errors.to(frame), frame.shape[:2])[..., None]
    return frame.mean(-1, keepdim=True).lerp(frame.new_tensor(FAULT), 0.6 * errors)


def write(pen: ImageDraw.ImageDraw, at: tuple[int, int], text: str, size: int, colour: str = INK) -> None:
    pen.text(at, unaccented(text), colour, ImageFont.load_default(size))


def unaccented(text: str) -> str:
    """Pillow's own font draws an accented letter as a box."""
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))
