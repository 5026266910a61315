"""Check Install under a real ComfyUI, which is the only place where Depth Anything 3 can be checked."""

import sys

import pytest
from safetensors.torch import save_file

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.weights import table
from comfyui_steerx.tests.comfyui.test_networks import model_folder, planted_depth_anything


def test_random_depth_anything_weights_fail_and_all_else_passes(comfy, comfyui_path, node, monkeypatch):
    if not (comfyui_path / "comfy/ldm/depth_anything_3").is_dir():
        assert node("SteerXCheckInstall")[0].endswith("11 passed, 0 failed, 1 skipped")
        return
    from comfy_extras.nodes_depth_anything_3 import DA3Inference

    monkeypatch.setitem(sys.modules["nodes"].NODE_CLASS_MAPPINGS, "DA3Inference", DA3Inference)
    weights = planted_depth_anything(comfy, [0.72, 1.03])  # the room's own field of view
    save_file(weights, model_folder("geometry_estimation") / table.DEPTH_ANYTHING_SMALL.name)
    (reconstructor,) = node("SteerXDepthAnything3Reconstructor", model="small", size=140, flow="dis", sam2=False)
    with pytest.raises(SteerXError, match=r"12 passed, 3 failed.*FAIL  Connected reconstructor: worst camera's turn"):
        node("SteerXCheckInstall", reconstructor=reconstructor)
