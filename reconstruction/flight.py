"""Where the camera goes in a rendering, and how time passes."""

from dataclasses import dataclass

PATHS = ("recorded", "orbit", "fixed")


@dataclass(frozen=True)
class Flight:
    frames: int = 0  # 0 is as many as were recorded
    path: str = PATHS[0]
    degrees: float = 40.0  # an orbit's whole sweep; a positive one goes to the right
    freeze: bool = False
    moment: float = 0.5  # from the first frame (0) to the last (1): the view of an orbit or a fixed camera; frozen time


def frame_at(moment: float, count: int) -> int:
    """The nearest of `count` frames."""
    return int(moment * (count - 1) + 0.5)
