"""Chains of models against chains of ComfyUI's own sampler nodes."""

import itertools

import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.search.strategies import STRATEGIES, Settings


@pytest.fixture(scope="module")
def experts(core, load):
    """The high-noise model bare and with a LoRA, and the low-noise one with another LoRA and another shift."""
    high, low = load.model("wan", 1), load.model("wan", 2)
    models = [(high, 5.0), (load.with_lora(high, 1), 5.0), (load.with_lora(low, 2), 4.0)]
    return [core.ModelSamplingSD3().patch(model, shift)[0] for model, shift in models]


@pytest.fixture(params=["lightning", "three models"])
def links(request, experts):
    """The steps, and each stock node's model, cfg, start and seed."""
    if request.param == "lightning":
        return 4, [(experts[1], 1.0, 0, 5), (experts[2], 1.0, 2, 0)]
    return 8, [(experts[0], 3.5, 0, 5), (experts[1], 1.0, 2, 7), (experts[2], 1.5, 5, 9)]


@pytest.fixture
def chain(node, links):
    """The SteerX KSampler's inputs for these links."""
    steps, ((model, cfg, _, _), *later) = links
    stages = ()
    for each, scale, start, seed in later:
        (stages,) = node("SteerXStage", model=each, cfg=scale, start_at_step=start, sampler_seed=seed, stages=stages)
    return {"model": model, "cfg": cfg, "steps": steps, "stages": stages}


@pytest.fixture
def stock_chain(core, stock_inputs, links):
    def run(sampler_name="euler", seed=5, latent_image=stock_inputs["latent_image"]):
        steps, nodes = links
        ends = [*(start for _, _, start, _ in nodes[1:]), 10_000]
        for (model, cfg, start, own_seed), end in zip(nodes, ends, strict=True):
            (latent_image,) = core.KSamplerAdvanced().sample(
                model, "disable" if start else "enable", own_seed if start else seed, steps, cfg, sampler_name,
                "simple", stock_inputs["positive"], stock_inputs["negative"], latent_image, start, end,
                "enable" if end < steps else "disable",
            )  # fmt: skip
        return latent_image["samples"]

    return run


@pytest.fixture
def loads(comfy, monkeypatch):
    """What would be loaded in turn onto a device with room for one model."""
    order, load_models = [], comfy.model_management.load_models_gpu

    def noted(models, *arguments, **options):
        order.extend(model for model in models if not order or model is not order[-1])
        return load_models(models, *arguments, **options)

    monkeypatch.setattr(comfy.model_management, "load_models_gpu", noted)
    return order


def test_one_particle_and_a_survivor_are_the_stock_chain(samplers, chain, stock_chain, steered, first_wins):
    for name in samplers if chain["steps"] == 4 else ["euler_cfg_pp", "heun", "uni_pc", "dpmpp_2m_sde"]:
        expected = stock_chain(name)
        assert torch.equal(steered(**chain, sampler_name=name, particles=1)[0], expected), name
        assert torch.equal(steered(**chain, sampler_name=name, reward=first_wins)[0], expected), name


@pytest.mark.parametrize("name", ["euler", "res_multistep", "euler_ancestral"])
def test_sampler_custom_is_the_stock_chain(core, node, experts, stock_inputs, custom_inputs, steering_inputs, name):
    positive, negative = stock_inputs["positive"], stock_inputs["negative"]
    guiders = [
        core.CFGGuider.execute(experts[0], positive, negative, 3.0)[0],
        core.CFGGuider.execute(experts[1], positive, negative, 1.5)[0],
        core.BasicGuider.execute(experts[2], negative)[0],
    ]
    inputs = custom_inputs(name, guider=guiders[0])
    expected = [inputs["latent_image"]]
    for guider, (start, end) in zip(guiders, itertools.pairwise([0, 3, 6, 10]), strict=True):
        link = {"guider": guider, "sigmas": inputs["sigmas"][start : end + 1], "latent_image": expected[0]}
        expected = core.SamplerCustomAdvanced.execute(
            **inputs | link | ({"noise": core.Noise_EmptyNoise()} if start else {})
        )
    (stages,) = node("SteerXStageCustom", guider=guiders[2], start_at_step=6, sampler_seed=0)
    (stages,) = node("SteerXStage", model=experts[1], cfg=1.5, start_at_step=3, sampler_seed=0, stages=stages)
    ours = node("SteerXSamplerCustom", **inputs, **steering_inputs | {"particles": 1}, stages=stages)
    assert all(torch.equal(ours[index]["samples"], expected[index]["samples"]) for index in (0, 1))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_model_loads_once_between_looks(chain, links, load, steered, loads, strategy):
    vae = load.vae("wan")
    _, report = steered(**chain, vae=vae, particles=3, strategy=strategy)
    steps, nodes = links
    looked = {round_.step for round_ in report.rounds if round_.looks}
    needed = []
    for step in range(steps):
        needed += [[model for model, _, start, _ in nodes if start <= step][-1], *[vae.patcher] * (step in looked)]
    assert looked and loads == [model for model, _ in itertools.groupby(needed)]


