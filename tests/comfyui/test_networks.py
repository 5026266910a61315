"""The reward networks under ComfyUI's memory management, and its own Depth Anything 3."""

import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from comfyui_steerx.benchmarks.synthetic import synthetic_tensor
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.weights import table


def model_folder(name):
    folder = Path(sys.modules["folder_paths"].models_dir, name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def test_features_are_loaded_when_used_and_survive_being_unloaded(comfy, node, published):
    (model_folder("steerx") / table.DINOV2.name).symlink_to(published(table.DINOV2))
    (features,) = node("SteerXLoadFeatures", model="dinov2-small")
    frames, patcher = traced_clip("orbit", 0, frames=2).frames, features.network.patcher
    assert patcher not in comfy.model_management.loaded_models()
    first = features(frames, (8, 12))
    assert patcher in comfy.model_management.loaded_models()
    assert patcher.loaded_size() == sum(tensor.nbytes for tensor in features.network().state_dict().values())
    comfy.model_management.unload_all_models()
    assert patcher not in comfy.model_management.loaded_models()
    assert torch.equal(features(frames, (8, 12)), first)


def planted_depth_anything(comfy, fov):
    """Random weights of the Small model, but for a camera head that gives this field of view and no movement."""
    from comfy.ldm.depth_anything_3.model import DepthAnything3Net

    network = DepthAnything3Net(
        "vits", (5, 7, 9, 11), 4, 4, 4, True, "dualdpt", 768, 2, 64, (48, 96, 192, 384),
        has_cam_enc=True, has_cam_dec=True, operations=comfy.ops.disable_weight_init,
    )  # fmt: skip
    weights = {name: synthetic_tensor(name, tensor.shape) for name, tensor in network.state_dict().items()}
    for head, bias in {"fc_t": [0, 0, 0], "fc_qvec": [0, 0, 0, 1], "fc_fov.0": fov}.items():
        weights[f"cam_dec.{head}.weight"].zero_()
        weights[f"cam_dec.{head}.bias"] = torch.tensor(bias).float()
    weights["head.scratch.output_conv2.2.weight"] *= 1e-3
    return weights


def test_depth_anything_runs_where_comfyui_has_it_and_says_so_elsewhere(comfy, comfyui_path, node, monkeypatch):
    settings = {"model": "small", "size": 140, "flow": "dis", "sam2": False}
    if not (comfyui_path / "comfy/ldm/depth_anything_3").is_dir():
        with pytest.raises(SteerXError, match="needs a ComfyUI that has it"):
            node("SteerXDepthAnything3Reconstructor", **settings)
        return
    from comfy_extras.nodes_depth_anything_3 import DA3Inference

    monkeypatch.setitem(sys.modules["nodes"].NODE_CLASS_MAPPINGS, "DA3Inference", DA3Inference)
    fov = [2 * torch.tensor(side / 2 / 140).atan() for side in (84, 140)]  # a focal length of one image width
    save_file(planted_depth_anything(comfy, fov), model_folder("geometry_estimation") / table.DEPTH_ANYTHING_SMALL.name)
    (reconstructor,) = node("SteerXDepthAnything3Reconstructor", **settings)
    frames = traced_clip("static", 0, frames=3, width=160, height=96).frames
    (scene,) = node("SteerXReconstruct", images=frames, reconstructor=reconstructor)
    torch.testing.assert_close(scene.cameras.intrinsics[0], torch.tensor([[160.0, 0, 80], [0, 160, 48], [0, 0, 1]]))
    assert (node("SteerXRender", scene=scene, frames=0)[0] - frames).abs().mean() < 0.05
