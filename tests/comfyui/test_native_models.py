"""Each family and kind of conditioning, from tiny checkpoints through ComfyUI's own loaders and nodes."""

import copy
from types import SimpleNamespace

import pytest
import torch

from comfyui_steerx.nodes.latents import streams
from comfyui_steerx.nodes.looks import own_frames
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.rewards.score import Score

JOBS = [
    "wan", "wan image", "vace", "vace reference", "vace first frame", "hunyuan", "hunyuan image",
    "ltxv", "ltxv image", "ltxv guides", "ltx2", "ltx2 image", "ltx2 guides", "h3",
]  # fmt: skip


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def prompts(width, **extras):
    extras["pooled_output"] = randn(1, 768)
    return [[[randn(1, 4, width, seed=seed), extras]] for seed in (1, 2)]


@pytest.fixture
def job(comfy, core, load, stock_inputs, steering_inputs):
    """The KSampler's inputs, a VAE, and the stock nodes' way from the sampler's output to the video's latent."""

    def make(name):
        family, _, variant = name.partition(" ")
        model = load.model("wan_i2v" if name == "wan image" else family)
        mask = {"attention_mask": torch.ones(1, 4, dtype=torch.long)} if family == "ltxv" else {}
        positive, negative = prompts({"wan": 4096, "vace": 4096, "ltx2": 64}.get(family, 32), **mask)
        vae, photo = load.vae("ltx" if family.startswith("ltx") else "wan"), randn(9, 64, 64, 3).sigmoid()
        if family == "hunyuan":  # its own VAE comes in one large size, so Wan's stands in under that class name
            vae = copy.copy(vae)
            vae.first_stage_model = network = copy.copy(vae.first_stage_model)
            network.__class__ = type("AutoencoderKL", (type(network),), {})
        latent, trim = {"samples": torch.zeros(1, 16, 3, 4, 4)}, 0
        if name == "wan image":
            positive, negative, latent = core.WanImageToVideo.execute(positive, negative, vae, 32, 32, 9, 1, photo[:1])
        elif family == "vace":
            kept = {"control_video": photo[:1], "control_masks": torch.zeros(1, 32, 32)}
            extra = {"": {"control_video": photo}, "reference": {"reference_image": photo}, "first frame": kept}
            positive, negative, latent, trim = core.WanVaceToVideo.execute(
                positive, negative, vae, 32, 32, 9, 1, 1.0, **extra[variant]
            )
        elif name == "hunyuan image":
            positive, latent = core.HunyuanImageToVideo.execute(positive, vae, 32, 32, 9, 1, "v2 (replace)", photo[:1])
        elif family.startswith("ltx"):
            latent = core.EmptyLTXVLatentVideo.execute(64, 64, 17, 1)[0]
            if variant == "image":
                latent = core.LTXVImgToVideo.execute(positive, negative, photo[:1], vae, 64, 64, 17, 1, 1.0)[2]
            for frames, at in [(photo, 0), (photo[:1], -1)] if variant == "guides" else []:
                positive, negative, latent = core.LTXVAddGuide.execute(positive, negative, vae, latent, frames, at, 1.0)
        elif family == "h3":
            latent, vae = {"samples": torch.zeros(1, 24, 2, 4, 4)}, steering_inputs["vae"]
            vae.latent_channels = 24
        if family in ("ltx2", "h3"):
            sound = torch.zeros(1, 8, 6, 16) if family == "ltx2" else torch.zeros(1, 32, 2, 8)
            latent = core.LTXVConcatAVLatent.execute(latent, {"samples": sound})[0]

        def video(samples):
            trimmed = core.TrimVideoLatent.execute({"samples": streams(samples)[0]}, trim)[0]
            return core.LTXVCropGuides.execute(positive, negative, trimmed)[2]["samples"]

        inputs = {"model": model, "positive": positive, "negative": negative, "latent_image": latent, "steps": 6}
        inputs["cfg"] = 1.0 if family == "hunyuan" else 2.0
        return SimpleNamespace(inputs=stock_inputs | inputs, vae=vae, video=video)

    return make


def same(ours, theirs):
    return all(torch.equal(a, b) and a.isfinite().all() for a, b in zip(streams(ours), streams(theirs), strict=True))


@pytest.mark.parametrize("name", JOBS)
def test_one_particle_and_a_survivor_are_the_stock_run(job, name, stock, steered, first_wins):
    job = job(name)
    for changes in ({"sampler_name": "res_multistep"}, {"sampler_name": "euler_ancestral", "denoise": 0.7}):
        inputs = job.inputs | changes
        expected = stock(**inputs)
        assert same(steered(**inputs, vae=job.vae, particles=1)[0], expected)
        samples, report = steered(**inputs, vae=job.vae, reward=first_wins)
        assert report.reward_calls > 1 and same(samples, expected)


