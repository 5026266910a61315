"""The command's side of a run: its progress bars, its messages and its device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from tqdm import tqdm

from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import Progress


@contextmanager
def bar(title: str) -> Iterator[Progress]:
    """A progress bar on a terminal, and nothing in a log or a pipe."""
    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc=title, total=1000, bar_format=layout, leave=False, disable=None) as meter:

        def progress(done: float) -> None:
            meter.update(round(done * 1000) - meter.n)

        yield progress


def choose_device(name: str | None) -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name or best).device
    except (RuntimeError, AssertionError) as error:  # a torch built without CUDA asserts
        raise SteerXError(
            f"cannot use device {name or best}: {str(error).splitlines()[0].partition('. ')[0]}"
        ) from error


def quiet_libraries() -> None:
    """Keep the notices of diffusers and transformers out of the output. Their faults still arrive, as errors."""
    from transformers.utils import logging

    os.environ.setdefault("DIFFUSERS_VERBOSITY", "critical")
    logging.set_verbosity_error()
    logging.disable_progress_bar()
