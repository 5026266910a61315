"""Mochi, HunyuanVideo and CogVideoX against diffusers' own pipelines."""

import json
import shutil

import diffusers
import pytest
import sentencepiece
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from comfyui_steerx.cli import main
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.steering.models.image import first_frame
from comfyui_steerx.steering.models.loading import load_model
from comfyui_steerx.steering.models.request import Request, make_host
from comfyui_steerx.steering.models.tiny_decoder import FIRST_SPLIT, TinyDecoder
from comfyui_steerx.steering.models.video_model import Dtypes
from comfyui_steerx.steering.models.weights import load_tokenizer
from comfyui_steerx.tests.models import folders
from comfyui_steerx.tests.models.folders import KINDS, SEED, stock_frames, stock_pipeline, write_lora


def finished(host):
    paused = host.advance(host.start(SEED), 1, silent)
    last = len(host.noise_levels) - 1
    host.advance(paused, last, silent)  # must leave `paused` as it was
    return host.decode(host.prediction(host.advance(paused, last, silent)))


def assert_same(frames, expected):
    torch.testing.assert_close(frames, expected, atol=1e-4, rtol=0)


def with_dpm(pipeline):
    pipeline.scheduler = diffusers.CogVideoXDPMScheduler.from_config(pipeline.scheduler.config)
    return pipeline


