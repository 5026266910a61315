"""Why a clip cannot be lifted, in the words of the verdicts that scoring gives, and with what to try."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .errors import SteerXError, TooDynamicError

LOW_TEXTURE = (
    "There is too little texture to follow the camera by (low_texture): film or ask for a more detailed scene."
)
TOO_DYNAMIC = (
    "Too much of the clip moves or changes shape for one still scene to explain it (too_dynamic): "
    "try a shorter range, mask the subject, or use a wider shot."
)
ONE_FRAME = "A single frame shows no depth (no_parallax): make a clip of it in which the camera orbits."
NO_LINKS = "The clip cuts or jumps at nearly every frame (cut): lift one smooth shot, with its frames in order."
# Each of these takes the first and the last frame of a range, and then the frames that it blames.
TRY_RANGE = "lift the frames {0} to {1} (first_frame and last_frame, or --range {0}-{1})."
CUT = "The clip cuts at frame {2} (cut): " + TRY_RANGE + " Scoring finds the best shot."
JUMP = "The clip cuts or jumps between frames {2} and {3} (cut): " + TRY_RANGE
BLANK = "Frame {2} has too little texture to follow the camera by (low_texture): " + TRY_RANGE
LOST = "The camera is lost at frame {2}, where too little stands still (too_dynamic): " + TRY_RANGE


class RangeError(SteerXError):
    """Only a range of the clip can be lifted. The numbers in the message are kept, for `renumbered`."""

    def __init__(self, message: str, *frames: int) -> None:
        super().__init__(message.format(*frames) if frames else message)
        self.message, self.frames = message, frames


class LostError(RangeError, TooDynamicError):
    """The camera can be followed through only a range of the clip."""


@contextmanager
def renumbered(numbers: Sequence[int]) -> Iterator[None]:
    """For work on some of a clip's frames: its refusals name the frames by their `numbers` in the whole clip."""
    try:
        yield
    except RangeError as error:
        raise type(error)(error.message, *(numbers[frame] for frame in error.frames)) from None
