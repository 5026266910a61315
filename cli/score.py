"""`steerx score`: clips to a ranking, with a verdict and advice for each."""

import json
from argparse import Namespace
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from torch import Tensor

from ..reconstruction.clips import read_clip, read_mask
from ..reconstruction.collection import SCORE_FILE, clips_in
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.pictures import write_video
from ..reconstruction.export.staging import staged
from ..reconstruction.progress import Progress, each
from ..steering.assessment import Assessment
from ..steering.assessment.pictures import curve_picture, overlay, ranking_picture
from ..steering.assessment.ranking import Submission, as_json, as_text, failure, judged
from . import choices
from .console import bar

FPS = 16


def score(arguments: Namespace) -> None:
    if arguments.reward == "rigidity" and arguments.reconstructor != "built-in":
        raise SteerXError("rigidity uses no reconstructor: add --reward gs-met3r or --reward dyn-met3r")
    names = [name for given in arguments.clips for name in clip_names(given)]
    stems = [f"{number:02d}_{Path(name).resolve().stem[:60]}" for number, name in enumerate(names, 1)]
    with staged(arguments.out, is_result, arguments.overwrite) if arguments.out else nullcontext() as stage:

        def write_overlay(index: int, frames: Tensor, assessment: Assessment, progress: Progress) -> None:
            if stage:
                marked = (overlay(frames[frame], assessment, frame) for frame in each(range(len(frames)), progress))
                write_video(marked, frames.shape[2], frames.shape[1], FPS, stage / f"{stems[index]}.errors.mp4")

        mask = None if arguments.mask is None else read_mask(arguments.mask)
        reward = choices.reward(arguments)
        with bar("Scoring") as progress:
            submissions = [Submission(name, partial(frames_in, name), reward, mask) for name in names]
            entries = judged(submissions, progress, write_overlay)
        if stage:
            ranking_picture(entries).save(stage / "ranking.png")
            for stem, entry in zip(stems, entries, strict=True):
                if entry.assessment:
                    curve_picture(entry).save(stage / f"{stem}.curve.png")
    print(json.dumps(as_json(entries), indent=1) if arguments.json else as_text(entries))
    if any(entry.error for entry in entries):
        raise failure(entries)


def clip_names(given: str) -> list[str]:
    """The name as it was typed, unless it is a folder of several clips."""
    return [given if clip == Path(given) else str(clip) for clip in clips_in(Path(given))]


def frames_in(name: str, progress: Progress) -> Tensor:
    return read_clip(Path(name), progress=progress).frames


def is_result(path: Path) -> bool:
    return bool(SCORE_FILE.fullmatch(path.as_posix()))
