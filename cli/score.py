"""`steerx score`: clips to their scores and verdicts."""

import json
from argparse import Namespace
from pathlib import Path

from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.progress import portion
from . import choices
from .console import about, bar


def score(arguments: Namespace) -> None:
    if arguments.reward == "rigidity" and arguments.reconstructor != "built-in":
        raise SteerXError("rigidity uses no reconstructor: add --reward gs-met3r or --reward dyn-met3r")
    reward, results, count = choices.reward(arguments), [], len(arguments.clips)
    with bar("Scoring") as progress:
        for index, clip in enumerate(arguments.clips):
            frames = read_clip(Path(clip)).frames
            with about(clip):
                result = reward(frames, portion(progress, index / count, (index + 1) / count))
            curve = None if result.curve is None else [round(value, 4) for value in result.curve.tolist()]
            results.append({"clip": clip, "score": result.value, "verdict": result.verdict, "curve": curve})
    lines = ("{score:8.3f}  {verdict:<12} {clip}".format_map(result) for result in results)
    print(json.dumps(results, indent=1) if arguments.json else "\n".join(lines))
