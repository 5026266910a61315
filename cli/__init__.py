"""The `steerx` command."""

import sys
from collections.abc import Sequence

from ..reconstruction.errors import SteerXError, explained
from .arguments import parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        with explained():
            import torch

            from . import commands

            with torch.inference_mode():
                getattr(commands, arguments.command)(arguments)
    except (SteerXError, OSError) as error:
        print(f"steerx: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("steerx: stopped", file=sys.stderr)
        return 130
    return 0
