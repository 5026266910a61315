"""The paper's models through Load Video Model and ComfyUI's own sampler, against diffusers' pipelines."""

import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from safetensors.torch import save_file

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.models.tiny_decoder import load_tiny_decoder
from comfyui_steerx.tests.card import CUDA, Card, on_card
from comfyui_steerx.tests.models import folders
from comfyui_steerx.tests.models.folders import stock_frames, stock_pipeline


def model_folder(kind):
    return Path(sys.modules["folder_paths"].get_folder_paths(kind)[0])


@pytest.fixture(scope="module")
def tiny(comfy):
    return cache(lambda kind: folders.write_folder(model_folder("diffusers") / kind, kind))


@pytest.fixture
def wired(core, node, tiny):
    """KSampler's inputs for the request that `stock_frames` makes, and the VAE."""

    def wire(kind, image=True):
        model, clip, vae = node("SteerXLoadVideoModel", model=tiny(kind).name)
        positive, negative = (core.CLIPTextEncode().encode(clip, t)[0] for t in (folders.PROMPT, folders.NEGATIVE))
        size = {"width": folders.WIDTH, "height": folders.HEIGHT, "frames": folders.frames_of(kind)}
        latent = node("SteerXEmptyLatent", model=model, **size)[0]
        if kind.endswith("i2v") and image:
            given = {"positive": positive, "negative": negative, "vae": vae, "latent": latent}
            positive, negative, latent = node("SteerXImageToVideo", **given, image=folders.IMAGE[None])
        if kind == "hunyuan":
            positive = sys.modules["node_helpers"].conditioning_set_values(positive, {"guidance": folders.CFG})
        return {
            "model": model, "seed": folders.SEED, "steps": folders.STEPS, "sampler_name": "euler", "denoise": 1.0,
            "cfg": 1.0 if kind == "hunyuan" else folders.CFG, "positive": positive, "negative": negative,
            "scheduler": "linear_quadratic" if kind == "mochi" else "simple", "latent_image": latent,
        }, vae  # fmt: skip

    return wire


def on_comfyuis_noise(comfy, pipeline, kind, inputs, **options):
    """ComfyUI draws its noise with channels before time, and takes the mean of an image's latent."""
    noise = comfy.sample.prepare_noise(inputs["latent_image"]["samples"], folders.SEED)

    def without_spread(module, arguments, output):
        mean, log_variance = output[0].chunk(2, 1)
        return torch.cat([mean, log_variance - 100], 1), output[1]

    if "cogvideox" in kind:
        noise = noise.transpose(1, 2)
        pipeline.vae.encoder.register_forward_hook(without_spread)
    return stock_frames(pipeline, kind, latents=noise, **options)


@pytest.mark.parametrize("kind", ["mochi", "hunyuan", "cogvideox-2b", "cogvideox-1.5-i2v"])
def test_one_particle_gives_the_pipelines_frames(comfy, core, node, tiny, wired, kind):
    inputs, vae = wired(kind)
    latent = node("SteerXKSampler", **inputs, vae=vae, particles=1, strategy="auto")[0]
    expected = on_comfyuis_noise(comfy, stock_pipeline(tiny(kind)), kind, inputs)
    torch.testing.assert_close(core.VAEDecode().decode(vae, latent)[0], expected, atol=1e-4, rtol=0)
    tiled = core.VAEDecodeTiled().decode(vae, latent, 512, 64, *((8, 4) if "cogvideox" in kind else (64, 8)))[0]
    torch.testing.assert_close(tiled, expected, atol=1e-4, rtol=0)
    assert vae.encode(expected).shape == latent["samples"].shape


