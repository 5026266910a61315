"""The subcommands that work on a saved scene."""

from argparse import Namespace
from dataclasses import fields
from functools import partial
from pathlib import Path

from ..reconstruction.clips import IMAGE_SUFFIXES
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import write_formats
from ..reconstruction.export.formats import SCENE_FILE, is_export
from ..reconstruction.export.pictures import FRAME_NAME, frame_name, write_png, write_video
from ..reconstruction.export.scene_file import read_scene
from ..reconstruction.export.staging import staged
from ..reconstruction.flight import Flight
from ..reconstruction.render.film import film
from .console import bar, choose_device


def render(arguments: Namespace) -> None:
    path, out = scene_file(arguments.scene), arguments.out
    if out.suffix.lower() in (".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif", *IMAGE_SUFFIXES):
        raise SteerXError(f"cannot write {out.suffix}: give an .mp4, or a folder for PNGs")
    scene, device = read_scene(path), choose_device(arguments.device)
    flight = Flight(**{field.name: getattr(arguments, field.name) for field in fields(Flight)})
    width, height = scene.cameras.width, scene.cameras.height
    with bar("Rendering") as progress:
        layers = (getattr(shot, arguments.layer) for shot in film(scene, flight, device, progress))
        frames = (layer.reshape(height, width, -1).expand(-1, -1, 3) for layer in layers)
        if out.suffix.lower() == ".mp4":
            with staged(out.parent, partial(is_same_file, out), arguments.overwrite) as stage:
                write_video(frames, width, height, arguments.fps, stage / out.name)
        else:
            with staged(out, lambda path: bool(FRAME_NAME.fullmatch(str(path))), arguments.overwrite) as stage:
                for index, frame in enumerate(frames):
                    write_png(frame, stage / frame_name(index))
    print(f"Saved {flight.frames or len(scene.cameras)} frames in {out}")


def export(arguments: Namespace) -> None:
    path, formats = scene_file(arguments.scene), arguments.formats
    is_asked_for = partial(is_export, formats=formats)
    with bar("Exporting") as progress, staged(path.parent, is_asked_for, arguments.overwrite) as stage:
        write_formats(read_scene(path), stage, formats, progress)
    print(f"Saved in {path.parent}")


def scene_file(given: Path) -> Path:
    path = given / SCENE_FILE if given.is_dir() else given
    if not path.is_file():
        raise SteerXError(f"{path} does not exist; give a folder that generate or lift wrote")
    return path


def is_same_file(file: Path, neighbour: Path) -> bool:
    """Asks the file system, which may take Video.mp4 for video.mp4."""
    return (
        str(neighbour).casefold() == file.name.casefold() and file.exists() and file.samefile(file.parent / neighbour)
    )
