"""The sampler nodes against ComfyUI's own, on every sampler that this ComfyUI has."""

import itertools
import weakref
from dataclasses import replace

import pytest
import torch

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.search.strategies import STRATEGIES, Settings

ADAPTIVE = {"dpm_fast", "dpm_adaptive"}  # they choose their own steps


def test_one_particle_is_the_stock_ksampler_bit_for_bit(samplers, stock, steered):
    for name, strategy in zip(samplers, itertools.cycle(STRATEGIES)):
        expected = stock(sampler_name=name)
        assert expected.isfinite().all(), name
        assert torch.equal(steered(sampler_name=name, particles=1, strategy=strategy)[0], expected), name


def test_one_particle_is_the_stock_custom_sampler_bit_for_bit(samplers, core, node, custom_inputs, steering_inputs):
    for name in samplers:
        expected = core.SamplerCustomAdvanced.execute(**custom_inputs(name))
        ours = node("SteerXSamplerCustom", **custom_inputs(name), **steering_inputs | {"particles": 1})
        for index in (0, 1):
            assert torch.equal(ours[index]["samples"], expected[index]["samples"]), name


def test_a_particle_that_is_paused_and_kept_is_still_the_stock_run(samplers, stock, steered, first_wins):
    for name in samplers:
        samples, report = steered(sampler_name=name, reward=first_wins)
        assert report.reward_calls >= 6
        assert torch.equal(samples, stock(sampler_name=name)), name


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_sampler_gives_distinct_candidates_within_the_price(samplers, stock, steered, model_calls, strategy):
    for name in samplers:
        model_calls.clear()
        stock(sampler_name=name)
        plain = len(model_calls)
        model_calls.clear()
        samples, report = steered(sampler_name=name, strategy=strategy)
        assert samples.isfinite().all() and not report.warnings, name
        assert name in ADAPTIVE or len(model_calls) <= 2 * plain, name
        last = [round_ for round_ in report.rounds if round_.looks][-1]
        assert len({look.value for look in last.looks}) == last.size, name


def test_the_report_counts_the_calls_that_were_made(steered, model_calls):
    for strategy in STRATEGIES:
        model_calls.clear()
        assert steered(strategy=strategy, cfg=1.0, particles=3)[1].model_calls == len(model_calls)
        assert {len(x) for x in model_calls} == {1}  # one particle at a time


def test_every_sampler_can_be_forked_at_its_first_and_its_last_pause(samplers, steered):
    for name in samplers:
        samples, _ = steered(sampler_name=name, steps=4, strategy="steerx", settings=Settings(schedule=(0, 2)))
        assert samples.isfinite().all(), name


def test_every_sampler_denoises_a_fork_that_has_one_step_left(samplers, guider_host):
    for name in samplers:
        host = guider_host(name)
        fork = host.fork(host.advance(host.start(5), 8, silent), 8, renoise=True)
        if fork.forked:
            end = host.advance(fork, 9, silent)
            torch.testing.assert_close(end.output, host.denoised(end), atol=1e-3, rtol=0, msg=name)


def test_stochastic_samplers_are_told_by_what_they_do(comfy, guider_host, model_calls):
    assert not any(guider_host(name).stochastic for name in ("euler", "uni_pc", "dpmpp_2m", "ddim", "euler_cfg_pp"))
    assert all(guider_host(name).stochastic for name in ("euler_ancestral", "dpmpp_2m_sde", "lcm", "sa_solver"))
    assert not guider_host("euler", sampler=comfy.samplers.ksampler("euler_ancestral", {"eta": 0.0})).stochastic
    assert not model_calls


def test_a_copy_has_its_parents_latent_and_history(samplers, guider_host):
    """A copy with the parent's later noise and another past ends where the parent does, if it inherits all."""
    for name in samplers:
        host = guider_host(name)
        if host.stochastic and not name.startswith("sa_solver"):  # which keeps a second latent out of reach
            parent = host.advance(host.start(5), 4, silent)
            twin = replace(host.fork(parent, 5, renoise=False), noise_seed=99)
            ends = [host.advance(p, 9, silent).output for p in (parent, twin, host.fork(parent, 6, renoise=False))]
            assert torch.equal(ends[0], ends[1]) and not torch.allclose(ends[0], ends[2]), name


