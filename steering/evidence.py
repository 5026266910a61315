"""A reward's evidence as pictures."""

import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

PAPER, CARD, INK, FAINT = "#1b1d21", "#2b2e35", "#eceef2", "#8d93a0"
CHOSEN, WARNING, FAULT = "#4cd787", "#ffb454", (1.0, 0.15, 0.15)


def marked(frame: Tensor, errors: Tensor) -> Tensor:
    """A frame [H, W, 3] from 0 to 1 in grey, so that its errors [h, w] show in red whatever its colours."""
    errors = F.interpolate(errors[None, None].to(frame), frame.shape[:2], mode="bilinear")[0, 0, ..., None]
    return frame.mean(-1, keepdim=True).lerp(frame.new_tensor(FAULT), 0.6 * errors)


def plot(title: str, curve: Tensor | None) -> Image.Image:
    """A score under its title, with its curve [T] over the frames where it has one."""
    image = Image.new("RGB", (720, 320), PAPER)
    pen = ImageDraw.Draw(image)
    write(pen, (20, 14), title, 22)
    if curve is None:
        write(pen, (20, 60), "This reward gives no score by frame.", 16, FAINT)
        return image
    left, top, right, bottom = 80, 60, 700, 284
    low, high = float(curve.min()) - 0.05, float(curve.max()) + 0.05
    pen.rectangle((left, top, right, bottom), CARD)
    xs, ys = torch.linspace(left, right, len(curve)), bottom - (curve.cpu() - low) / (high - low) * (bottom - top)
    pen.line(list(zip(xs.tolist(), ys.tolist(), strict=True)), CHOSEN, 3, joint="curve")
    labels = {(20, top): f"{high:.2f}", (20, bottom - 16): f"{low:.2f}", (left, bottom + 6): "frame 0"}
    for at, text in (labels | {(right - 28, bottom + 6): str(len(curve) - 1)}).items():
        write(pen, at, text, 14, FAINT)
    return image


def write(pen: ImageDraw.ImageDraw, at: tuple[int, int], text: str, size: int, colour: str = INK) -> None:
    pen.text(at, text, colour, ImageFont.load_default(size))
