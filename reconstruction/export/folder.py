"""The folder that a scene is saved as."""

import json
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from ..progress import Progress, each, portion, silent
from ..scene import Scene
from ..skinning import at, posed
from .camera_files import transforms, write_colmap, write_tum
from .formats import SCENE_FILE, is_export
from .glb import write_glb
from .pictures import FRAME_NAME, IMAGES, frame_name, write_frames
from .ply import SPLAT_FILE, write_ply, write_points
from .scene_file import write_scene
from .splat import write_splat

TRANSFORMS = "transforms.json"
SOLID = 0.1  # the opacity from which a splat's centre is a point of a cloud
OUTLINE_SIZE = 0.05  # of a camera in the GLB, as a share of the typical depth


def is_scene_file(path: Path, formats: Collection[str] = ()) -> bool:
    """Whether `write_folder` may write this path, which is relative to its folder, when asked for `formats`."""
    frame = path.parent == Path(IMAGES) and FRAME_NAME.fullmatch(path.name)
    return bool(frame) or str(path) in (SCENE_FILE, SPLAT_FILE, TRANSFORMS) or is_export(path, formats)


def write_folder(scene: Scene, folder: Path, progress: Progress = silent, formats: Collection[str] = ()) -> None:
    """The files that every scene gets, and those of `formats`."""
    share = 1 / (1 + len(formats))
    write_frames(scene.images, folder / IMAGES, portion(progress, 0, 0.8 * share))
    write_scene(scene, folder / SCENE_FILE, portion(progress, 0.8 * share, share))
    write_ply(at(scene, 0), folder / SPLAT_FILE)
    (folder / TRANSFORMS).write_text(json.dumps(transforms(scene.cameras), indent=1))
    write_formats(scene, folder, formats, portion(progress, share, 1))


def write_formats(scene: Scene, folder: Path, formats: Collection[str], progress: Progress = silent) -> None:
    names = sorted(set(formats))
    for index, name in enumerate(each(names, progress)):
        write_format(scene, folder, name, portion(progress, index / len(names), (index + 1) / len(names)))


def write_format(scene: Scene, folder: Path, name: str, progress: Progress) -> None:
    def sequence(subfolder: str, write: Callable[[int, Path], None], count: int = len(scene.cameras)) -> None:
        (folder / subfolder).mkdir()
        for frame in each(range(count), progress):
            write(frame, (folder / subfolder / frame_name(frame)).with_suffix(".ply"))

    match name:
        case "splat":
            write_splat(at(scene, 0), folder / "scene.splat")
        case "glb":
            splats, reach = at(scene, 0), OUTLINE_SIZE * float(scene.depth[0].median())
            solid = splats.opacities >= SOLID
            write_glb(splats.means[solid], splats.colours[solid], scene.cameras, reach, folder / "scene.glb")
        case "colmap":
            splats, solid = scene.gaussians, scene.gaussians.opacities >= SOLID
            write_colmap(splats.means[solid], splats.colours[solid], scene.cameras, folder / "sparse" / "0")
        case "tum":
            write_tum(scene.cameras, folder / "trajectory.txt")
        case "splat_sequence":
            count = len(scene.cameras) if scene.actors else 1
            sequence("splats", lambda frame, path: write_ply(at(scene, frame), path), count)
        case "actor_sequence":
            write_ply(scene.gaussians, folder / "background.ply")
            if actors := scene.actors:
                sequence("actors", lambda frame, path: write_ply(posed(actors, frame), path))
        case "point_sequence":
            sequence("points", partial(write_points, scene))
        case _:
            raise KeyError(name)