def test_a_fork_is_the_prediction_noised_afresh(guider_host, model_calls, tiny_model):
    start = {"samples": torch.randn(1, 16, 2, 16, 16, generator=torch.Generator().manual_seed(1)) * 5}
    host = guider_host("euler", latent_image=start)
    parent = host.advance(host.start(5), 6, silent)
    model_calls.clear()
    host.advance(host.fork(parent, 8, renoise=True), 7, silent)
    sigma, x0 = host.stretches[0].sigmas[7], tiny_model.model.process_latent_in(host.prediction(parent))
    noise = ((model_calls[0][0] - (1 - sigma) * x0) / sigma).flatten()
    assert abs(noise.mean()) < 0.04 and abs(noise.std() - 1) < 0.03
    for other in (x0, start["samples"], host.job.noise_of(5)):
        assert abs(torch.corrcoef(torch.stack([noise, other.flatten()]))[0, 1]) < 0.04


def test_a_gentle_fork_inherits_its_share_of_the_noise(guider_host, model_calls, tiny_model):
    for name in ("euler", "uni_pc", "heun", "res_multistep", "euler_ancestral"):
        host = guider_host(name, latent_image={"samples": torch.zeros(1, 16, 2, 16, 16)})
        parent = host.advance(host.start(5), 4, silent)
        before = model_calls[-1][0]
        model_calls.clear()
        host.advance(host.fork(parent, 8, renoise=0.6), 5, silent)
        sigmas, x0 = host.stretches[0].sigmas[4:6], tiny_model.model.process_latent_in(host.prediction(parent))
        old, new = (
            (x - (1 - sigma) * x0) / sigma for x, sigma in zip((before, model_calls[0][0]), sigmas, strict=True)
        )
        fresh = (new - 0.8 * old).flatten()
        assert abs(fresh.std() - 0.6) < 0.02, name
        assert abs(torch.corrcoef(torch.stack([fresh, old.flatten()]))[0, 1]) < 0.04, name


@pytest.mark.parametrize("denoise", [0.0, 0.6, 1.0])
def test_masks_and_partial_denoising_are_kept(stock, steered, denoise):
    samples = torch.randn(1, 16, 2, 4, 4, generator=torch.Generator().manual_seed(1))
    mask = torch.ones(1, 1, 2, 4, 4).index_fill(2, torch.tensor([0]), 0)
    inputs = {"latent_image": {"samples": samples, "noise_mask": mask}, "denoise": denoise}
    assert torch.equal(steered(particles=1, **inputs)[0], stock(**inputs))
    torch.testing.assert_close(steered(strategy="steerx", **inputs)[0][:, :, 0], samples[:, :, 0], atol=1e-4, rtol=0)


def test_a_first_stage_is_judged_by_its_prediction_not_by_its_noise(node, custom_inputs, steering_inputs):
    inputs = custom_inputs()
    inputs |= steering_inputs | {"sigmas": inputs["sigmas"][:7], "strategy": "best-of-n"}
    _, denoised, report = node("SteerXSamplerCustom", **inputs)
    best = max(look.value for look in report.rounds[-1].looks)
    assert best == pytest.approx(float(steering_inputs["vae"].decode(denoised["samples"]).mean()))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_reproduces_a_run(steered, strategy):
    first, again, other = (
        steered(sampler_name="dpmpp_2m_sde", strategy=strategy, seed=s)[0] for s in (1, 1, 2**64 - 1)
    )
    assert torch.equal(first, again) and not torch.allclose(first, other)


def test_only_one_decoded_clip_is_alive_at_once(steered, steering_inputs):
    vae, clips = steering_inputs["vae"], []
    decode = vae.decode

    def watched(latent):
        assert all(clip() is None for clip in clips)
        frames = decode(latent)
        clips.append(weakref.ref(frames.untyped_storage()))
        return frames

    vae.decode = watched
    assert steered(particles=4, strategy="steerx")[1].reward_calls == len(clips) == 12


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_when_every_reward_fails_the_user_gets_the_stock_video_and_the_reason(stock, steered, strategy, caplog):
    def broken(frames, progress):
        raise RuntimeError("no corners")

    samples, report = steered(reward=broken, strategy=strategy)
    assert torch.equal(samples, stock())
    assert report.warnings == ["Every reward failed, so this video is not steered: no corners"]
    assert report.warnings[0] in caplog.text