@pytest.mark.parametrize("name", JOBS)
def test_the_video_alone_is_judged(job, name, steered):
    job, seen = job(name), []

    def reward(frames, progress):
        seen.append(frames)
        return Score(len(seen))

    samples, _ = steered(**job.inputs, vae=job.vae, reward=reward, strategy="best-of-n")
    video = job.video(samples)
    extra = {"reference": 1, "guides": 3}.get(name.partition(" ")[2], 0)
    assert video.shape[2] == streams(samples)[0].shape[2] - extra
    assert torch.equal(seen[-1], job.vae.decode(video)[0]) and not torch.equal(seen[0], seen[-1])


@pytest.mark.parametrize("name", JOBS)
def test_a_fork_is_the_stock_sampler_on_its_parents_prediction(comfy, core, job, name, guider_host):
    """With the same conditioning and mask, in every stream."""
    inputs = job(name).inputs
    guider = core.CFGGuider.execute(inputs["model"], inputs["positive"], inputs["negative"], inputs["cfg"])[0]
    sigmas, latent = core.BasicScheduler.execute(inputs["model"], "simple", 6, 1.0)[0], inputs["latent_image"]
    host = guider_host("euler", guider=guider, sigmas=sigmas, latent_image=latent)
    parent = host.advance(host.start(5), 2, silent)
    fork = host.fork(parent, 8, renoise=True)
    ours, kept = (streams(host.advance(particle, 5, silent).output) for particle in (fork, parent))

    noise = randn(*parent.pause.x0.shape, seed=fork.run.fresh)
    if latent["samples"].is_nested:
        noise = type(latent["samples"])(comfy.utils.unpack_latents(noise, [stream.shape for stream in ours]))
    theirs = guider.sample(
        noise,
        host.prediction(parent),
        host.job.sampler,
        sigmas[3:],
        latent.get("noise_mask"),
        disable_pbar=True,
        seed=8,
    )
    for forked, expected, other in zip(ours, streams(theirs), kept, strict=True):
        torch.testing.assert_close(forked, expected, atol=1e-4, rtol=1e-4)
        assert (forked - other).abs().max() > 0.1
    if "noise_mask" in latent:
        given = comfy.utils.reshape_mask(streams(latent["noise_mask"])[0], ours[0].shape) == 0
        assert given.any()
        torch.testing.assert_close(ours[0][given], streams(latent["samples"])[0][given], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["ltx2 image", "h3"])
def test_sound_passes_through_stages_and_both_outputs(
    core, node, job, name, custom_inputs, steering_inputs, first_wins
):
    job = job(name)
    model, latent = job.inputs["model"], {"samples": job.inputs["latent_image"]["samples"]}
    guider = core.BasicGuider.execute(model, job.inputs["positive"])[0]
    inputs = custom_inputs(guider=guider, latent_image=latent)
    early, late = core.SplitSigmas.execute(inputs["sigmas"], 4)
    halfway = core.SamplerCustomAdvanced.execute(**inputs | {"sigmas": early})[0]
    changes = {"noise": core.Noise_EmptyNoise(), "sigmas": late, "latent_image": halfway}
    expected = core.SamplerCustomAdvanced.execute(**inputs | changes)
    (stages,) = node("SteerXStage", model=model, cfg=1.0, start_at_step=4, sampler_seed=0)
    steering = steering_inputs | {"vae": job.vae, "reward": first_wins, "stages": stages}
    ours = node("SteerXSamplerCustom", **inputs, **steering)
    assert same(ours[0]["samples"], expected[0]["samples"]) and same(ours[1]["samples"], expected[1]["samples"])


def test_wan_animates_portrait_is_not_judged(core, load):
    vae, (positive, negative) = load.vae("wan"), prompts(4096)
    positive, negative, latent, trim, *_ = core.WanAnimateToVideo.execute(positive, negative, vae, 32, 32, 9, 1, 5, 0)
    model = load.model("wan_i2v").clone()
    model.add_object_patch("model_config", SimpleNamespace(unet_config={"model_type": "animate"}))
    assert own_frames(core.CFGGuider.execute(model, positive, negative, 1.0)[0], latent["samples"]) == range(trim, 4)
    assert trim == 1


@pytest.mark.parametrize(("family", "kind"), [("wan", "taehv"), ("hunyuan", "taehv"), ("wan", "lighttaew2_1")])
def test_a_tiny_vae_takes_every_look_in_the_scale_it_was_trained_on(job, load, steered, family, kind):
    job, tiny, seen = job(family), load.vae(kind), []
    inputs = job.inputs | {"latent_image": {"samples": torch.zeros(1, 16, 2, 2, 2)}}
    hook = tiny.first_stage_model.decoder[0].register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    samples, report = steered(**inputs, vae=SimpleNamespace(decode=None), preview_vae=tiny, strategy="best-of-n")
    hook.remove()
    assert not report.warnings and len(seen) == 2 * report.reward_calls  # a call for each latent frame
    expected = inputs["model"].model.process_latent_in(samples) if kind == "taehv" else samples
    torch.testing.assert_close(torch.stack(seen, 2).chunk(2, 2)[report.lineage[-1]], expected)


def test_a_tiny_vae_of_another_model_is_refused(job, load, steered):
    job = job("ltxv")
    with pytest.raises(SteerXError, match=r"preview_vae does not fit.*128 channels"):
        steered(**job.inputs, vae=job.vae, preview_vae=load.vae("taehv"))
