"""The pack's own scene file: safetensors, with a format version in its metadata."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from ..cameras import Cameras
from ..errors import SteerXError
from ..progress import Progress, each, silent
from ..scene import Actors, Gaussians, Scene

FORMAT, VERSION = "steerx-scene", 2
GAUSSIANS = {"means": "3", "scales": "3", "wxyz": "4", "opacities": "", "colours": "3"}
SHAPES = {  # a letter is a size that has to agree wherever it stands
    "images": "N H W 3",
    "cameras.world_to_camera": "N 4 4",
    "cameras.intrinsics": "N 3 3",
    "depth": "N h w",
    "confidence": "N h w",
    "moving": "N h w",
    **{f"gaussians.{name}": f"G {shape}" for name, shape in GAUSSIANS.items()},
    **{f"actors.gaussians.{name}": f"A {shape}" for name, shape in GAUSSIANS.items()},
    "actors.bones": "A 4",
    "actors.weights": "A 4",
    "actors.wxyz": "N B 4",
    "actors.translations": "N B 3",
}
OPTIONAL = ("moving", "actors")
DTYPES = {"images": torch.uint8, "moving": torch.bool, "actors.bones": torch.long}  # the rest are float32
STORED = {torch.uint8: "U8", torch.bool: "BOOL", torch.long: "I64", torch.float32: "F32"}
PIECE = 2**24  # numbers written between two chances to cancel
LARGEST = 1e9  # in a world whose typical depth is 3
SLACK = 0.01  # for rounding in what should be exact
SHORTEST_FOCAL = 0.01  # pixels
RANGES = {
    "depth": (1 / LARGEST, LARGEST),
    "scales": (0, LARGEST),
    **dict.fromkeys(("opacities", "weights"), (0, 1 + SLACK)),
}


def write_scene(scene: Scene, path: Path, progress: Progress = silent) -> None:
    """Straight from the tensors. The library's writer holds up to three more copies, and cannot be cancelled."""
    tensors = {
        name: attrgetter(name)(scene).detach().to("cpu", DTYPES.get(name, torch.float32))
        for name in SHAPES
        if getattr(scene, part_of(name)) is not None
    }
    metadata = {"format": FORMAT, "version": str(VERSION), "depth_measured": str(scene.depth_measured).lower()}
    entries: dict[str, Any] = {"__metadata__": metadata}
    pieces, end = [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):  # which aligns them all
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": STORED[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
        pieces += tensor.contiguous().flatten().split(PIECE)
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for piece in each(pieces, progress):
            file.write(piece.numpy().data)


def read_scene(path: Path) -> Scene:
    """Whatever the file holds, the result is a scene that can be drawn and exported, or a SteerXError."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            check_format(metadata, path)
            absent = set(OPTIONAL) - set(map(part_of, file.keys()))
            slices = {name: file.get_slice(name) for name in SHAPES if part_of(name) not in absent}
            if fault := next(layout_faults(slices), None):
                raise SteerXError(f"{path} is damaged: {fault}")
            tensors = {name: file.get_tensor(name).clone() for name in slices}  # not views of the mapped file
    except SafetensorError as error:
        cause = " ".join(str(error).split())
        raise SteerXError(
            f"{path} is damaged, or not a SteerX scene: give a scene's folder, not an export such as its .ply ({cause})"
        ) from error
    if fault := next(value_faults(tensors), None):
        raise SteerXError(f"{path} is damaged: {fault}")

    def gaussians(prefix: str) -> Gaussians:
        return Gaussians(**{name: tensors[f"{prefix}.{name}"] for name in GAUSSIANS})

    actors = None
    if "actors" not in absent:
        actors = Actors(gaussians("actors.gaussians"), *(tensors[f"actors.{part.name}"] for part in fields(Actors)[1:]))
    height, width = tensors["images"].shape[1:3]
    return Scene(
        images=tensors["images"],
        cameras=Cameras(tensors["cameras.world_to_camera"], tensors["cameras.intrinsics"], width, height),
        depth=tensors["depth"],
        confidence=tensors["confidence"],
        gaussians=gaussians("gaussians"),
        moving=tensors.get("moving"),
        actors=actors,
        depth_measured=metadata.get("depth_measured") != "false",
    )


def part_of(name: str) -> str:
    """The field of a Scene that holds the tensor."""
    return name.partition(".")[0]


def check_format(metadata: dict[str, str], path: Path) -> None:
    version = metadata.get("version", "")
    if metadata.get("format") != FORMAT:
        raise SteerXError(f"{path} is not a SteerX scene")
    if not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise SteerXError(f"{path} is damaged: it has no version number")
    if int(version) > VERSION:
        raise SteerXError(f"{path} has scene format {version}; update the pack, which reads up to {VERSION}")


def layout_faults(slices: dict[str, Any]) -> Iterator[str]:
    """What is wrong with the types and shapes that the header declares, before any memory is spent on them."""
    sizes = {"3": 3, "4": 4}
    for name, declared in slices.items():
        letters, shape, dtype = SHAPES[name].split(), declared.get_shape(), DTYPES.get(name, torch.float32)
        if declared.get_dtype() != STORED[dtype]:
            yield f"{name} is not {dtype}"
        if len(shape) != len(letters) or shape != [
            sizes.setdefault(*pair) for pair in zip(letters, shape, strict=True)
        ]:
            yield f"{name} is not {' x '.join(letters)} numbers"
    if not all(sizes[letter] for letter in "NHWhw"):
        yield "it has no frames"
    if sizes.get("B") == 0:
        yield "its actors have no bones"


def value_faults(tensors: dict[str, Tensor]) -> Iterator[str]:
    """Each promise of `Scene` that is broken, where the renderer or another tool would trip over it."""
    for name, tensor in tensors.items():
        least, most = RANGES.get(name.rpartition(".")[2], (-LARGEST, LARGEST))
        if name not in DTYPES and tensor.numel() and not (tensor.amin() >= least and tensor.amax() <= most):  # or NaN
            yield f"{name} is not all numbers from {least:g} to {most:g}"
        if name.endswith("wxyz") and not near(tensor.norm(dim=-1), 1):
            yield f"{name} is not all unit quaternions"

    poses, lenses = tensors["cameras.world_to_camera"], tensors["cameras.intrinsics"]
    turns, last = poses[:, :3, :3], torch.eye(4)[3]
    if not (near(turns @ turns.mT, torch.eye(3)) and near(turns.det(), 1) and near(poses[:, 3], last)):
        yield "cameras.world_to_camera is not all rigid motions"
    focals, fixed = lenses[:, [0, 1], [0, 1]], lenses[:, [0, 1, 2, 2, 2], [1, 0, 0, 1, 2]]
    if focals.min() < SHORTEST_FOCAL or not near(fixed, torch.tensor([0, 0, 0, 0, 1]), 1e-6):
        yield "cameras.intrinsics is not all pinhole lenses"
    if (bones := tensors.get("actors.bones")) is not None:
        if ((bones < 0) | (bones >= tensors["actors.wxyz"].shape[1])).any():
            yield "actors.bones names a bone that is not there"
        if not near(tensors["actors.weights"].sum(1), 1):
            yield "actors.weights does not sum to 1"


def near(values: Tensor, target: Tensor | float, slack: float = SLACK) -> bool:
    return bool(((values - target).abs() <= slack).all())
