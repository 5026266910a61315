"""What goes wrong around the sampler nodes, and what the user is left with."""

import json
import math
from types import SimpleNamespace

import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.chart import caption
from comfyui_steerx.steering.rewards.score import Score
from comfyui_steerx.steering.search.strategies import STRATEGIES

CPU_FULL = RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9000000000 bytes.")
GPU_FULL = torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")


def latent(*shape, fill=0.0):
    return {"latent_image": {"samples": torch.full(shape, fill)}}


def with_format(comfy, model, name):
    model = model.clone()
    model.add_object_patch("latent_format", getattr(comfy.latent_formats, name)())
    return model


@pytest.fixture
def refusals(comfy, load, tiny_model):
    return {
        "one frame": (latent(1, 16, 1, 4, 4), "holds a single image"),
        "no items": (latent(0, 16, 2, 4, 4), "latent_image is empty"),
        "NaN": (latent(1, 16, 2, 4, 4, fill=math.nan), "latent_image holds NaN"),
        "infinity, unsteered": (latent(1, 16, 2, 4, 4, fill=math.inf) | {"particles": 1}, "latent_image holds NaN"),
        "NaN prompt": ({"positive": [[torch.full((1, 4, 4096), math.nan), {}]]}, "positive conditioning holds NaN"),
        "image model": ({"model": with_format(comfy, tiny_model, "Flux")}, "not a video model"),
        "foreign latent": (latent(1, 48, 2, 4, 4, fill=1.0), "has 48 channels, and the model takes 16"),
        "image VAE": ({"vae": SimpleNamespace(latent_channels=16, latent_dim=2)}, "this VAE does not fit"),
        "narrow VAE": ({"vae": load.vae("ltx")}, "this VAE does not fit.* 16 channels"),
        "narrow preview": ({"preview_vae": load.vae("ltx")}, "this preview_vae does not fit"),
        "Wan's VAE on Hunyuan": (
            {"model": with_format(comfy, tiny_model, "HunyuanVideo"), "vae": load.vae("wan")},
            "this VAE does not fit.* for Wan21, not HunyuanVideo",
        ),
        "too large": (
            {"latent_image": {"samples": torch.zeros(1).expand(1, 16, 40, 512, 512)}, "vae": load.vae("wan")},
            "157 frames of 4096 x 4096 are too many",
        ),
        "linked particles": ({"particles": 65}, "particles must be from 1 to 64, not 65"),
        "linked steps": ({"steps": 10**9}, "steps must be from 1 to 10000"),
        "linked cfg": ({"cfg": math.nan}, "cfg must be from 0 to 100"),
        "linked strategy": ({"strategy": "luck"}, "strategy cannot be 'luck'"),
    }


def test_what_can_be_known_is_refused_by_name_before_any_step(refusals, steered, stock, model_calls):
    for case, (changes, message) in refusals.items():
        with pytest.raises(SteerXError, match=f"^SteerX KSampler: .*{message}"):
            steered(**changes)
        assert not model_calls, case
    assert torch.equal(steered(particles=1)[0], stock())


def poisoned(model, spoils):
    model = model.clone()
    model.set_model_sampler_post_cfg_function(lambda call: call["denoised"] * (math.nan if spoils(call) else 1))
    return model


@pytest.mark.parametrize(("strategy", "particles"), [("auto", 1), *((name, 2) for name in STRATEGIES)])
def test_a_model_that_gives_nan_is_named_and_no_black_video_is_passed_on(steered, tiny_model, strategy, particles):
    model = poisoned(tiny_model, lambda call: call["sigma"][0] < 0.9)
    with pytest.raises(SteerXError, match="KSampler: the model gave NaN"):
        steered(model=model, strategy=strategy, particles=particles)


def test_a_lone_candidate_that_gives_nan_loses(steered, stock, tiny_model, model_calls):
    model = poisoned(tiny_model, lambda call: len(model_calls) == 4)
    samples, report = steered(model=model, strategy="best-of-n", cfg=1.0)
    assert report.lineage == [1] and "1 of 2 rewards failed" in report.warnings[0]
    assert torch.equal(samples, stock(seed=report.stock_seed, cfg=1.0))


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("part", ["reward", "decode"])
def test_a_late_failure_does_not_lose_the_video(node, steered, steering_inputs, strategy, part):
    looks = steered(strategy=strategy)[1].reward_calls
    vae, calls = steering_inputs["vae"], []
    sound = {"reward": steering_inputs["reward"], "decode": vae.decode}

    def failing(*arguments):
        calls.append(None)
        if len(calls) > looks - 2:
            raise RuntimeError("the device was lost")
        return sound[part](*arguments)

    parts = sound | {part: failing}
    vae.decode = parts["decode"]
    samples, report = steered(strategy=strategy, reward=parts["reward"])
    assert samples.isfinite().all() and "the device was lost" in report.warnings[0]
    assert json.loads(node("SteerXReport", report=report)[1])["warnings"] == report.warnings


