"""The subcommands that work on clips. Each imports its own libraries, so that a missing one stops no other."""

import json
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from torch import Tensor

from ..reconstruction.caveats import caveats
from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import is_scene_file, write_folder
from ..reconstruction.export.pictures import IMAGES
from ..reconstruction.export.staging import staged
from ..reconstruction.progress import portion
from ..reconstruction.scene import Reconstructor
from . import choices
from .console import bar, choose_device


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


def lift(arguments: Namespace) -> None:
    if arguments.clip.resolve() == (arguments.out / IMAGES).resolve():
        raise SteerXError(f"the frames in {arguments.clip} would be written over; choose another --out")
    with staged(arguments.out, partial(is_scene_file, formats=arguments.export), arguments.overwrite) as stage:
        frames = read_clip(arguments.clip).frames
        reconstructor = choices.reconstructor(arguments)
        with about(arguments.clip):
            write_lifted(reconstructor, frames, stage, arguments)
    print(f"Saved in {arguments.out}")


def write_lifted(reconstructor: Reconstructor, frames: Tensor, folder: Path, arguments: Namespace) -> None:
    device = choose_device(arguments.device)
    with bar("Lifting") as progress:
        scene = reconstructor(frames, progress)
    for line in caveats(scene):
        print(line)
    if arguments.fit_steps != 0:
        from ..reconstruction.fit.dynamic import fit_dynamic
        from ..reconstruction.fit.splats import fit_splats

        fit = fit_dynamic if arguments.dynamic else fit_splats
        with bar("Fitting") as progress:
            scene = fit(scene, device, arguments.fit_steps, progress)
    with bar("Saving") as progress:
        write_folder(scene, folder, progress, arguments.export)
    print(f"{len(scene.gaussians):,} Gaussians from {len(scene.cameras)} views")


@contextmanager
def about(subject: str | Path) -> Iterator[None]:
    """Lead into a message from code that saw only the frames."""
    try:
        yield
    except SteerXError as error:
        raise SteerXError(f"{subject}: {error}") from error
