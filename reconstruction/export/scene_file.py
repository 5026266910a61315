"""The pack's own scene file: safetensors, with a format version in its metadata."""

from dataclasses import fields
from operator import attrgetter
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..cameras import Cameras
from ..errors import SteerXError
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


def write_scene(scene: Scene, path: Path) -> None:
    tensors = {
        name: attrgetter(name)(scene).to(DTYPES.get(name, torch.float32), copy=True).contiguous()  # none may be shared
        for name in SHAPES
        if getattr(scene, part_of(name)) is not None
    }
    metadata = {"format": FORMAT, "version": str(VERSION), "depth_measured": str(scene.depth_measured).lower()}
    path.write_bytes(save(tensors, metadata))


def read_scene(path: Path) -> Scene:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise SteerXError(f"{path} is not a SteerX scene")
            if metadata.get("version") not in [str(version) for version in range(1, VERSION + 1)]:
                raise SteerXError(
                    f"{path} has scene format {metadata.get('version')}; update the pack, which reads up to {VERSION}"
                )
            absent = set(OPTIONAL) - set(map(part_of, file.keys()))
            tensors = {name: file.get_tensor(name) for name in SHAPES if part_of(name) not in absent}
    except SafetensorError as error:
        raise SteerXError(f"{path} is damaged, or not a SteerX scene: {error}") from error
    if fault := fault_in(tensors):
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


def fault_in(tensors: dict[str, Tensor]) -> str | None:
    sizes = {"3": 3, "4": 4}
    for name, tensor in tensors.items():
        letters, dtype = SHAPES[name].split(), DTYPES.get(name, torch.float32)
        fits = list(tensor.shape) == [sizes.setdefault(*pair) for pair in zip(letters, tensor.shape, strict=False)]
        if tensor.dtype != dtype:
            return f"{name} is not {dtype}"
        if not (fits and tensor.ndim == len(letters) and (name in DTYPES or tensor.isfinite().all())):
            return f"{name} is not {' x '.join(letters)} finite numbers"
    if not all(sizes[letter] for letter in "NHWhw"):
        return "it has no frames"
    if (bones := tensors.get("actors.bones")) is not None and ((bones < 0) | (bones >= sizes["B"])).any():
        return "actors.bones names a bone that is not there"
    return None