@pytest.mark.parametrize("error", [GPU_FULL, CPU_FULL])
@pytest.mark.parametrize("kind", ["native", "diffusers"])
def test_a_decode_that_runs_out_of_memory_is_done_in_tiles(node, load, steered, monkeypatch, kind, error):
    vae = load.vae("wan") if kind == "native" else node("SteerXLoadVideoModel", model="rooms")[2]
    inputs = latent(1, 16, 2, 2, 40) | {"vae": vae, "strategy": "best-of-n", "steps": 2}
    whole, decode = steered(**inputs)[1].rounds[-1].looks, vae.first_stage_model.decode

    def cramped(samples, **options):
        if samples.shape[-1] > 32:
            raise error
        return decode(samples, **options)

    monkeypatch.setattr(vae.first_stage_model, "decode", cramped)
    if hasattr(vae, "_tile_bounded_shape"):  # recent versions size their tiles by this estimate
        monkeypatch.setattr(vae, "memory_used_decode", lambda shape, dtype: 1 if shape[-1] <= 32 else 2**50)
    report = steered(**inputs)[1]
    assert not report.warnings
    for tiled, look in zip(report.rounds[-1].looks, whole, strict=True):
        assert (tiled.stills.float() - look.stills).abs().mean() < 8


@pytest.mark.parametrize(("error", "raised"), [(GPU_FULL, torch.cuda.OutOfMemoryError), (CPU_FULL, SteerXError)])
def test_a_step_that_runs_out_of_memory_says_so_and_lets_comfyui_unload(steered, stock, tiny_model, error, raised):
    def fail(call):
        raise error

    with pytest.raises(raised, match="out of memory"):
        steered(model=poisoned(tiny_model, fail))
    assert torch.equal(steered(particles=1)[0], stock())


def with_apg(model):
    from comfy_extras.nodes_apg import APG

    return APG.execute(model, 1.0, 0.0, -0.75)[0]


def with_used_up_state(model):
    """Keeps a residual and a count in a dict, and never resets them."""
    model, state = model.clone(), {"calls": 0}

    def every_other_step(forward, call):
        state["calls"] += 1
        if state["calls"] % 3 == 1:
            state["residual"] = forward(call["input"], call["timestep"], **call["c"]) - call["input"]
        return call["input"] + state["residual"]

    model.set_model_unet_function_wrapper(every_other_step)
    return model


@pytest.mark.parametrize("patch", [with_apg, with_used_up_state])
def test_a_patch_that_remembers_sees_each_particle_as_if_alone(core, stock, stock_inputs, guider_host, patch):
    model, positive, negative = (stock_inputs[name] for name in ("model", "positive", "negative"))
    host = guider_host("euler", guider=core.CFGGuider.execute(patch(model), positive, negative, 2.0)[0])
    particles = [host.start(seed) for seed in (5, 6)]
    for step in range(10):
        particles = [host.advance(particle, step, silent) for particle in particles]
    for seed, particle in zip((5, 6), particles, strict=True):
        assert torch.equal(particle.output, stock(model=patch(model), seed=seed))
        assert not torch.allclose(particle.output, stock(seed=seed))


@pytest.mark.parametrize("patch", [with_apg, with_used_up_state])
def test_queueing_twice_gives_the_same_with_such_a_patch(stock, steered, tiny_model, first_wins, patch):
    model = patch(tiny_model)
    assert torch.equal(steered(model=model)[0], steered(model=model)[0])
    assert torch.equal(steered(model=model, reward=first_wins)[0], stock(model=patch(tiny_model)))


def test_a_later_stock_sampler_finds_the_patch_as_the_winner_left_it(
    core, node, stock_inputs, custom_inputs, steering_inputs, first_wins
):
    def chain(first_half):
        model = with_apg(stock_inputs["model"])
        guider = core.CFGGuider.execute(model, stock_inputs["positive"], stock_inputs["negative"], 2.0)[0]
        inputs = custom_inputs(guider=guider)
        half = first_half(**inputs | {"sigmas": inputs["sigmas"][:7]})[0]
        rest = {"noise": core.Noise_EmptyNoise(), "sigmas": inputs["sigmas"][6:], "latent_image": half}
        return core.SamplerCustomAdvanced.execute(**inputs | rest)[0]["samples"]

    steering = steering_inputs | {"strategy": "best-of-n", "reward": first_wins}
    ours = chain(lambda **inputs: node("SteerXSamplerCustom", **inputs, **steering))
    assert torch.equal(ours, chain(core.SamplerCustomAdvanced.execute))


