"""Long nodes under Cancel, a full disk, and many runs in one process."""

import gc
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from comfyui_steerx import NODE_CLASS_MAPPINGS
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.tests.faults.conftest import full_disk


@pytest.fixture(scope="module")
def call(node):
    """A node with its widgets' defaults."""

    def run(name, **inputs):
        kind = NODE_CLASS_MAPPINGS[name]
        widgets = {
            key: spec["default"] for key, (_, spec) in kind.INPUT_TYPES()["required"].items() if "default" in spec
        }
        return node(name, **{key: [v] if kind.INPUT_IS_LIST else v for key, v in (widgets | inputs).items()})

    return run


@pytest.fixture(scope="module")
def frames():
    return traced_clip("orbit", 0, frames=6, width=128, height=96).frames


@pytest.fixture(scope="module")
def rooms(node):
    return node("SteerXLoadVideoModel", model="rooms")


def files(comfy):
    return sorted(file for file in Path(sys.modules["folder_paths"].base_path).rglob("*") if file.is_file())


@pytest.mark.parametrize("name", ["ScoreClips", "Reconstruct", "FitSplats", "Render", "SaveScene", "Preview"])
def test_cancel_is_heard_at_any_stage_and_leaves_no_file(comfy, call, frames, traced_scene, monkeypatch, name):
    inputs = {"images": frames} if name in ("ScoreClips", "Reconstruct") else {"scene": traced_scene}
    inputs |= {"FitSplats": {"steps": 3}, "SaveScene": {"colmap": True, "point_sequence": True}}.get(name, {})
    memory, ticks = comfy.model_management, []
    check = memory.throw_exception_if_processing_interrupted

    def run(cancel_at):
        def counted():
            ticks.append(memory.interrupt_current_processing(len(ticks) == cancel_at))
            check()

        ticks.clear()
        monkeypatch.setattr(memory, "throw_exception_if_processing_interrupted", counted)
        call(f"SteerX{name}", **inputs)

    run(None)
    total, before = len(ticks), files(comfy)
    assert total >= 2
    for tick in sorted({0, total // 3, 2 * total // 3, total - 1}):
        with pytest.raises(memory.InterruptProcessingException):
            run(tick)
        assert len(ticks) == tick + 1 and files(comfy) == before


def test_cancel_is_heard_inside_a_diffusers_model_which_then_works_as_before(comfy, core, rooms):
    model, clip, vae = rooms
    prompt, latent = core.CLIPTextEncode().encode(clip, "orbit")[0], {"samples": torch.ones(1, 16, 2, 4, 4)}
    parts = model.model.video_model
    jobs = {
        parts.text_encoder: lambda: core.CLIPTextEncode().encode(clip, "orbit")[0][0][0],
        parts.denoiser: lambda: core.KSampler().sample(model, 0, 1, 1, "euler", "simple", prompt, prompt, latent)[0],
        parts.vae.vae.decoder: lambda: vae.decode(latent["samples"]),
    }
    for part, job in jobs.items():
        expected = job()
        with (
            part.register_forward_pre_hook(lambda *_: comfy.model_management.interrupt_current_processing()),
            part.register_forward_hook(lambda *_: pytest.fail("it ran to its end")),
            pytest.raises(comfy.model_management.InterruptProcessingException),
        ):
            job()
        torch.testing.assert_close(job(), expected, atol=0, rtol=0)


def test_a_full_disk_costs_the_sampler_only_its_picture(comfy, steered, stock, first_wins, caplog):
    before = files(comfy)
    with full_disk(1000):
        samples, _ = steered(reward=first_wins)
    assert torch.equal(samples, stock()) and files(comfy) == before and "cannot write in" in caplog.text


def test_what_would_not_fit_in_memory_is_refused_at_once(call, rooms, traced_scene):
    for width, height, count in [(1280, 720, 121), (1344, 768, 125), (3840, 2160, 5)]:
        (latent, _) = call("SteerXEmptyLatent", model=rooms[0], width=width, height=height, frames=count)
        assert latent["samples"].shape[3:] == (height // 8, width // 8)
    with pytest.raises(SteerXError, match=r"^SteerX Empty Latent: 1025 frames of 4096 x 4096 are too many"):
        call("SteerXEmptyLatent", model=rooms[0], width=4096, height=4096, frames=1025)
    huge = replace(traced_scene, cameras=replace(traced_scene.cameras, width=3840, height=2160))
    with pytest.raises(SteerXError, match=r"^SteerX Render: 1024 frames of 3840 x 2160 are too many"):
        call("SteerXRender", scene=huge, frames=1024)
    with pytest.raises(SteerXError, match=r"^SteerX Render: frames must be from 0 to"):
        call("SteerXRender", scene=traced_scene, frames=10**9)


def alive():
    """How many tensors there are, and how many objects of the pack's own kinds."""
    gc.collect()
    kinds = list(map(type, gc.get_objects()))
    own = sum(str(getattr(kind, "__module__", "")).startswith("comfyui_steerx") for kind in kinds)
    return sum(issubclass(kind, torch.Tensor) for kind in kinds), own


def test_runs_leave_nothing_alive(call, steered, frames):
    def run(seed):
        call("SteerXReport", report=steered(seed=seed, steps=4, reward=None)[1])
        clip = frames.roll(seed, 3)
        call("SteerXScoreClips", images=clip)
        (scene,) = call("SteerXReconstruct", images=clip)
        call("SteerXRender", scene=scene, frames=2)

    run(0)
    before = alive()
    for seed in (1, 2):
        run(seed)
    assert alive() == before


def test_a_scene_that_was_made_in_inference_mode_is_fitted_there(call, frames):
    def error(scene):
        return (call("SteerXRender", scene=scene)[0] - frames).square().mean()

    (scene,) = call("SteerXReconstruct", images=frames.clone())
    assert scene.gaussians.means.is_inference()
    assert error(call("SteerXFitSplats", scene=scene, steps=30)[0]) < 0.7 * error(scene)


@pytest.mark.parametrize("name", ["ScoreClips", "Reconstruct"])
def test_frames_that_are_no_clip_are_named(call, frames, name):
    for images, message in [
        (frames[:1], "at least 2 frames|single frame"),
        (frames[:0], ""),
        (frames * torch.nan, "NaN"),
    ]:
        with pytest.raises(SteerXError, match=f"^SteerX {NODE_CLASS_MAPPINGS[f'SteerX{name}'].TITLE}: .*({message})"):
            call(f"SteerX{name}", images=images)
