"""The reconstructor that needs no weights: tracked corners give the cameras, and a plane sweep gives the depth."""

import os
import signal
import sys
import threading

import torch

if sys.platform == "darwin":  # pycolmap's wheel holds a second OpenMP, which aborts beside torch's unless it is allowed
    torch.get_num_threads()  # torch's own has now read its settings, so only the second one is held to one thread
    os.environ.update(KMP_DUPLICATE_LIB_OK="TRUE", OMP_THREAD_LIMIT="1")

_handler = signal.getsignal(signal.SIGTERM)

from .reconstructor import BuiltinReconstructor  # noqa: E402

# Importing pycolmap replaces the program's handler with one that prints a stack trace.
if _handler is not None and threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGTERM, _handler)

__all__ = ["BuiltinReconstructor"]
