"""What is on the device while each part works."""

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch import nn

from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.models import sampling
from comfyui_steerx.steering.models.loading import load_model
from comfyui_steerx.steering.models.parts import working_memory
from comfyui_steerx.steering.models.residence import Residence, size_of
from comfyui_steerx.steering.models.video_model import Dtypes
from comfyui_steerx.tests.card import CUDA, MPS, Card, is_there, on_card, using
from comfyui_steerx.tests.models.folders import write_lora


def watched(model):
    """Each call of a part, as its name and the share of every part that is on the card, where that is not nothing."""
    experts = {f"expert {index}": expert for index, expert in enumerate(model.denoiser.experts)}
    parts, calls = {"text": model.text_encoder, "vae": model.vae, **experts}, []
    sizes = {name: size_of(part) for name, part in parts.items()}

    def watch(name, module):
        def note(*_):
            call = name, {other: on_card(part) / sizes[other] for other, part in parts.items() if on_card(part)}
            calls.extend([call] if calls[-1:] != [call] else [])

        module.register_forward_pre_hook(note)

    for name, part in parts.items():
        for module in (part.vae.encoder, part.vae.decoder) if name == "vae" else (part,):
            watch(name, module)
    return calls


def frames_of(host):
    return host.decode(host.prediction(host.advance(host.start(0), len(host.noise_levels) - 1, silent)))


@pytest.mark.parametrize("kind", ["mochi", "hunyuan", "cogvideox-5b-i2v"])
def test_only_the_working_part_is_on_the_device_and_no_more_of_it_than_fits(tiny, host_of, tmp_path, monkeypatch, kind):
    lora = write_lora(tmp_path / "lora.safetensors", load_model(tiny(kind), Dtypes()).denoiser.experts[0], 1)
    host = host_of(kind, steps=2, lora=lora)
    expected, calls, whole = frames_of(host), watched(host.model), size_of(host.model.denoiser)
    budget = whole - 5000
    monkeypatch.setattr(sampling, "free_memory", lambda _: sampling.RESERVE + working_memory(host.shape) + budget)
    with Card(MPS):
        frames = frames_of(host_of(kind, host.model, MPS, steps=2, lora=lora))
    torch.testing.assert_close(frames, expected, atol=1e-4, rtol=0)
    assert [name for name, _ in calls] == ["text", *["vae"] * kind.endswith("i2v"), "expert 0", "vae"]
    assert all(list(shares) == [name] for name, shares in calls)
    assert budget - 10_000 < calls[-2][1]["expert 0"] * whole <= budget


def test_wans_two_experts_take_turns(tiny_wan):
    model = load_model(tiny_wan(FlowMatchEulerDiscreteScheduler(shift=3.0), "2.2 14B"), Dtypes())
    calls = watched(model)
    with Card(MPS):
        host = sampling.SchedulerHost(model, "orbit", "", model.format.latent_shape(16, 16, 5), 4, 1.0, MPS)
        paused = host.advance(host.start(0), host.stages[0] - 1, silent)
        assert host.stages == [2] and calls[-1][0] == "expert 0"
        host.decode(host.prediction(host.advance(paused, 3, silent)))
    assert calls == [(name, {name: 1}) for name in ("text", "expert 0", "expert 1", "vae")]


def test_a_new_budget_moves_only_the_difference():
    part = nn.Sequential(*(nn.Linear(10, 10, bias=False) for _ in range(4)), nn.LayerNorm(10)).requires_grad_(False)
    part[1].weight = part[0].weight
    x, homes, residence = torch.ones(1, 10), list(part.parameters()), Residence()
    expected = part(x)
    with Card(MPS):
        residence.place(part, MPS, 500)
        first = part[0].weight
        for budget, size in [(10**6, 1280), (900, 880), (0, 80)]:
            residence.place(part, MPS, budget)
            assert on_card(part) == residence.size == size and (part[1].weight is first) == (budget > 0)
            assert torch.equal(part(x.to(MPS)).cpu(), expected)
        residence.clear()
    assert all(now is home for now, home in zip(part.parameters(), homes, strict=True))


@pytest.mark.parametrize("kind", ["mochi", "hunyuan", "cogvideox-2b", "cogvideox-1.5-i2v", "wan"])
@pytest.mark.parametrize("device", [CUDA, MPS], ids=["cuda before Ampere", "mps"])
def test_the_command_samples_in_the_half_precision_of_its_device(host_of, monkeypatch, kind, device):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    monkeypatch.setattr(sampling, "free_memory", lambda _: 0)  # so that every linear layer is streamed
    changes = {"steps": 1, "cfg": 1.0, "width": 16, "height": 16}
    expected = frames_of(host_of(kind, **changes))
    with using(device):
        host = host_of(kind, None, device, **changes)
        frames = frames_of(host)
    overflows = kind in ("mochi", "hunyuan")
    assert host.model.denoiser.dtype == (torch.bfloat16 if device == MPS or overflows else torch.float16)
    assert not is_there(frames) and (frames - expected).abs().mean() < 0.01
