"""Load Video Model gives what ComfyUI's own nodes take."""

import shutil
import sys
from pathlib import Path

import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.models.loading import ROOMS


@pytest.fixture(scope="module")
def rooms(node):
    return node("SteerXLoadVideoModel", model="rooms")


@pytest.fixture(scope="module")
def inputs(core, node, rooms):
    model, clip, _ = rooms
    positive, negative = (core.CLIPTextEncode().encode(clip.clone(), text)[0] for text in ("orbit left", ""))
    latent, _ = node("SteerXEmptyLatent", model=model.clone(), width=0, height=0, frames=0)
    return {
        "model": model, "seed": 0, "steps": 4, "cfg": 1.0, "sampler_name": "euler", "scheduler": "simple",
        "positive": positive, "negative": negative, "latent_image": latent, "denoise": 1.0,
    }  # fmt: skip


@pytest.fixture(scope="module")
def latent(core, inputs):
    return core.KSampler().sample(**inputs)[0]


@pytest.fixture(scope="module")
def native(comfy, native_rooms):
    from comfy_extras.nodes_model_advanced import ModelSamplingSD3

    return ModelSamplingSD3().patch(comfy.sd.load_diffusion_model_state_dict(dict(native_rooms)), 3.0)[0]


def test_the_outputs_are_the_stock_types(comfy, rooms):
    for output, kind in zip(rooms, (comfy.model_patcher.ModelPatcher, comfy.sd.CLIP, comfy.sd.VAE), strict=True):
        assert isinstance(output, kind)


def test_rooms_gives_the_same_video_through_comfyuis_native_wan(core, inputs, native, latent):
    theirs = core.KSampler().sample(**inputs | {"model": native})[0]["samples"]
    assert theirs.shape == (1, 16, 5, 16, 24)
    assert (theirs - latent["samples"]).norm() / theirs.norm() < 1e-3


def test_the_native_wan_is_steered_as_the_loaded_one_is(node, inputs, native, rooms):
    steering = {"vae": rooms[2], "particles": 2, "strategy": "best-of-n", "steps": 8}
    (ours, report), (theirs, twin) = (
        node("SteerXKSampler", **inputs | steering | {"model": m}) for m in (rooms[0], native)
    )
    assert not twin.warnings and twin.lineage == report.lineage
    assert (theirs["samples"] - ours["samples"]).norm() / ours["samples"].norm() < 1e-3


def test_the_vae_works_in_the_stock_nodes(core, rooms, latent):
    vae = rooms[2]
    frames = core.VAEDecode().decode(vae, latent)[0]
    assert frames.shape == (17, 128, 192, 3) and frames.std() > 0.05
    again = core.VAEDecode().decode(vae, core.VAEEncode().encode(vae, frames)[0])[0]
    assert (again - frames).abs().mean() < 0.02
    assert (core.VAEDecodeTiled().decode(vae, latent, 128, 32)[0] - frames).abs().mean() < 0.02


def test_live_previews_have_the_videos_colours(core, rooms, latent):
    model, _, vae = rooms
    shown = model.model.latent_format
    x0 = model.model.process_latent_in(latent["samples"])[0, :, 0].movedim(0, -1)
    preview = (x0 @ torch.tensor(shown.latent_rgb_factors) + torch.tensor(shown.latent_rgb_factors_bias)) / 2 + 0.5
    first = core.VAEDecode().decode(vae, latent)[0][0].view(16, 8, 24, 8, 3).mean((1, 3))
    assert (preview - first).abs().mean() < 0.05


def test_a_folder_is_found_in_the_diffusers_folder_and_nowhere_else(node, tmp_path, inputs, core):
    root = Path(sys.modules["folder_paths"].get_folder_paths("diffusers")[0])
    shutil.copytree(ROOMS, root / "my modèls" / "wan")
    for name in ("my modèls/wan", str(root / "my modèls" / "wan")):
        clip = node("SteerXLoadVideoModel", model=name)[1]
        assert torch.equal(core.CLIPTextEncode().encode(clip, "orbit left")[0][0][0], inputs["positive"][0][0])
    for name in (str(ROOMS), "../checkpoints"):
        with pytest.raises(SteerXError, match="outside models/diffusers"):
            node("SteerXLoadVideoModel", model=name)


def test_the_empty_latent_names_sizes_that_fit(node, rooms, native):
    latent, fps = node("SteerXEmptyLatent", model=rooms[0], width=64, height=32, frames=9)
    assert latent["samples"].shape == (1, 16, 3, 4, 8) and fps == 8
    with pytest.raises(SteerXError, match=r"frames 16 .* 13 and 17"):
        node("SteerXEmptyLatent", model=rooms[0], width=0, height=0, frames=16)
    with pytest.raises(SteerXError, match="not from Load Video Model"):
        node("SteerXEmptyLatent", model=native, width=0, height=0, frames=0)
