"""Cameras in the formats of other tools: nerfstudio, COLMAP and TUM. All keep the splats' world."""

from collections.abc import Iterable
from pathlib import Path
from struct import pack
from typing import Any

import roma
import torch
from torch import Tensor

from ..cameras import Cameras
from ..frames import as_bytes, evenly
from .pictures import IMAGES, frame_name
from .ply import SPLAT_FILE

MOST_POINTS = 100_000  # in a COLMAP model, where they only seed a trainer
PINHOLE = 1  # COLMAP's number for that camera model


def transforms(cameras: Cameras) -> dict[str, Any]:
    """Nerfstudio's format: camera-to-world in OpenGL's camera axes. Trainers start from the splats' centres."""
    poses = cameras.camera_to_world * torch.tensor([1, -1, -1, 1])
    named = [dict(zip(("fl_x", "fl_y", "cx", "cy"), lens, strict=True)) for lens in lenses(cameras)]
    shared = all(other == named[0] for other in named)
    frames = [
        {"file_path": f"{IMAGES}/{frame_name(index)}", "transform_matrix": pose, **({} if shared else named[index])}
        for index, pose in enumerate(poses.tolist())
    ]
    common = {"camera_model": "OPENCV", "w": cameras.width, "h": cameras.height, **(named[0] if shared else {})}
    return {**common, "ply_file_path": SPLAT_FILE, "frames": frames}


def write_colmap(points: Tensor, colours: Tensor, cameras: Cameras, folder: Path) -> None:
    """A model whose points [P, 3] have colours [P, 3] and no tracks. COLMAP's conventions are ours.

    It is written in both forms, because OpenSplat and gsplat's trainer can read only the binary one.
    """
    folder.mkdir(parents=True)
    ids = {lens: index for index, lens in enumerate(dict.fromkeys(lenses(cameras)), 1)}
    size = cameras.width, cameras.height
    write_rows(((index, "PINHOLE", *size, *lens) for lens, index in ids.items()), folder / "cameras.txt")
    write_records(
        [pack("<iiQQ4d", index, PINHOLE, *size, *lens) for lens, index in ids.items()], folder / "cameras.bin"
    )

    wxyz = roma.quat_xyzw_to_wxyz(roma.rotmat_to_unitquat(cameras.world_to_camera[:, :3, :3]))
    poses = torch.cat([wxyz, cameras.world_to_camera[:, :3, 3]], 1).tolist()
    views: list[Any] = [(i + 1, *poses[i], ids[lens], frame_name(i)) for i, lens in enumerate(lenses(cameras))]
    write_rows(views, folder / "images.txt", end="\n\n")  # a second line lists the image's features
    records = [pack(f"<i7di{len(name) + 1}sQ", *numbers, name.encode(), 0) for *numbers, name in views]
    write_records(records, folder / "images.bin")

    some = evenly(len(points), MOST_POINTS)
    pairs = zip(points[some].tolist(), as_bytes(colours[some]).tolist(), strict=True)
    seeds = [(index, *point, *colour, 0) for index, (point, colour) in enumerate(pairs, 1)]  # 0 is the error
    write_rows(seeds, folder / "points3D.txt")
    write_records([pack("<Q3d3BdQ", *seed, 0) for seed in seeds], folder / "points3D.bin")


def write_tum(cameras: Cameras, path: Path) -> None:
    """Camera-to-world with w last. A scene has no frame rate, so the timestamp is the frame's index."""
    xyzw = roma.rotmat_to_unitquat(cameras.camera_to_world[:, :3, :3])
    write_rows(((index, *pose) for index, pose in enumerate(torch.cat([cameras.centres, xyzw], 1).tolist())), path)


def lenses(cameras: Cameras) -> list[tuple[float, ...]]:
    """Each view's fx, fy, cx and cy."""
    return list(map(tuple, cameras.intrinsics[:, [0, 1, 0, 1], [0, 1, 2, 2]].tolist()))


def write_rows(rows: Iterable[Iterable[Any]], path: Path, end: str = "\n") -> None:
    lines = (" ".join(f"{cell:.9g}" if isinstance(cell, float) else str(cell) for cell in row) + end for row in rows)
    path.write_bytes("".join(lines).encode())


def write_records(records: list[bytes], path: Path) -> None:
    path.write_bytes(pack("<Q", len(records)) + b"".join(records))