def test_a_patch_that_only_counts_sees_every_call(steered, tiny_model):
    model, seen = tiny_model.clone(), {"calls": 0}

    def counted(call):
        seen["calls"] += 1
        return call["denoised"]

    model.set_model_sampler_post_cfg_function(counted)
    assert steered(model=model)[1].model_calls == seen["calls"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_no_stage_adds_the_noise_of_another_again(comfy, node, steered, tiny_model, monkeypatch, strategy):
    """Every seed is 0, as it is by default."""
    (stages,) = node("SteerXStage", model=tiny_model, cfg=2.0, start_at_step=5, sampler_seed=0)
    sampling, seeds = comfy.k_diffusion.sampling, {}
    make = sampling.default_noise_sampler

    def watched(x, seed):
        draw = make(x, seed=seed)

        def drawn(sigma, later):
            noise = draw(sigma, later)
            seeds.setdefault(float(noise.sum()), set()).add(float(sigma))
            return noise

        return drawn

    monkeypatch.setattr(sampling, "default_noise_sampler", watched)
    inputs = {"sampler_name": "euler_ancestral", "seed": 0, "stages": stages, "strategy": strategy}
    monkeypatch.setattr("comfyui_steerx.nodes.replay.GuiderHost.stochastic", True)  # its trial would draw too
    samples, report = steered(**inputs)
    assert len(seeds) > 9 and all(len(levels) == 1 for levels in seeds.values())
    assert report.stock_seed is None and torch.equal(steered(**inputs)[0], samples)


def test_any_finished_candidate_can_be_picked_without_sampling_again(node, steered, stock, model_calls):
    samples, report = steered(strategy="best-of-n", particles=3)
    model_calls.clear()
    picked = [node("SteerXPickCandidate", report=report, candidate=number)[0]["samples"] for number in range(4)]
    assert not model_calls and torch.equal(picked[0], samples)
    for candidate, each in zip(report.as_json()["checkpoints"][-1]["candidates"], picked[1:], strict=True):
        assert torch.equal(each, stock(seed=candidate["stock_seed"]))
    with pytest.raises(SteerXError, match=r"Pick Candidate: .*finished 1 .*best-of-n"):
        node("SteerXPickCandidate", report=steered(particles=1)[1], candidate=2)


def test_a_finalists_card_has_its_number_and_its_whole_seed_or_none_of_it(steered):
    report = steered(strategy="best-of-n", particles=3)[1]
    for index, candidate in enumerate(report.as_json()["checkpoints"][-1]["candidates"]):
        lead = f"#{index + 1}  {candidate['score']:.3f}"
        wide, narrow = (caption(report, 0, index, letters) for letters in (60, 12))
        assert wide.startswith(lead) and wide.endswith(f"seed {candidate['stock_seed']}")
        assert narrow.startswith(lead) and narrow.endswith("start")


def test_a_candidate_that_was_dropped_early_has_its_stock_seed_until_it_forks(steered):
    first, second = steered(strategy="steerx", reward=lambda *_: Score(0.0))[1].as_json()["checkpoints"][:2]
    assert first["candidates"][0]["stock_seed"] == 5 and first["candidates"][1]["stock_seed"] not in (None, 5)
    assert [candidate["stock_seed"] for candidate in second["candidates"]] == [None, None]


@pytest.fixture
def with_sound(comfy, core, tiny_model, stock_inputs, custom_inputs):
    """The model predicts its input, so each stream of a result is tagged by the noise that it began as."""
    model = tiny_model.clone()
    model.set_model_unet_function_wrapper(lambda _, call: call["input"])
    for name in ("process_latent_in", "process_latent_out"):
        model.add_object_patch(name, lambda latent: latent)
    model.add_object_patch("concat_cond", lambda **_: None)
    samples = comfy.nested_tensor.NestedTensor([torch.zeros(1, 16, 2, 4, 4), torch.zeros(1, 8, 5, 2)])
    guider = core.BasicGuider.execute(model, stock_inputs["positive"])[0]
    return custom_inputs(guider=guider, latent_image={"samples": samples})


def test_the_winners_sound_is_that_of_its_own_video(core, node, with_sound, steering_inputs, last_wins):
    steering = steering_inputs | {"strategy": "best-of-n", "particles": 3, "reward": last_wins}
    output, _, report = node("SteerXSamplerCustom", **with_sound, **steering)
    tags = core.Noise_RandomNoise(report.stock_seed).generate_noise(with_sound["latent_image"])
    assert report.lineage == [2]
    for stream, tag in zip(output["samples"].unbind(), tags.unbind(), strict=True):
        torch.testing.assert_close(stream, tag, atol=1e-4, rtol=0)


def test_noise_for_the_video_alone_is_refused_where_there_is_sound(node, with_sound, steering_inputs):
    noise = SimpleNamespace(seed=0, generate_noise=lambda latent: torch.ones(1, 16, 2, 4, 4))
    with pytest.raises(SteerXError, match="Sampler Custom: latent_image holds video and sound, but this noise"):
        node("SteerXSamplerCustom", **with_sound | {"noise": noise}, **steering_inputs)
