"""The command's sampler against diffusers' own pipeline."""

import pytest
import torch
from diffusers import AutoencoderKLWan, FlowMatchEulerDiscreteScheduler, UniPCMultistepScheduler, WanPipeline

from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.models.loading import load_model
from comfyui_steerx.steering.models.sampling import SchedulerHost
from comfyui_steerx.steering.models.video_model import Dtypes

EULER = FlowMatchEulerDiscreteScheduler(shift=3.0)
NOISY = FlowMatchEulerDiscreteScheduler(shift=3.0, stochastic_sampling=True)
UNIPC = UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0)


def host_of(folder, size=32):
    model = load_model(folder, Dtypes())
    shape = model.format.latent_shape(2 * size, size, 5)
    return SchedulerHost(model, " Orbit  left", "ball", shape, 6, 3.0, torch.device("cpu"))


@pytest.mark.parametrize(("scheduler", "kind"), [(EULER, "2.1"), (UNIPC, "2.1"), (UNIPC, "2.2 14B"), (UNIPC, "2.2 5B")])
def test_a_paused_particle_gives_the_stock_pipelines_frames(tiny_wan, scheduler, kind):
    folder = tiny_wan(scheduler, kind)
    expected = WanPipeline.from_pretrained(folder, torch_dtype=torch.float32)(
        " Orbit  left", "ball", 32, 64, 5, 6, 3.0, generator=torch.Generator().manual_seed(4), output_type="pt"
    ).frames[0]
    host = host_of(folder)
    paused = host.advance(host.start(4), 2, silent)
    host.advance(paused, 5, silent)  # must leave `paused` as it was
    frames = host.decode(host.prediction(host.advance(paused, 5, silent)))
    assert expected.std() > 0.02
    torch.testing.assert_close(frames, expected.movedim(1, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("scheduler", [EULER, UNIPC])
def test_a_fork_is_the_prediction_noised_afresh(tiny_wan, scheduler):
    host = host_of(tiny_wan(scheduler), 128)
    assert not host.stochastic
    parent = host.advance(host.start(4), 3, silent)
    fork, sigma = host.fork(parent, 9, renoise=True), host.noise_levels[4]
    torch.testing.assert_close(fork.x, (1 - sigma) * host.prediction(parent) + sigma * host.start(9).x)
    assert host.advance(fork, 5, silent).scheduler.step_index == 6


def test_the_gentlest_fork_is_an_euler_step_and_a_gentle_one_adds_its_share_of_noise(tiny_wan):
    host = host_of(tiny_wan(EULER), 128)
    parent = host.advance(host.start(4), 3, silent)
    stepped, sigma = host.advance(parent, 4, silent).x, host.noise_levels[4]
    torch.testing.assert_close(host.fork(parent, 9, renoise=1e-7).x, stepped)
    clean = (1 - sigma) * host.prediction(parent)
    expected = clean + 0.8 * (stepped - clean) + 0.6 * sigma * host.start(9).x
    torch.testing.assert_close(host.fork(parent, 9, renoise=0.6).x, expected)


def test_copies_part_under_a_stochastic_scheduler(tiny_wan):
    host = host_of(tiny_wan(NOISY))
    assert host.stochastic
    parent = host.advance(host.start(4), 2, silent)
    copies = [host.fork(parent, seed, renoise=False) for seed in (1, 1, 2)]
    assert all(torch.equal(host.prediction(copy), host.prediction(parent)) for copy in copies)
    first, again, other = (host.advance(copy, 5, silent).x for copy in copies)
    assert torch.equal(first, again) and not torch.allclose(first, other)


def test_the_large_vae_of_wan_5b_works_in_tiles(tiny_wan):
    folder, latent = tiny_wan(UNIPC, "2.2 5B"), torch.randn(1, 48, 2, 2, 20, generator=torch.Generator().manual_seed(0))
    stock = AutoencoderKLWan.from_pretrained(folder / "vae")
    whole = stock.decode(latent).sample
    stock.enable_tiling()
    video = load_model(folder, Dtypes()).vae.decode(latent)
    torch.testing.assert_close(video, stock.decode(latent).sample, atol=1e-4, rtol=0)
    assert video.shape == whole.shape and not torch.allclose(video, whole, atol=1e-3)
