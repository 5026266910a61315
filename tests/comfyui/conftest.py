"""A real ComfyUI in this process, and Rooms in the layout of ComfyUI's own Wan."""

import importlib
import itertools
import re
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.nodes.job import Job
from comfyui_steerx.nodes.replay import GuiderHost
from comfyui_steerx.nodes.stages import stretches
from comfyui_steerx.steering.models.loading import ROOMS
from comfyui_steerx.steering.rewards.score import Score
from comfyui_steerx.tests.comfyui import tiny


@pytest.fixture(scope="session")
def native_rooms():
    return tiny.native_rooms(ROOMS)


@pytest.fixture(scope="session")
def comfy(comfyui_path, tmp_path_factory):
    sys.path.insert(0, str(comfyui_path))
    args = importlib.import_module("comfy.cli_args").args
    args.cpu, args.base_directory = not torch.cuda.is_available(), str(tmp_path_factory.mktemp("comfyui"))
    importlib.import_module("nodes")
    return sys.modules["comfy"]


@pytest.fixture(autouse=True)
def as_comfyui_runs_nodes():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="session")
def core(comfy):
    """ComfyUI's own node classes, by name."""
    extras = ["model_advanced", "easycache", "hunyuan", "wan", "lt", "custom_sampler"]
    modules = [*(f"comfy_extras.nodes_{name}" for name in extras), "nodes"]
    return SimpleNamespace(**{k: v for name in modules for k, v in vars(importlib.import_module(name)).items()})


@pytest.fixture(scope="session")
def load(comfy, core):
    """Writes tiny checkpoints among ComfyUI's models, and reads them with its loader nodes."""
    models = Path(core.folder_paths.models_dir)

    @cache
    def model(kind, seed=0):
        if kind in ("ltx2", "h3") and not hasattr(core, "LTXVConcatAVLatent"):
            pytest.skip("this ComfyUI has no models with sound")
        tiny.write_denoiser(kind, models / "diffusion_models" / f"{kind}{seed}.safetensors", seed)
        return core.UNETLoader().load_unet(f"{kind}{seed}.safetensors", "default")[0]

    @cache
    def vae(kind):
        tiny.write_vae(kind, models / ("vae_approx" if "tae" in kind else "vae") / f"{kind}.safetensors")
        if kind == "ltx":  # it comes inside a checkpoint, whose loader alone reads its size from the metadata
            weights, metadata = comfy.utils.load_torch_file(str(models / "vae/ltx.safetensors"), return_metadata=True)
            return comfy.sd.VAE(weights, metadata=metadata)
        return core.VAELoader().load_vae(f"{kind}.safetensors")[0]

    def with_lora(model, seed):
        tiny.write_lora(models / "loras" / f"{seed}.safetensors", seed=seed)
        patched = core.LoraLoaderModelOnly().load_lora_model_only(model, f"{seed}.safetensors", 1.0)[0]
        assert patched.patches
        return patched

    return SimpleNamespace(model=model, vae=vae, with_lora=with_lora)


@pytest.fixture(scope="session")
def node(comfy):
    def call(name, **inputs):
        result = NODE_CLASS_MAPPINGS[name]().execute(**inputs)
        return result["result"] if isinstance(result, dict) else result

    return call


class PlainVae:
    """Shows three channels of a latent as frames."""

    latent_channels, latent_dim = 16, 3

    def decode(self, latent):
        return latent[:, :3].movedim(1, -1).sigmoid()


@pytest.fixture(scope="session")
def tiny_model(comfy, native_rooms):
    """One block of Rooms, through ComfyUI's own loader."""
    weights = {name: t for name, t in native_rooms.items() if not re.match(r"blocks\.[1-9]", name)}
    return comfy.sd.load_diffusion_model_state_dict(weights)


@pytest.fixture
def stock_inputs(tiny_model):
    generator = torch.Generator().manual_seed(0)
    positive, negative = ([[torch.randn(1, 4, 4096, generator=generator), {}]] for _ in range(2))
    latent = {"samples": torch.zeros(1, 16, 2, 4, 4)}
    return {
        "model": tiny_model, "seed": 5, "steps": 10, "cfg": 2.0, "sampler_name": "euler", "scheduler": "simple",
        "positive": positive, "negative": negative, "latent_image": latent, "denoise": 1.0,
    }  # fmt: skip


@pytest.fixture
def steering_inputs():
    def brightness(frames, progress):
        return Score(float(frames.mean()))

    return {"vae": PlainVae(), "particles": 2, "strategy": "auto", "reward": brightness}


@pytest.fixture
def samplers(comfy):
    assert len(comfy.samplers.KSampler.SAMPLERS) >= 42
    return comfy.samplers.KSampler.SAMPLERS


@pytest.fixture
def stock(core, stock_inputs):
    return lambda **changes: core.KSampler().sample(**stock_inputs | changes)[0]["samples"]


@pytest.fixture
def steered(node, stock_inputs, steering_inputs):
    def run(**changes):
        latent, report = node("SteerXKSampler", **stock_inputs | steering_inputs | changes)
        return latent["samples"], report

    return run


@pytest.fixture
def custom_inputs(comfy, core, stock_inputs):
    def inputs(name="euler", **changes):
        model = stock_inputs["model"]
        return {
            "noise": core.Noise_RandomNoise(5),
            "guider": core.CFGGuider.execute(model, stock_inputs["positive"], stock_inputs["negative"], 2.0)[0],
            "sampler": comfy.samplers.sampler_object(name),
            "sigmas": core.BasicScheduler.execute(model, "simple", 10, 1.0)[0],
            "latent_image": stock_inputs["latent_image"],
        } | changes

    return inputs


@pytest.fixture
def guider_host(custom_inputs):
    def make(name, stages=(), **changes):
        noise, guider, sampler, sigmas, latent = custom_inputs(name, **changes).values()
        job = Job(noise, sampler, stretches(guider, lambda model: sigmas, stages), latent)
        return GuiderHost(job, lambda x0: None)

    return make


@pytest.fixture
def model_calls(tiny_model):
    calls = []
    hook = tiny_model.model.diffusion_model.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0]))
    yield calls
    hook.remove()


@pytest.fixture
def first_wins():
    scores = itertools.count(0, -1)
    return lambda frames, progress: Score(next(scores))


@pytest.fixture
def last_wins():
    scores = itertools.count()
    return lambda frames, progress: Score(next(scores))
