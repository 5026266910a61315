"""The sampler nodes with no ComfyUI, on a guider and a sampler of a few lines."""

import json
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.chart import verdict
from comfyui_steerx.steering.evidence import CHOSEN
from comfyui_steerx.steering.rewards.score import Score
from comfyui_steerx.steering.search.strategies import Settings


@dataclass
class Noise:
    seed: int

    def generate_noise(self, latent):
        return torch.randn(latent["samples"].shape, generator=torch.Generator().manual_seed(self.seed))


class Guider:
    """The exact flow model of unit Gaussian data."""

    def __init__(self):
        self.model_patcher = self.model = self.inner_model = self.diffusion_model = self.model_config = self
        self.unet_config, self.latent_format = {}, None
        self.model_sampling = SimpleNamespace(noise_scaling=lambda sigma, noise, x0: sigma * noise + (1 - sigma) * x0)

    def get_model_object(self, name):
        return getattr(self, name)

    def process_latent_out(self, latent):
        return latent

    def __call__(self, x, sigma, model_options, seed):
        return x * (1 - sigma) / ((1 - sigma) ** 2 + sigma**2)

    def sample(self, noise, latent, sampler, sigmas, denoise_mask, callback, disable_pbar, seed):
        return sampler.sample(
            self, sigmas, {"model_options": {}, "seed": seed}, callback, noise, latent, denoise_mask, True
        )


class Euler:
    def sample(self, model, sigmas, extra_args, callback, noise, latent, mask, quiet):
        x = model.model_sampling.noise_scaling(sigmas[0], noise, latent)
        for i, sigma in enumerate(sigmas[:-1]):
            x0 = model(x, sigma, **extra_args)
            if callback:
                callback(i, x0, x, len(sigmas) - 1)
            x = x0.lerp(x, sigmas[i + 1] / sigma)
        return x


@pytest.fixture
def sample(node):
    def run(**inputs):
        vae = SimpleNamespace(latent_channels=3, latent_dim=3, decode=lambda latent: latent.movedim(1, -1).sigmoid())
        parts = {
            "noise": Noise(1),
            "guider": Guider(),
            "sampler": Euler(),
            "sigmas": torch.linspace(1, 0, 21),
            "vae": vae,
        }
        parts["reward"] = lambda frames, progress: Score(float(frames[..., 2].mean()))
        return node("SteerXSamplerCustom", latent_image={"samples": torch.zeros(1, 3, 3, 2, 3)}, **parts | inputs)

    return run


def test_steering_raises_the_reward(sample):
    def blueness(particles):
        return sum(sample(noise=Noise(seed), particles=particles)[0]["samples"][:, 2].mean() for seed in range(10)) / 10

    assert blueness(4) > blueness(1) + 0.2


def test_the_report_tells_the_ancestry_in_words_and_in_a_picture(node, sample):
    report = sample(particles=3, strategy="steerx")[2]
    image, text = node("SteerXReport", report=report)
    checkpoints = json.loads(text)["checkpoints"]
    assert [checkpoint["step"] for checkpoint in checkpoints] == [3, 7, 19]
    for before, after in pairwise(checkpoints):
        assert after["candidates"][after["chosen"]]["parent"] == before["chosen"]

    pixels = (image[0] * 255).round().byte()
    assert (pixels == torch.tensor(list(bytes.fromhex(CHOSEN[1:])))).all(-1).any()
    rows = pixels.numpy().tobytes()
    for look in (look for round_ in report.rounds for look in round_.looks):
        assert look.stills[0, 64, 8:].numpy().tobytes() in rows  # every candidate is pictured


@pytest.mark.parametrize("particles", [1, 8])
def test_the_picture_stays_a_readable_size(node, sample, particles):
    image, _ = node("SteerXReport", report=sample(particles=particles, sigmas=torch.linspace(1, 0, 7))[2])
    assert 700 < image.shape[2] < 2600 and image.shape[1] < 6000


def test_the_paper_settings_default_to_the_papers(node):
    assert node("SteerXPaperSettings") == (Settings(0.27, True, "max", "early", 2, "multinomial"),)
    changed = {"lambda": 10, "lambda_unit": "raw", "schedule": "explicit", "explicit_steps": "[3, 7 9]"}
    assert node("SteerXPaperSettings", **changed) == (Settings(10, False, schedule=(3, 7, 9)),)
    with pytest.raises(SteerXError, match="whole numbers"):
        node("SteerXPaperSettings", schedule="explicit", explicit_steps="0.2")


def test_settings_that_are_not_used_are_reported(sample):
    assert "for steerx, not auto" in sample(settings=Settings())[2].warnings[0]


def test_the_rigidity_node_passes_its_setting_on(node):
    assert [node("SteerXRigidityReward", camera=camera)[0].camera for camera in ("moving", "still")] == [
        "moving",
        "still",
    ]


@pytest.mark.parametrize(("wants_travel", "words"), [(True, "-1.000 (no parallax)"), (False, "-1.000")])
def test_a_card_calls_a_still_camera_a_fault_only_if_travel_was_asked_for(sample, wants_travel, words):
    report = sample(reward=lambda frames, progress: Score(-1.0, "no_parallax", wants_travel=wants_travel))[2]
    assert {verdict(look) for round_ in report.rounds for look in round_.looks} == {words}
