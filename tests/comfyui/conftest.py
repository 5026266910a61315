"""A real ComfyUI in this process, and Rooms in the layout of ComfyUI's own Wan."""

import importlib
import itertools
import re
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.nodes.job import Job
from comfyui_steerx.nodes.replay import GuiderHost
from comfyui_steerx.nodes.stages import stretches
from comfyui_steerx.steering.models.loading import ROOMS
from comfyui_steerx.steering.rewards.score import Score

NATIVE_NAMES = {
    r"condition_embedder\.time_embedder\.linear_1": "time_embedding.0",
    r"condition_embedder\.time_embedder\.linear_2": "time_embedding.2",
    r"condition_embedder\.text_embedder\.linear_1": "text_embedding.0",
    r"condition_embedder\.text_embedder\.linear_2": "text_embedding.2",
    r"condition_embedder\.time_proj": "time_projection.1",
    r"^scale_shift_table": "head.modulation",
    r"scale_shift_table": "modulation",
    r"^proj_out": "head.head",
    r"attn1": "self_attn",
    r"attn2": "cross_attn",
    r"to_out\.0": "o",
    r"to_([qkv])": r"\1",
    r"ffn\.net\.0\.proj": "ffn.0",
    r"ffn\.net\.2": "ffn.2",
    r"norm2": "norm3",
}


@pytest.fixture(scope="session")
def native_rooms():
    """The state dict of the Rooms transformer under Wan's original names."""
    weights = {}
    for name, tensor in load_file(ROOMS / "transformer/diffusion_pytorch_model.safetensors").items():
        for pattern, replacement in NATIVE_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    return weights


@pytest.fixture(scope="session")
def comfy(comfyui_path, tmp_path_factory):
    sys.path.insert(0, str(comfyui_path))
    args = importlib.import_module("comfy.cli_args").args
    args.cpu, args.base_directory = True, str(tmp_path_factory.mktemp("comfyui"))
    importlib.import_module("nodes")
    importlib.import_module("comfy_extras.nodes_custom_sampler")
    return sys.modules["comfy"]


@pytest.fixture(autouse=True)
def as_comfyui_runs_nodes():
    with torch.inference_mode():
        yield


@pytest.fixture(scope="session")
def core(comfy):
    """ComfyUI's own node classes, by name."""
    return SimpleNamespace(**(vars(sys.modules["comfy_extras.nodes_custom_sampler"]) | vars(sys.modules["nodes"])))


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
