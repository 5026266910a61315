"""A batch is searched item by item, and the report's seed gives each winner again in the stock nodes."""

import json

import pytest
import torch

from comfyui_steerx.nodes.latents import streams
from comfyui_steerx.steering.search.strategies import Settings


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


BATCH = {"samples": torch.zeros(3, 16, 2, 4, 4)}


def test_one_particle_is_the_stock_batch(stock, steered):
    inputs = {"latent_image": BATCH, "sampler_name": "euler_ancestral"}
    samples, report = steered(**inputs, particles=1)
    assert torch.equal(samples, stock(**inputs)) and report.stock_seed == 5


@pytest.mark.parametrize("name", ["euler", "euler_ancestral"])
@pytest.mark.parametrize("extra", [{}, {"batch_index": [4, 2, 2]}], ids=["plain", "batch_index"])
def test_each_items_stock_seed_gives_its_winner(core, stock, steered, name, extra):
    latent = {"samples": randn(3, 16, 2, 4, 4), "noise_mask": randn(3, 1, 2, 4, 4).gt(0).float()} | extra
    inputs = {"sampler_name": name, "denoise": 0.8, "steps": 4}
    samples, reports = steered(**inputs, latent_image=latent, strategy="best-of-n", particles=3)
    assert reports[0].seed == 5 and any(report.stock_seed != report.seed for report in reports)
    for index, report in enumerate(reports):
        (item,) = core.LatentFromBatch().frombatch(latent, index, 1)
        assert torch.equal(samples[[index]], stock(**inputs, latent_image=item, seed=report.stock_seed))


def test_a_lone_item_keeps_its_batch_index(stock, steered, last_wins):
    latent = {"samples": torch.zeros(1, 16, 2, 4, 4), "batch_index": [2]}
    samples, report = steered(latent_image=latent, strategy="best-of-n", reward=last_wins)
    assert report.stock_seed != 5 and torch.equal(samples, stock(latent_image=latent, seed=report.stock_seed))


def test_a_survivor_has_a_stock_seed_and_a_fork_has_none(stock, steered, first_wins):
    samples, report = steered(reward=first_wins)
    assert torch.equal(samples, stock(seed=report.stock_seed))
    assert steered(strategy="steerx", settings=Settings(schedule=(4,)))[1].stock_seed is None


def test_without_noise_no_other_seed_is_promised(core, node, custom_inputs, steering_inputs, last_wins):
    inputs = custom_inputs("euler_ancestral", noise=core.Noise_EmptyNoise())
    steering = steering_inputs | {"strategy": "best-of-n", "reward": last_wins}
    assert node("SteerXSamplerCustom", **inputs, **steering)[2].stock_seed is None


def test_each_item_gets_its_own_row_of_the_conditioning(core, load, stock, steered):
    def conditioning(rows):
        image = {"concat_latent_image": randn(3, 16, 2, 4, 4)[rows], "concat_mask": torch.zeros(1, 1, 2, 4, 4)}
        return {"positive": [[randn(3, 4, 4096)[rows], image]], "negative": [[randn(1, 4, 4096), image]]}

    inputs = {"model": load.model("wan_i2v"), "steps": 3}
    samples, reports = steered(**inputs, **conditioning([0, 1, 2]), latent_image=BATCH, strategy="best-of-n")
    for index, report in enumerate(reports):
        (item,) = core.LatentFromBatch().frombatch(BATCH, index, 1)
        expected = stock(**inputs, **conditioning([index]), latent_image=item, seed=report.stock_seed)
        assert torch.equal(samples[[index]], expected)


def test_a_batch_with_sound_keeps_each_items_streams_together(core, load, stock, steered, steering_inputs):
    inputs = {"model": load.model("ltx2"), "positive": [[randn(1, 4, 64), {}]], "cfg": 1.0, "steps": 3}
    inputs["negative"], steering_inputs["vae"].latent_channels = inputs["positive"], 128
    video = {"samples": randn(2, 128, 2, 2, 2), "noise_mask": torch.eye(2).view(2, 1, 2, 1, 1)}
    sound = {"samples": randn(2, 8, 6, 16)}
    samples, reports = steered(
        **inputs, latent_image=core.LTXVConcatAVLatent.execute(video, sound)[0], strategy="best-of-n"
    )
    for index, report in enumerate(reports):
        item = core.LTXVConcatAVLatent.execute(
            *(core.LatentFromBatch().frombatch(x, index, 1)[0] for x in (video, sound))
        )
        expected = stock(**inputs, latent_image=item[0], seed=report.stock_seed)
        assert all(torch.equal(a[[index]], b) for a, b in zip(streams(samples), streams(expected), strict=True))


def test_every_item_is_reported_under_one_progress_bar(comfy, node, steered, model_calls, monkeypatch):
    shares = []
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda value, total, *_, **__: shares.append(value / total))
    _, reports = steered(latent_image=BATCH, cfg=1.0)
    assert shares == sorted(shares) and shares[-1] == 1
    assert [len(x) for x in model_calls] == [1] * sum(report.model_calls for report in reports)
    image, text = node("SteerXReport", report=reports)
    parts = [node("SteerXReport", report=report) for report in reports]
    assert json.loads(text) == [json.loads(text) for _, text in parts]
    assert len({report.seed for report in reports}) == 3
    last = parts[-1][0]
    assert torch.equal(image[:, -last.shape[1] :, : last.shape[2]], last)
