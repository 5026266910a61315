"""The samplers under ComfyUI's memory management, while it takes a stand-in for an Apple GPU as its device."""

import itertools
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler

from comfyui_steerx.tests.card import MPS, Card, is_there, needs_gpu, on_card
from comfyui_steerx.tests.models import folders


@pytest.fixture
def mac(comfy, monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("ComfyUI is on a real GPU, where every other test of the samplers runs")

    @contextmanager
    def on_a_mac():
        memory = comfy.model_management
        memory.unload_all_models()
        with monkeypatch.context() as patch, Card(MPS):
            patch.setattr(memory, "cpu_state", memory.CPUState.MPS)
            patch.setattr(memory, "vram_state", memory.VRAMState.SHARED)
            patch.setattr(memory, "mac_version", lambda: (15, 0))
            patch.setattr(torch.mps, "empty_cache", lambda: None)
            yield
            memory.unload_all_models()

    return on_a_mac


@pytest.fixture
def two_experts(comfy, core, node, stock_inputs):
    """Loads a Wan 2.2 14B, and gives a sampler's inputs."""
    folder = Path(sys.modules["folder_paths"].get_folder_paths("diffusers")[0], "two experts")
    folders.write_wan(folder, FlowMatchEulerDiscreteScheduler(shift=3.0), "2.2 14B")

    def load():
        model, clip, vae = node("SteerXLoadVideoModel", model=folder.name)
        prompt = core.CLIPTextEncode().encode(clip, "orbit left")[0]
        return {"model": model, "vae": vae, "positive": prompt, "negative": prompt, "steps": 4, "cfg": 1.0}

    yield load
    shutil.rmtree(folder)


def test_all_particles_go_through_one_expert_before_the_next(mac, two_experts, steered, first_wins):
    settings = {"particles": 3, "strategy": "best-of-n", "reward": first_wins}
    expected, calls = steered(**two_experts(), **settings)[0], []
    with mac():
        inputs = two_experts()
        denoiser = inputs["model"].model.video_model.denoiser
        for index, expert in enumerate(denoiser.experts):
            expert.register_forward_pre_hook(
                lambda part, _, index=index: calls.append((index, on_card(part) == on_card(denoiser) > 0))
            )
        found = steered(**inputs, **settings)[0]
    assert denoiser.dtype == torch.bfloat16 and not is_there(found)
    assert [(call, len(list(run))) for call, run in itertools.groupby(calls)] == [((0, True), 6), ((1, True), 6)]
    assert (found - expected).norm() < 0.02 * expected.norm()


@pytest.mark.parametrize(("name", "strategy"), [("dpmpp_2m_cfg_pp", "auto"), ("dpmpp_2m_sde", "steerx")])
def test_a_native_model_is_paused_and_forked_there(mac, tiny_model, steered, model_calls, name, strategy):
    settings = {"sampler_name": name, "strategy": strategy, "particles": 3, "steps": 6}
    expected, twin = steered(**settings)
    model_calls.clear()
    with mac():
        model = tiny_model.clone()
        model.load_device = MPS
        found, report = steered(**settings, model=model)
    assert all(map(is_there, model_calls)) and not is_there(found)
    assert report.lineage == twin.lineage
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@needs_gpu
@pytest.mark.parametrize("strategy", ["auto", "steerx", "best-of-n"])
def test_a_gpus_memory_does_not_grow_with_the_particles(steered, strategy):
    def peak(particles):
        torch.cuda.reset_peak_memory_stats()
        steered(strategy=strategy, particles=particles, latent_image={"samples": torch.zeros(1, 16, 5, 32, 32)})
        return torch.cuda.max_memory_allocated()

    peak(2)  # loads the model
    few, many = peak(2), peak(8)
    assert 0 < many <= few + 16 * 5 * 32 * 32 * 4  # within one latent