@pytest.mark.parametrize("name", ["euler", "euler_ancestral"])
def test_the_stock_seed_gives_the_winner_in_the_stock_chain(chain, stock_chain, steered, last_wins, name):
    samples, report = steered(**chain, sampler_name=name, strategy="best-of-n", reward=last_wins)
    assert report.stock_seed not in (None, 5) and torch.equal(samples, stock_chain(name, report.stock_seed))


@pytest.mark.parametrize("name", ["euler", "euler_ancestral"])
def test_particles_part_at_any_step_and_each_model_takes_its_own(chain, links, steered, name):
    steps, nodes = links
    calls = []
    for index, (model, *_) in enumerate(nodes):
        model.set_model_sampler_post_cfg_function(lambda call, index=index: calls.append(index) or call["denoised"])
    try:
        for step in range(steps - 2):
            calls.clear()
            settings = Settings(1000, False, schedule=(step,))
            _, report = steered(**chain, sampler_name=name, strategy="steerx", particles=3, settings=settings)
            assert len({look.value for look in report.rounds[-1].looks}) == 3, step
            starts = [*(start for _, _, start, _ in nodes), steps]
            assert calls == [i for a, b in [(0, step + 1), (step + 1, steps)] for i in range(len(nodes))
                             for _ in range(3 * len(range(max(a, starts[i]), min(b, starts[i + 1]))))]  # fmt: skip
    finally:
        for model, *_ in nodes:
            del model.model_options["sampler_post_cfg_function"]


def test_a_stages_last_step_is_judged_and_forked_by_its_prediction(core, node, experts, custom_inputs, guider_host):
    (stages,) = node("SteerXStage", model=experts[2], cfg=1.0, start_at_step=5, sampler_seed=0)
    chained, whole = guider_host("euler", stages), guider_host("euler")
    parents = [host.advance(host.start(5), 4, silent) for host in (chained, whole)]
    assert chained.stages == [5] and torch.equal(chained.prediction(parents[0]), whole.prediction(parents[1]))
    ours, theirs = (
        host.advance(host.fork(parent, 8, renoise=True), 5, silent).pause
        for host, parent in zip((chained, whole), parents, strict=True)
    )
    assert torch.equal(ours.x, theirs.x) and not torch.allclose(ours.x0, theirs.x0)


def test_a_search_keeps_what_the_mask_keeps_though_the_stock_chain_does_not(chain, stock_chain, steered, first_wins):
    samples = torch.randn(1, 16, 2, 4, 4, generator=torch.Generator().manual_seed(1))
    latent = {"samples": samples, "noise_mask": torch.tensor([0.0, 1.0]).view(1, 1, 2, 1, 1)}
    expected = stock_chain(latent_image=latent)
    assert (expected - samples)[:, :, 0].std() > 1
    assert torch.equal(steered(**chain, latent_image=latent, particles=1)[0], expected)
    for changes in ({"strategy": "steerx"}, {"strategy": "best-of-n"}, {"reward": first_wins}):
        ours, report = steered(**chain, latent_image=latent, **changes)
        torch.testing.assert_close(ours[:, :, 0], samples[:, :, 0], atol=1e-4, rtol=0)
        assert report.stock_seed is None


def test_a_mask_that_keeps_nothing_changes_nothing(chain, stock_inputs, stock_chain, steered, first_wins):
    latent = stock_inputs["latent_image"] | {"noise_mask": torch.ones(1, 1, 2, 1, 1)}
    ours, _ = steered(**chain, latent_image=latent, reward=first_wins)
    torch.testing.assert_close(ours, stock_chain(), atol=1e-4, rtol=0)


def test_a_chain_that_cannot_run_is_refused(core, node, load, experts, stock_inputs, custom_inputs, steering_inputs):
    positive, model = stock_inputs["positive"], experts[2]
    dual = core.DualCFGGuider.execute(model, positive, positive, positive, 2.0, 2.0, "regular")[0]
    for starts, later, guider, message in [
        ([10], model, None, "from 1 to 9, as there are 10 steps, not 10"),
        ([4, 4], model, None, "start_at_step of its own"),
        ([4], load.model("ltxv"), None, "same kind of latent"),
        ([4], model, core.BasicGuider.execute(model, positive)[0], "cfg must be 1"),
        ([4], model, dual, "use Stage Custom"),
    ]:
        stages = sum(
            (node("SteerXStage", model=later, cfg=2.0, start_at_step=s, sampler_seed=0)[0] for s in starts), ()
        )
        inputs = custom_inputs(**{"guider": guider} if guider else {})
        with pytest.raises(SteerXError, match=message):
            node("SteerXSamplerCustom", **inputs, **steering_inputs, stages=stages)