def edited(folder, copy, file, **changes):
    shutil.copytree(folder, copy)
    (copy / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return copy


@pytest.mark.parametrize("kind", KINDS)
def test_one_particle_gives_the_stock_pipelines_frames(tiny, host_of, kind):
    host = host_of(kind)
    assert_same(finished(host), stock_frames(stock_pipeline(tiny(kind)), kind))
    assert not host.stochastic and host.stages == [] and host.noise_levels[0] == 1


@pytest.mark.parametrize("kind", ["mochi", "hunyuan", "cogvideox-1.5-i2v"])
def test_bfloat16_as_on_a_gpu_stays_close(tiny, host_of, kind):
    half = load_model(tiny(kind), Dtypes(torch.bfloat16, torch.bfloat16))
    frames, expected = finished(host_of(kind, half)), finished(host_of(kind))
    assert 0 < (frames - expected).abs().mean() < 0.1 * expected.std()


@pytest.mark.parametrize(("kind", "steps"), [("cogvideox-5b", 7), ("cogvideox-1.5-i2v", 5)])
def test_so_it_does_with_the_papers_solver_and_dynamic_cfg(tiny, host_of, kind, steps):
    host, pipeline = host_of(kind, dpm=True, dynamic_cfg=True, steps=steps), with_dpm(stock_pipeline(tiny(kind)))
    expected = stock_frames(pipeline, kind, use_dynamic_cfg=True, num_inference_steps=steps)
    assert_same(finished(host), expected)
    assert host.stochastic and (stock_frames(pipeline, kind, num_inference_steps=steps) - expected).abs().max() > 0.01


@pytest.mark.parametrize(
    ("kind", "file", "changes"),
    [
        ("mochi", "model_index.json", {"force_zeros_for_empty_prompt": True}),
        ("mochi", "scheduler/scheduler_config.json", {"invert_sigmas": False}),
        ("cogvideox-2b", "scheduler/scheduler_config.json", {"timestep_spacing": "leading"}),
    ],
)
def test_a_folders_own_options_are_obeyed(tiny, host_of, tmp_path, kind, file, changes):
    folder = edited(tiny(kind), tmp_path / "model", file, **changes)
    expected = stock_frames(stock_pipeline(folder), kind, negative_prompt="")
    assert_same(finished(host_of(kind, model=str(folder), negative="")), expected)


def test_cogvideox_has_true_noise_levels_predictions_and_forks(tiny, host_of):
    kind, calls = "cogvideox-5b-i2v", []
    pipeline = with_dpm(stock_pipeline(tiny(kind)))
    step = pipeline.scheduler.step

    def recording(*args, generator=None, **options):
        calls.append(step(*args, generator=generator, **options))
        return calls[-1]

    pipeline.scheduler.step = recording
    stock_frames(pipeline, kind)
    host = host_of(kind, dpm=True)
    variances = pipeline.scheduler.alphas_cumprod[pipeline.scheduler.timesteps].float()
    signal, noise = variances.sqrt(), (1 - variances).sqrt()
    torch.testing.assert_close(torch.tensor(host.noise_levels), noise / (noise + signal))
    parent = host.advance(host.start(SEED), 2, silent)
    assert_same(host.prediction(parent), calls[2][1].transpose(1, 2))

    seen = []
    host.model.denoiser.experts[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    fork = host.advance(host.fork(parent, 9, renoise=True), 3, silent)
    sample, image = seen[0][0].transpose(1, 2).chunk(2, 1)
    fresh = (sample - signal[3] * host.prediction(parent)) / noise[3]
    assert_same(fresh, host.noise(torch.Generator().manual_seed(9)))
    assert seen[0][2] == pipeline.scheduler.timesteps[3] and fork.scheduler.last_prediction is None
    assert_same(image[:, :, :1], 0.7 * parent.image)

    copies = [host.advance(host.fork(parent, seed, renoise=False), 3, silent) for seed in (1, 1, 2)]
    assert_same(copies[2].scheduler.last_prediction, calls[2][1])
    assert torch.equal(copies[0].x, copies[1].x) and not torch.allclose(copies[0].x, copies[2].x)


@pytest.mark.parametrize(
    ("kind", "strength", "alpha"), [("cogvideox-5b-i2v", 1 / 256, 4), ("hunyuan", 1, 4), ("mochi", 0.5, 1)]
)
def test_a_lora_acts_as_if_it_were_fused_and_leaves_the_model_alone(tiny, host_of, tmp_path, kind, strength, alpha):
    pipeline = stock_pipeline(tiny(kind))
    plain, metadata = stock_frames(pipeline, kind), None if alpha == 4 else {"transformer.lora_alpha": alpha}
    lora = write_lora(tmp_path / "lora.safetensors", pipeline.transformer, strength * alpha / 4, metadata)
    expected, host = stock_frames(pipeline, kind), host_of(kind, lora=lora, lora_strength=strength)
    assert (expected - plain).abs().max() > 0.01
    assert_same(finished(host), expected)
    assert_same(finished(host_of(kind, loaded=host.model)), plain)


def test_a_lora_under_wans_own_names_is_read(tiny_wan, tmp_path):
    folder, files = tiny_wan(diffusers.FlowMatchEulerDiscreteScheduler()), [None]
    ours = write_lora(tmp_path / "ours.safetensors", stock_pipeline(folder).transformer, 1)
    tensors = load_file(ours)
    for old, new in [
        ("transformer", "diffusion_model"), ("attn1", "self_attn"), ("attn2", "cross_attn"), ("to_out.0", "o"),
        ("to_", ""),
    ]:  # fmt: skip
        tensors = {name.replace(old, new): tensor for name, tensor in tensors.items()}
    save_file(tensors, tmp_path / "theirs.safetensors")
    files += [ours, tmp_path / "theirs.safetensors"]
    requests = (Request(str(folder), "orbit", "", 32, 32, 5, 3, lora=file) for file in files)
    plain, expected, frames = (finished(make_host(request, torch.device("cpu"))) for request in requests)
    assert torch.equal(frames, expected) and not torch.allclose(frames, plain, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "asked", "message"),
    [
        ("mochi", {"frames": 24}, "frames 24 .* 19 and 25"),
        ("hunyuan", {"height": 40}, "height 40 .* 32 and 48"),
        ("hunyuan", {"negative": "ball"}, "takes no negative prompt"),
        ("hunyuan", {"dpm": True}, "only for CogVideoX"),
        ("cogvideox-5b", {"frames": 13}, "frames 13 .* 9 and 17"),
        ("cogvideox-1.5", {"width": 160}, "width 160 .* 80 and 96"),
        ("cogvideox-5b-i2v", {"width": 64}, "width 64 .* makes only 48"),
        ("cogvideox-5b-i2v", {"image": None}, "starts from an image"),
        ("cogvideox-5b", {"image": "first.png"}, "takes no image"),
        ("cogvideox-5b-i2v", {"image": "absent.png"}, "absent.png: no such file"),
        ("cogvideox-5b-i2v", {"image": "cut.safetensors"}, "not a readable image"),
        ("cogvideox-5b", {"lora": "first.png"}, "not a .safetensors file"),
        ("cogvideox-5b", {"lora": "cut.safetensors"}, "cannot read the LoRA cut.safetensors"),
        ("cogvideox-5b", {"lora": "other.safetensors"}, "not a LoRA for this model: 2 of its tensors, such as"),
    ],
)
def test_what_a_model_cannot_do_is_named(host_of, tmp_path, kind, asked, message):
    Image.new("RGB", (8, 8)).save(tmp_path / "first.png")
    (tmp_path / "cut.safetensors").write_bytes(b"cut short")
    layer = "transformer.transformer_blocks.0.attn1.to_q"
    save_file({f"{layer}.lora_{side}.weight": torch.ones(4, 4) for side in "AB"}, tmp_path / "other.safetensors")
    files = {name: tmp_path / asked[name] for name in ("image", "lora") if asked.get(name)}
    with pytest.raises(SteerXError, match=message) as caught:
        host_of(kind, **asked | files)
    assert "\n" not in str(caught.value)


def test_a_scheduler_for_another_prediction_is_refused(tiny, host_of, tmp_path):
    folder = edited(tiny("cogvideox-2b"), tmp_path / "m", "scheduler/scheduler_config.json", prediction_type="epsilon")
    with pytest.raises(SteerXError, match="with v_prediction"):
        host_of("cogvideox-2b", model=str(folder))


def test_a_picture_of_another_shape_is_cropped_and_not_stretched():
    picture = torch.zeros(100, 300, 4)
    picture[25:75, 125:175] = 1
    square = first_frame(picture, 40, 20)[0] > 0.5
    assert square.shape == (20, 40, 3) and square[5:15, 15:25].all() and square.sum() == 300


def test_the_command_runs_dimensionx(tiny, tmp_path, capsys):
    kind, out = "cogvideox-5b-i2v", tmp_path / "out"
    pipeline = with_dpm(stock_pipeline(tiny(kind)))
    lora = write_lora(tmp_path / "orbit.safetensors", pipeline.transformer, 1 / 256)
    Image.fromarray(as_bytes(folders.IMAGE).numpy()).save(tmp_path / "first.png")
    words = ["generate", folders.PROMPT, "--model", tiny(kind), "--image", tmp_path / "first.png", "--lora", lora]
    words += f"--lora-strength 0.00390625 --dpm --dynamic-cfg --negative ball --seed {SEED} --steps 5 --cfg 3".split()
    words = [*map(str, words), "--no-lift", "--overwrite", "--out", str(out)]
    assert main([*words, "--particles", "1"]) == 0
    expected = stock_frames(pipeline, kind, use_dynamic_cfg=True)
    brightness = torch.tensor([0.2126, 0.7152, 0.0722])  # an MP4 halves the resolution of colour
    assert ((read_clip(out / "video.mp4").frames / 255 - expected) @ brightness).abs().mean() < 0.02
    assert main([*words, "--particles", "3", "--strategy", "steerx"]) == 0
    report = json.loads((out / "report.json").read_text())
    assert report["model_calls"] == 15 and report["lora"] == str(lora) and report["frames"] == 9


def test_a_tiny_decoder_serves_the_looks_and_not_the_result(host_of, tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        decoder = TinyDecoder(16, 1)
    tensors = decoder.state_dict() | {"encoder.0.bias": torch.ones(64)}
    tensors[FIRST_SPLIT] = torch.cat([torch.ones(256, 256, 1, 1), tensors[FIRST_SPLIT]])
    save_file(tensors, file := tmp_path / "taecvx.safetensors")
    host = host_of("cogvideox-1.5", preview_vae=file, width=16, height=16)
    latent = host.start(0).x
    assert torch.equal(host.preview(latent), decoder(latent[0, :, 1:]))
    assert torch.equal(host.decode(latent), host_of("cogvideox-1.5", host.model).preview(latent))
    assert host.preview(latent).shape == host.decode(latent).shape
    with pytest.raises(SteerXError, match="no tiny VAE"):
        host_of("mochi", preview_vae=file)


def test_a_tokenizer_that_is_only_a_sentencepiece_model_is_read(tmp_path):
    """As CogVideoX's and Mochi's are published."""
    with (tmp_path / "spiece.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(["orbit left", "orbit right"]), model_writer=file, vocab_size=14, minloglevel=2,
            pad_id=0, eos_id=1, unk_id=2, bos_id=-1,
        )  # fmt: skip
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer", "extra_ids": 0}')
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "spiece.model")).encode("orbit left", add_eos=True)
    assert load_tokenizer(tmp_path)("orbit left").input_ids == expected
