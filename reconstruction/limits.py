"""How large a clip the pack will make. See docs/limits.md."""

from .errors import SteerXError

MOST_MADE_PIXELS = 2**30  # in a whole clip: 129 frames of 3840 x 2160, or 13 GB as ComfyUI's floats


def check_made_size(width: int, height: int, frames: int) -> None:
    """Refuse a clip before memory is taken for it, which would have the system kill the whole process."""
    if width * height * frames > MOST_MADE_PIXELS:
        most = MOST_MADE_PIXELS // (width * height)
        raise SteerXError(
            f"{frames} frames of {width} x {height} are too many: the limit at that size is {most}; "
            "ask for fewer or smaller frames"
        )
