"""The files that a saved scene gets on request. This table needs no library, so that the schemas can read it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Format:
    purpose: str
    paths: str  # a pattern for all that it writes within the scene's folder


SCENE_FILE = "scene.safetensors"
FRAMES = r"frame_\d{5}\.ply"
FORMATS = {  # Save Scene's widgets, so new ones go last
    "splat": Format("scene.splat: the splats at half the PLY's size, for web viewers.", r"scene\.splat"),
    "glb": Format("scene.glb: a coloured point cloud with the cameras, for Blender.", r"scene\.glb"),
    "colmap": Format("sparse/0: a COLMAP model, for splat trainers.", r"sparse/0/(cameras|images|points3D)\.(txt|bin)"),
    "tum": Format("trajectory.txt: the camera path in TUM's format.", r"trajectory\.txt"),
    "splat_sequence": Format("splats/: a whole 4D scene for each frame, for SuperSplat. Large.", f"splats/{FRAMES}"),
    "actor_sequence": Format(
        "actors/: only what moves, for each frame, and one background.ply.", rf"actors/{FRAMES}|background\.ply"
    ),
    "point_sequence": Format("points/: each frame's depth as a coloured point cloud.", f"points/{FRAMES}"),
}


def is_export(path: Path, formats: Collection[str]) -> bool:
    """Whether one of `formats` may write this path, which is relative to the scene's folder."""
    return any(re.fullmatch(FORMATS[name].paths, path.as_posix()) for name in formats)
