"""The built-in reconstructor's cameras beside COLMAP's, in accuracy and in time, on clips with known cameras."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pycolmap
import torch
from torch import Tensor

from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.builtin.survey import survey_clip
from ..reconstruction.clips import read_image
from ..reconstruction.paths import path_error

SETS = {"redkitchen": 49, "fox": 23}  # and how many of their first frames are one smooth shot


@dataclass(frozen=True)
class Shot:
    files: list[Path]
    centres: Tensor  # [N, 3], of the true cameras

    def read(self) -> Tensor:  # [N, H, W, 3]
        return torch.from_numpy(np.stack([read_image(file) for file in self.files]))


def load_shot(folder: Path, count: int) -> Shot:
    frames = json.loads((folder / "cameras.json").read_text(encoding="utf-8"))["frames"][:count]
    return Shot([folder / frame["image"] for frame in frames], torch.tensor([f["c2w"] for f in frames])[:, :3, 3])


def builtin_cameras(shot: Shot) -> Tensor:
    return survey_clip(shot.read()).cameras.centres


def builtin_scene(shot: Shot) -> Tensor:
    return BuiltinReconstructor()(shot.read()).cameras.centres


def colmap_cameras(shot: Shot) -> Tensor:
    """pycolmap's defaults for a video: SIFT, one shared camera, sequential matching, incremental mapping."""
    images, names = shot.files[0].parent, [file.name for file in shot.files]
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "database.db"
        pycolmap.extract_features(database, images, names, pycolmap.CameraMode.SINGLE)
        pycolmap.match_sequential(database)
        models = pycolmap.incremental_mapping(database, images, Path(folder))
    model = max(models.values(), key=lambda model: model.num_reg_images())
    centres = {image.name: image.projection_center() for image in model.images.values()}
    return torch.from_numpy(np.stack([centres[name] for name in names]))


METHODS: dict[str, Callable[[Shot], Tensor]] = {
    "built-in, cameras": builtin_cameras,
    "built-in, whole scene": builtin_scene,
    "pycolmap, cameras": colmap_cameras,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"the folder that holds {' and '.join(SETS)}")
    data = parser.parse_args().data
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    print("| Clip | Method | Path error | Seconds | CPU seconds |\n|---|---|---|---|---|")
    for name, count in SETS.items():
        shot = load_shot(data / name, count)
        for method, estimate in METHODS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            error = path_error(estimate(shot), shot.centres)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"| {name} | {method} | {error:.3%} | {wall:.1f} | {cpu:.1f} |", flush=True)


if __name__ == "__main__":
    main()
