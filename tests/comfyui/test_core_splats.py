"""ComfyUI's own splat nodes, which recent versions have, show a scene upright, unmirrored and in its colours."""

import importlib

import pytest
import torch

from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.scene import Scene
from comfyui_steerx.reconstruction.splatting import joined, splat_surface
from comfyui_steerx.tests.puppet import BLUE, GREEN, RED, cameras

STROKES = {
    RED: (slice(10, 54), slice(30, 38)),
    GREEN: (slice(10, 18), slice(38, 70)),
    BLUE: (slice(28, 36), slice(38, 58)),
}


def letter_f():
    """Seen by a camera that is turned, tilted and rolled. It has two coats, since one lets some black through."""
    picture, camera, depth = torch.full((64, 96, 3), 0.6), cameras()[0], torch.full((1, 64, 96), 3.0)
    for colour, stroke in STROKES.items():
        picture[stroke] = torch.tensor(colour)
    splats = splat_surface(as_bytes(picture), camera, depth[0], depth[0] > 0)
    return Scene(as_bytes(picture)[None], camera, depth, torch.ones_like(depth), joined(splats, splats))


@pytest.mark.parametrize("source", ["socket", "scene.ply", "scene.splat"])
def test_a_coloured_letter_f_looks_the_same_in_cores_renderer(comfy, comfyui_path, node, tmp_path, source):
    if not (comfyui_path / "comfy_extras/nodes_gaussian_splat.py").is_file():
        pytest.skip("this ComfyUI has no splats")
    core, scene = importlib.import_module("comfy_extras.nodes_gaussian_splat"), letter_f()
    splat, camera = node("SteerXSceneToSplat", scene=scene, moment=0.0)
    if source != "socket":
        write_folder(scene, tmp_path, formats=["splat"])
        splat = core.File3DToSplat.execute(core.Types.File3D(str(tmp_path / source)))[0]
    shown = core.RenderSplat.execute(splat, 96, 96, 1, 1.0, 1.0, 0.0, 0.0, "#000000", "color", camera)[0][0, 16:80]
    for colour, stroke in STROKES.items():
        assert (shown[stroke][2:-2, 2:-2] - torch.tensor(colour)).abs().max() < 0.02
    assert (shown - scene.images[0] / 255)[2:-2, 2:-2].abs().mean() < 0.02
