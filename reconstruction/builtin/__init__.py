"""The reconstructor that needs no weights: tracked corners give the cameras, and a plane sweep gives the depth."""

import signal
import threading

_handler = signal.getsignal(signal.SIGTERM)

from .reconstructor import BuiltinReconstructor  # noqa: E402

# Importing pycolmap replaces the program's handler with one that prints a stack trace.
if _handler is not None and threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, _handler)

__all__ = ["BuiltinReconstructor"]