def test_dimensionx_has_its_lora_and_dynamic_cfg(comfy, core, node, tiny, wired):
    kind = "cogvideox-5b-i2v"
    (inputs, vae), pipeline = wired(kind), stock_pipeline(tiny(kind))
    plain = core.KSampler().sample(**inputs)[0]["samples"]
    model_folder("loras").mkdir(parents=True, exist_ok=True)
    folders.write_lora(model_folder("loras") / "orbit.safetensors", pipeline.transformer, 1 / 256)
    model = node("SteerXLoadLora", model=inputs["model"], lora_name="orbit.safetensors", strength=1 / 256)[0]
    model = node("SteerXDynamicCFG", model=model, steps=folders.STEPS)[0]
    frames = core.VAEDecode().decode(vae, core.KSampler().sample(**inputs | {"model": model})[0])[0]
    expected = on_comfyuis_noise(comfy, pipeline, kind, inputs, use_dynamic_cfg=True)
    torch.testing.assert_close(frames, expected, atol=1e-4, rtol=0)
    assert torch.equal(core.KSampler().sample(**inputs)[0]["samples"], plain)


def test_misplaced_nodes_are_explained(core, node, wired, tiny_model):
    with pytest.raises(SteerXError, match="use SteerX Image to Video"):
        core.KSampler().sample(**wired("cogvideox-5b-i2v", image=False)[0])
    with pytest.raises(SteerXError, match="ComfyUI's own LoRA loader"):
        node("SteerXLoadLora", model=tiny_model, lora_name="orbit.safetensors", strength=1.0)
    with pytest.raises(SteerXError, match="only for CogVideoX"):
        node("SteerXDynamicCFG", model=wired("hunyuan")[0]["model"], steps=5)


def test_comfyui_grants_the_memory_and_one_expert_at_a_time_fills_it(comfy, node):
    folders.write_wan(model_folder("diffusers") / "wan", FlowMatchEulerDiscreteScheduler(), "2.2 14B")
    patcher = node("SteerXLoadVideoModel", model="wan")[0].clone()
    denoiser, network = patcher.model.video_model.denoiser, patcher.model.diffusion_model
    x, context, whole = torch.ones(1, 16, 1, 2, 2), torch.ones(1, 2, 4096), patcher.model_size()
    expected = [denoiser(x, torch.tensor([time]), context) for time in (900.0, 100.0)]
    patcher.load_device = CUDA
    loaded = comfy.model_management.LoadedModel(patcher)
    with Card(CUDA):
        loaded.model_load(whole - 1000)
        for index, time in enumerate((900.0, 100.0)):
            velocity = network(x.to(CUDA), torch.tensor([time]).to(CUDA), context.to(CUDA))
            torch.testing.assert_close(velocity.cpu(), expected[index])
            assert 0.9 * whole < on_card(denoiser) == on_card(denoiser.experts[index]) <= whole - 1000
        assert loaded.model_loaded_memory() == on_card(denoiser)
        assert not loaded.model_unload(whole // 10) and 0 < on_card(denoiser) <= 0.9 * whole
        loaded.model_load()
        assert on_card(denoiser) == on_card(denoiser.experts[1]) == whole
        assert loaded.model_unload() and on_card(denoiser) == 0


@pytest.mark.parametrize("kind", ["2.1", "2.2 5B"])
def test_the_tiny_decoder_computes_what_comfyuis_does(comfy, node, tmp_path, kind):
    from comfy.taesd.taehv import TAEHV

    folders.write_wan(model_folder("diffusers") / kind, FlowMatchEulerDiscreteScheduler(), kind)
    video_format = node("SteerXLoadVideoModel", model=kind)[0].model.video_model.format
    theirs, generator = TAEHV(video_format.channels), torch.Generator().manual_seed(0)
    for weight in theirs.parameters():
        weight.copy_(torch.randn(weight.shape, generator=generator) * 0.9 / max(100, weight[0].numel()) ** 0.5)
    save_file(theirs.state_dict(), tmp_path / "tae.safetensors")
    latent = 2 * torch.randn(1, video_format.channels, 3, 2, 3, generator=generator)
    frames = load_tiny_decoder(tmp_path / "tae.safetensors", video_format, torch.float32)(latent[0])
    assert frames.shape[0] == 9 and frames.std() > 0.02
    torch.testing.assert_close(frames, theirs.decode(latent)[0].movedim(0, -1).clamp(0, 1), atol=1e-5, rtol=0)
