"""The pack's own scene file: safetensors, with a format version in its metadata."""

from operator import attrgetter
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..cameras import Cameras
from ..errors import SteerXError
from ..scene import Gaussians, Scene

FORMAT, VERSION = "steerx-scene", 1
SHAPES = {  # a letter is a size that has to agree wherever it stands
    "images": "N H W 3",
    "cameras.world_to_camera": "N 4 4",
    "cameras.intrinsics": "N 3 3",
    "depth": "N h w",
    "confidence": "N h w",
    "moving": "N h w",  # only where the reconstructor looked for motion
    "gaussians.means": "G 3",
    "gaussians.scales": "G 3",
    "gaussians.wxyz": "G 4",
    "gaussians.opacities": "G",
    "gaussians.colours": "G 3",
}


def write_scene(scene: Scene, path: Path) -> None:
    tensors = {name: value.contiguous() for name in SHAPES if (value := attrgetter(name)(scene)) is not None}
    path.write_bytes(save(tensors, {"format": FORMAT, "version": str(VERSION)}))


def read_scene(path: Path) -> Scene:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise SteerXError(f"{path} is not a SteerX scene")
            if metadata.get("version") != str(VERSION):
                raise SteerXError(
                    f"{path} has scene format {metadata.get('version')}; update the pack, which reads {VERSION}"
                )
            tensors = {name: file.get_tensor(name) for name in SHAPES if name != "moving" or name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise SteerXError(f"{path} is damaged, or not a SteerX scene: {error}") from error

    sizes = {"3": 3, "4": 4}
    for name, tensor in tensors.items():
        letters = SHAPES[name].split()
        fits = list(tensor.shape) == [sizes.setdefault(*pair) for pair in zip(letters, tensor.shape, strict=False)]
        if not (fits and tensor.ndim == len(letters) and (name == "images" or tensor.isfinite().all())):
            raise SteerXError(f"{path} is damaged: {name} is not {' x '.join(letters)} finite numbers")

    def group(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    cameras = Cameras(**group("cameras."), width=sizes["W"], height=sizes["H"])
    gaussians = Gaussians(**group("gaussians."))
    return Scene(tensors["images"], cameras, tensors["depth"], tensors["confidence"], gaussians, tensors.get("moving"))
