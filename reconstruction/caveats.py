"""What a user must be told of a freshly lifted scene."""

import textwrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from .cameras import Cameras
from .scene import Scene

WIDTH, LETTERS, MARGIN = 512, 52, 12  # of the notice: its pixels across, its letters a line, and round its text
TINT = (0, 255, 128)
NEARLY_ROUND = 300  # degrees


def caveats(scene: Scene) -> list[str]:
    """Whole sentences; none for a clean clip of a still scene from a travelling camera."""
    lines = list(scene.notes)
    if not scene.depth_measured:
        lines.append("The camera does not travel, so no depth was measured: the scene is a picture on a dome.")
    if scene.moving is not None and scene.moving.any():
        share = max(0.001, int(scene.moving.count_nonzero()) / scene.moving.numel())
        lines.append(
            f"{share:.1%} of the picture moves. Its depth is a guess, and only Fit 4D makes it move as filmed."
        )
    if scene.depth_measured and (sweep := swept_degrees(scene.cameras)) > NEARLY_ROUND:
        lines.append(
            f"The camera turns through {sweep:.0f} degrees. The ends of a full circle are not joined, so what both "
            "see may be doubled."
        )
    return lines


def findings(scene: Scene) -> list[str]:
    """What went well. The turn tells how much of an orbit was made."""
    turn = f"Depth is measured. The camera travels, and turns by {swept_degrees(scene.cameras):.0f} degrees."
    return [turn] if scene.depth_measured else []


def swept_degrees(cameras: Cameras) -> float:
    """How far upright cameras turn about the vertical, from the leftmost to the rightmost."""
    x, _, z = cameras.world_to_camera[:, 0, :3].numpy().T
    return float(np.degrees(np.ptp(np.unwrap(np.arctan2(z, x)))))


def notice(scene: Scene) -> Image.Image:
    """What was found and the caveats, under a frame in which what moves is tinted and outlined."""
    moving = torch.zeros_like(scene.depth, dtype=torch.bool) if scene.moving is None else scene.moving
    frame, size = (
        int(moving.count_nonzero((1, 2)).argmax()),
        (WIDTH, max(1, WIDTH * scene.cameras.height // scene.cameras.width)),
    )
    text = "\n".join(textwrap.fill(line, LETTERS) for line in [*findings(scene), *caveats(scene)])
    picture = Image.new("RGB", (WIDTH, size[1] + 2 * MARGIN + 23 * len(text.splitlines())), (32, 32, 32))
    picture.paste(Image.fromarray(scene.images[frame].numpy()).resize(size))
    mask = Image.fromarray(moving[frame].byte().numpy() * 110).resize(size, Image.Resampling.NEAREST)
    picture.paste(TINT, (0, 0), mask)
    picture.paste("white", (0, 0), mask.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3)))
    ImageDraw.Draw(picture).text((MARGIN, size[1] + MARGIN), text, "white", ImageFont.load_default(19))
    return picture
