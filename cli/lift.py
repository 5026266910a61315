"""`steerx lift`: a clip to a saved scene."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from torch import Tensor

from ..reconstruction.caveats import caveats
from ..reconstruction.clips import read_clip
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import is_scene_file, write_folder
from ..reconstruction.export.pictures import IMAGES
from ..reconstruction.export.staging import staged
from ..reconstruction.scene import Reconstructor
from . import choices
from .console import about, bar, choose_device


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
