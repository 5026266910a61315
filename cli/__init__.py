"""The `steerx` command."""

import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

import torch

from ..reconstruction.errors import SteerXError, explained
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot spell every path
        sys.stdout.reconfigure(errors="backslashreplace")
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it cleans up as Ctrl-C does
    try:
        with explained(), torch.inference_mode():
            # Each subcommand imports its own libraries, so that no other waits for them or misses them.
            module = import_module(".saved" if "scene" in arguments else f".{arguments.command}", __name__)
            getattr(module, arguments.command)(arguments)
    except SteerXError as error:
        return failed(str(error))
    except KeyboardInterrupt:
        return failed("stopped", 130)
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def failed(message: str, status: int = 1) -> int:
    print(f"steerx: {message}", file=sys.stderr)
    return status
