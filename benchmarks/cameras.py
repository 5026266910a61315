"""The built-in reconstructor's cameras beside COLMAP's, in accuracy and in time, and its masks against true ones."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pycolmap
import torch
from torch import Tensor

from ..checks.measures import path_error
from ..demo.tracer import traced_clip
from ..reconstruction.builtin import BuiltinReconstructor
from ..reconstruction.builtin.survey import survey_clip
from ..reconstruction.clips import read_clip, read_image
from ..reconstruction.masked import given_masks
from ..reconstruction.scene import Scene

SETS = {"redkitchen": 49, "fox": 23}  # and how many of their first frames are one smooth shot
SEEDS = (200, 201, 202)  # of the ray-traced rooms; no setting was chosen on these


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


def overlap(scene: Scene, truth: Tensor) -> float:
    """Intersection over union, through the whole clip, of a scene's masks and true ones [N, H, W]."""
    assert scene.moving is not None
    truth = given_masks(truth, scene.images, range(len(truth)), scene.moving.shape[2], scene.moving.shape[1])
    return float((scene.moving & truth).sum() / (scene.moving | truth).sum())


def masked_share(scene: Scene) -> float:
    assert scene.moving is not None
    return float(scene.moving.float().mean())


def bmx_overlap(data: Path) -> float:
    frames, masks = (read_clip(data / "bmx-trees" / part).frames for part in ("images", "masks"))
    return overlap(BuiltinReconstructor()(frames), masks[..., 0] > masks.max() / 2)


def beside_colmap(data: Path) -> None:
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    print("| Clip | Method | Path error | Seconds | CPU seconds |\n|---|---|---|---|---|")
    for name, count in SETS.items():
        shot = load_shot(data / name, count)
        for method, estimate in METHODS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            error = path_error(estimate(shot), shot.centres)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"| {name} | {method} | {error:.3%} | {wall:.1f} | {cpu:.1f} |", flush=True)


def real_masks(data: Path) -> None:
    print(f"bmx-trees: IoU {bmx_overlap(data):.2f}", flush=True)
    for name, count in SETS.items():
        print(f"{name}: {masked_share(BuiltinReconstructor()(load_shot(data / name, count).read())):.2%} masked")


def traced_rooms() -> None:
    print("| Move | Seed | Path error | Masked | With the ball: path error | IoU | The ball's depth error |")
    print("|---" * 7 + "|")
    for move, seed in product(("orbit", "slide", "forward"), SEEDS):
        room, flight = (traced_clip(move, seed, ball=ball) for ball in (False, True))
        still, scene = (BuiltinReconstructor()(clip.frames) for clip in (room, flight))
        errors = [path_error(lifted.cameras.centres, room.cameras.centres) for lifted in (still, scene)]
        ratios = scene.depth / flight.depth
        miss = (ratios / ratios.median() - 1)[flight.moving].abs().median()
        print(
            f"| {move} | {seed} | {errors[0]:.2%} | {masked_share(still):.2%} | {errors[1]:.2%} "
            f"| {overlap(scene, flight.moving):.2f} | {miss:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["colmap", "masks", "traced"])
    parser.add_argument("data", type=Path, nargs="?", help=f"the folder that holds bmx-trees, {' and '.join(SETS)}")
    arguments = parser.parse_args()
    if arguments.part == "traced":
        traced_rooms()
    elif arguments.data is None:
        parser.error(f"{arguments.part} needs the data folder")
    else:
        (beside_colmap if arguments.part == "colmap" else real_masks)(arguments.data)


if __name__ == "__main__":
    main()
