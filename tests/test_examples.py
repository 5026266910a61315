"""The worked examples of docs/architecture.md, each run as the module that its first line names."""

import json
import re
import shutil
import sys
from types import ModuleType

import diffusers
import pytest
import torch

from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.flight import Flight
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render.film import film
from comfyui_steerx.steering.models import loading
from comfyui_steerx.steering.models.request import Request, make_host
from comfyui_steerx.steering.rewards.camera_motion import CameraMotion
from comfyui_steerx.tests.models import folders


@pytest.fixture
def example(checkout, monkeypatch):
    page = (checkout / "docs/architecture.md").read_text(encoding="utf-8")
    sources = dict(re.findall(r"```python\n# (\S+)\.py\n(.*?)```", page, re.DOTALL))

    def imported(path):
        module = ModuleType(f"comfyui_steerx.{path.replace('/', '.')}")
        module.__package__ = module.__name__.rpartition(".")[0]
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(sources[path], vars(module))  # noqa: S102
        return module

    return imported


@pytest.fixture(scope="module")
def clip():
    return traced_clip("orbit", 0)


def test_the_reward_and_its_node_find_a_flash(example, clip):
    example("steering/rewards/flicker")
    (reward,) = example("nodes/flicker").FlickerReward().execute()
    flashed = clip.frames.clone()
    flashed[5] = flashed[5] / 2
    assert reward(flashed).value < reward(clip.frames).value - 0.2
    assert reward(flashed).curve.argmin() in (5, 6)


def test_the_reconstructor_serves_a_reward_and_redraws_its_clip(example, clip):
    known = example("reconstruction/known").Known(clip.cameras, clip.depth)
    assert CameraMotion("orbit", "either", 10, known)(clip.frames).value == pytest.approx(0)
    scene = known(clip.frames)
    middle = list(film(scene, Flight(3), torch.device("cpu"), silent))[1]
    assert (middle.colour - scene.images[len(scene.images) // 2] / 255).square().mean() < 10**-2.5  # 25 dB


@torch.no_grad()
def test_the_model_family_gives_its_pipelines_frames(example, tmp_path, monkeypatch):
    example("steering/models/skyreels")
    monkeypatch.setitem(loading.FAMILIES, "SkyReelsV2Pipeline", "skyreels")
    scheduler = diffusers.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=8)
    folder = folders.write_wan(tmp_path / "model", scheduler)
    shutil.rmtree(folder / "transformer")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = diffusers.SkyReelsV2Transformer3DModel(
            num_attention_heads=1, attention_head_dim=24, ffn_dim=16, num_layers=1
        )
    network.save_pretrained(folder / "transformer")
    index = json.loads((folder / loading.INDEX).read_text())
    index |= {"_class_name": "SkyReelsV2Pipeline", "transformer": ["diffusers", type(network).__name__]}
    (folder / loading.INDEX).write_text(json.dumps(index))

    size = folders.WIDTH, folders.HEIGHT, folders.frames_of("skyreels")
    request = Request(str(folder), folders.PROMPT, folders.NEGATIVE, *size, folders.STEPS, folders.CFG)
    host = make_host(request, torch.device("cpu"))
    frames = host.decode(host.prediction(host.advance(host.start(folders.SEED), folders.STEPS - 1, silent)))
    monkeypatch.setattr("diffusers.pipelines.skyreels_v2.pipeline_skyreels_v2.prompt_clean", str)  # it needs ftfy
    expected = folders.stock_frames(folders.stock_pipeline(folder), "skyreels")
    torch.testing.assert_close(frames, expected, atol=1e-4, rtol=0)
