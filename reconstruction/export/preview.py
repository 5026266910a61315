"""What the in-node viewer loads: the splats at rest, their skin, and a timeline of cameras and bones."""

import json
from pathlib import Path
from typing import Any

import torch

from ..errors import SteerXError
from ..frames import as_bytes
from ..progress import Progress, each, silent
from ..render.path import along, pivot
from ..render.projection import BLUR
from ..scene import Scene
from ..skinning import bones_at
from ..splatting import joined
from .ply import write_ply
from .y_up import camera_info

TICKS = 4  # moments a frame, so that playing is smooth and the viewer need not interpolate
MOST_BONES = 256  # what the viewer's skinning takes


def write_preview(scene: Scene, folder: Path, progress: Progress = silent) -> None:
    """scene.ply has the actors first. skin.bin has 8 bytes for each of them: four bones, then their weights."""
    actors, count = scene.actors, (len(scene.cameras) - 1) * TICKS + 1
    if actors and actors.wxyz.shape[1] > MOST_BONES:
        raise SteerXError(f"the viewer plays up to {MOST_BONES} bones, and this scene has {actors.wxyz.shape[1]}")
    write_ply(joined(actors.gaussians, scene.gaussians) if actors else scene.gaussians, folder / "scene.ply")
    if actors:
        skin = torch.cat([actors.bones.byte(), as_bytes(actors.weights)], 1)
        (folder / "skin.bin").write_bytes(skin.numpy().tobytes())

    cameras = along(scene.cameras, count)

    def moment(tick: int) -> dict[str, Any]:
        view = camera_info(cameras[tick], pivot(cameras[tick], scene.depth[tick // TICKS]))
        if not actors:
            return {"camera": view}
        bones = bones_at(actors, tick / TICKS)
        return {
            "camera": view,
            "bones": torch.cat([bones.wxyz, bones.translations], 1).double().round(decimals=6).tolist(),
        }

    timeline = {
        "width": cameras.width,
        "height": cameras.height,
        "blur": BLUR,
        "depthMeasured": scene.depth_measured,
        "ticksPerFrame": TICKS,
        "moments": [moment(tick) for tick in each(range(count), progress)],
    }
    (folder / "timeline.json").write_text(json.dumps(timeline, separators=(",", ":")))