def test_progress_runs_once_from_start_to_end_with_a_preview_for_each_step(comfy, steered, monkeypatch):
    seen = []
    monkeypatch.setattr(comfy.utils, "PROGRESS_BAR_HOOK", lambda *update, **_: seen.append(update))
    monkeypatch.setattr(comfy.cli_args.args, "preview_method", comfy.cli_args.LatentPreviewMethod.Latent2RGB)
    _, report = steered()
    shares = [value / total for value, total, _ in seen]
    assert shares == sorted(shares) and shares[-1] == 1
    assert [preview[0] for _, _, preview in seen if preview] == ["JPEG"] * report.model_calls + ["PNG"]  # the report


@pytest.mark.parametrize("during", ["step", "reward"])
def test_cancel_stops_the_run_at_once(comfy, steered, stock, tiny_model, model_calls, during):
    def reward(frames, progress):
        comfy.model_management.interrupt_current_processing()
        progress(0.5)
        pytest.fail("the reward went on")

    def cancel(*_):
        if during == "step" and len(model_calls) == 3:
            comfy.model_management.interrupt_current_processing()

    hook = tiny_model.model.diffusion_model.register_forward_hook(cancel)
    with pytest.raises(comfy.model_management.InterruptProcessingException):
        steered(reward=reward, strategy="best-of-n", cfg=1.0)
    hook.remove()
    assert len(model_calls) == (3 if during == "step" else 20)
    assert torch.equal(steered(particles=1)[0], stock())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"latent_image": {"samples": torch.zeros(1, 4, 4, 4)}}, "single image"),
        ({"strategy": "steerx", "settings": Settings(schedule=(3, 9))}, "cannot steer at step 9"),
    ],
)
def test_what_cannot_be_steered_is_refused_before_sampling(steered, model_calls, changes, message):
    with pytest.raises(SteerXError, match=message):
        steered(**changes)
    assert not model_calls


def test_the_widgets_are_the_stock_ones_in_their_order_and_then_ours(core):
    from comfyui_steerx import NODE_CLASS_MAPPINGS

    for name, original in [("SteerXKSampler", core.KSampler), ("SteerXSamplerCustom", core.SamplerCustomAdvanced)]:
        ours, theirs = NODE_CLASS_MAPPINGS[name].INPUT_TYPES()["required"], original.INPUT_TYPES()["required"]
        assert list(ours) == [*theirs, "vae", "particles", "strategy"]
        assert all(ours[key][0] == theirs[key][0] for key in theirs)


def test_a_sampler_that_works_piece_by_piece_is_not_judged_on_a_piece(comfy, node, custom_inputs, steering_inputs):
    def by_frame(model, x, sigmas, **options):
        return torch.cat(
            [comfy.k_diffusion.sampling.sample_euler(model, x[:, :, [t]], sigmas, **options) for t in (0, 1)], 2
        )

    inputs = custom_inputs(sampler=comfy.samplers.KSAMPLER(by_frame)) | steering_inputs
    with pytest.raises(SteerXError, match="use best-of-n"):
        node("SteerXSamplerCustom", **inputs)
    assert node("SteerXSamplerCustom", **inputs | {"strategy": "best-of-n"})[2].reward_calls == 2


def test_a_latent_with_sound_is_steered_by_its_video(comfy, stock, steered, tiny_model):
    model = tiny_model.clone()
    model.set_model_unet_function_wrapper(lambda _, call: call["input"] / 2)
    model.add_object_patch("concat_cond", lambda **_: None)
    model.add_object_patch("process_latent_out", lambda latent: latent)
    streams = comfy.nested_tensor.NestedTensor([torch.zeros(1, 16, 2, 4, 4), torch.zeros(1, 8, 5, 2)])
    inputs = {"model": model, "latent_image": {"samples": streams}}
    for ours, theirs in zip(steered(particles=1, **inputs)[0].unbind(), stock(**inputs).unbind(), strict=True):
        assert torch.equal(ours, theirs)
    samples, report = steered(strategy="steerx", **inputs)
    video, sound = samples.unbind()
    assert max(look.value for look in report.rounds[-1].looks) == pytest.approx(float(video[:, :3].sigmoid().mean()))
    assert sound.shape == (1, 8, 5, 2) and not torch.equal(sound, stock(**inputs).unbind()[1])
