"""`steerx lift`: a clip to a saved scene."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Literal

from torch import Tensor

from ..reconstruction.caveats import caveats
from ..reconstruction.clips import read_clip, read_mask
from ..reconstruction.errors import SteerXError, explained
from ..reconstruction.export.folder import is_scene_file, write_folder
from ..reconstruction.export.pictures import IMAGES
from ..reconstruction.export.staging import staged
from ..reconstruction.frames import WHOLE
from ..reconstruction.lift import lift_clip
from ..reconstruction.scene import Reconstructor
from . import choices
from .console import bar, choose_device


def lift(arguments: Namespace) -> None:
    if arguments.clip.resolve() == (arguments.out / IMAGES).resolve():
        raise SteerXError(f"the frames in {arguments.clip} would be written over; choose another --out")
    with staged(arguments.out, partial(is_scene_file, formats=arguments.export), arguments.overwrite) as stage:
        mask = None if arguments.mask is None else read_mask(arguments.mask)
        frames, part = read_range(arguments.clip, arguments.range)
        reconstructor = choices.reconstructor(arguments)
        with explained(arguments.clip):
            write_lifted(reconstructor, frames, stage, arguments, mask, part)
    print(f"Saved in {arguments.out}")


def read_range(clip: Path, wanted: slice | Literal["best"]) -> tuple[Tensor, slice]:
    with bar("Reading") as progress:
        frames = read_clip(clip, WHOLE if wanted == "best" else wanted, progress).frames
    if wanted != "best":
        return frames, wanted
    from ..steering.assessment import best_range

    with bar("Scoring") as progress, explained(clip):
        best = best_range(frames, progress)
    print(f"The best range is {best[0]}-{best[-1]}.")
    return frames[best.start : best.stop], slice(best.start, best.stop)


def write_lifted(
    reconstructor: Reconstructor,
    frames: Tensor,
    folder: Path,
    arguments: Namespace,
    mask: Tensor | None = None,
    part: slice = WHOLE,
) -> None:
    device = choose_device(arguments.device)
    with bar("Lifting") as progress:
        scene = lift_clip(frames, reconstructor, progress, mask=mask, part=part)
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
