"""The subcommands that work on a saved scene."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from ..reconstruction.clips import IMAGE_SUFFIXES
from ..reconstruction.errors import SteerXError
from ..reconstruction.export.folder import SCENE
from ..reconstruction.export.pictures import FRAME_NAME, frame_name, write_png, write_video
from ..reconstruction.export.scene_file import read_scene
from ..reconstruction.export.staging import staged
from ..reconstruction.progress import each
from .console import bar, choose_device


def render(arguments: Namespace) -> None:
    from ..reconstruction.render import render as draw
    from ..reconstruction.render.path import along

    path, out = arguments.scene / SCENE if arguments.scene.is_dir() else arguments.scene, arguments.out
    if not path.is_file():
        raise SteerXError(f"{path} does not exist; give a folder that generate or lift wrote")
    if out.suffix.lower() in (".mov", ".m4v", ".mkv", ".webm", ".avi", ".gif", *IMAGE_SUFFIXES):
        raise SteerXError(f"cannot write {out.suffix}: give an .mp4, or a folder for PNGs")
    scene = read_scene(path)
    gaussians = scene.gaussians.to(choose_device(arguments.device))
    cameras = along(scene.cameras, arguments.frames or len(scene.cameras))
    with bar("Rendering") as progress:
        frames = (draw(gaussians, cameras[index]).colour[0] for index in each(range(len(cameras)), progress))
        if out.suffix.lower() == ".mp4":
            with staged(out.parent, partial(is_same_file, out), arguments.overwrite) as stage:
                write_video(frames, cameras.width, cameras.height, arguments.fps, stage / out.name)
        else:
            with staged(out, lambda path: bool(FRAME_NAME.fullmatch(str(path))), arguments.overwrite) as stage:
                for index, frame in enumerate(frames):
                    write_png(frame, stage / frame_name(index))
    print(f"Saved {len(cameras)} frames in {out}")


def is_same_file(file: Path, neighbour: Path) -> bool:
    """Asks the file system, which may take Video.mp4 for video.mp4."""
    return (
        str(neighbour).casefold() == file.name.casefold() and file.exists() and file.samefile(file.parent / neighbour)
    )
