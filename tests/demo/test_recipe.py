from pathlib import Path

import pytest
import torch
from diffusers import WanPipeline
from safetensors.torch import load_file, save_file

from comfyui_steerx import demo
from comfyui_steerx.demo.recipe.fast_transformer import velocity
from comfyui_steerx.demo.recipe.fit import by_clock, by_steps, fit
from comfyui_steerx.demo.recipe.muon import Muon, orthogonalised
from comfyui_steerx.demo.recipe.networks import TRANSFORMER_FILE, VAE_FILE, new_transformer, new_vae
from comfyui_steerx.demo.recipe.pack import pack
from comfyui_steerx.demo.recipe.train_transformer import flow_loss
from comfyui_steerx.demo.recipe.train_vae import vae_loss
from comfyui_steerx.demo.recipe.videos import fresh_videos, signed
from comfyui_steerx.demo.recipe.whole_vae import decode, encode
from comfyui_steerx.demo.recipe.words import PAD, TEXT_LENGTH, WORDS, prompts, word_table
from comfyui_steerx.demo.scenes import MOVES, Shots


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.fixture(scope="module")
def shipped():
    return WanPipeline.from_pretrained(Path(demo.__file__).parent / "rooms")


@pytest.fixture(scope="module")
def fresh():
    videos, words = fresh_videos(1, seeded())
    return signed(videos), words


@pytest.fixture
def crop(fresh):
    return fresh[0][:, :, :9, 48:80, 64:112]


def embedded(pipeline, prompt):
    return pipeline.encode_prompt(prompt, do_classifier_free_guidance=False, max_sequence_length=TEXT_LENGTH)[0].float()


def statistics(vae):
    return torch.tensor([vae.config.latents_mean, vae.config.latents_std])[..., None, None, None]


@torch.no_grad()
def test_the_whole_clip_vae_equals_diffusers(shipped, crop):
    latent = shipped.vae.encode(crop).latent_dist.mean
    torch.testing.assert_close(encode(shipped.vae, crop), latent, atol=1e-4, rtol=0)
    result = decode(shipped.vae, latent).clamp(-1, 1)
    torch.testing.assert_close(result, shipped.vae.decode(latent).sample, atol=1e-4, rtol=0)
    assert (result - crop).abs().mean() < 0.06


@pytest.mark.parametrize(
    ("prompt", "words", "unknown"),
    [
        ("orbit left", "orbit left <pad>", 0),
        ("The camera pans right past balls", "pan right ball", 3),
        ("", "<pad> " * 3, 0),
    ],
)
@torch.no_grad()
def test_the_fast_transformer_equals_diffusers(shipped, prompt, words, unknown):
    x, sigma = torch.randn(1, 16, 3, 8, 12, generator=seeded()), torch.tensor([0.9])
    ids = torch.tensor([[WORDS.index(word) for word in words.split()]])
    fast = velocity(shipped.transformer, word_table(), x, sigma, ids, torch.tensor([unknown]))
    expected = shipped.transformer(x, sigma * 1000, embedded(shipped, prompt)).sample
    torch.testing.assert_close(fast, expected, atol=2e-3, rtol=0)  # the shipped word vectors are float16


@torch.no_grad()
def test_the_shipped_transformer_has_learnt_this_recipes_clips(shipped, fresh):
    video, words = fresh
    mean, deviation = statistics(shipped.vae)

    def loss(model, video):
        return flow_loss(model, word_table(), (encode(shipped.vae, video) - mean) / deviation, words, seeded())

    assert loss(shipped.transformer, video) < 0.6 * loss(shipped.transformer, video.flip(3))  # upside down
    assert loss(shipped.transformer, video) < 0.3 * loss(new_transformer(), video)


def test_training_lowers_the_vae_loss_and_a_seed_repeats_it(crop, tmp_path):
    def train(name):
        vae, generator, losses = new_vae(3), seeded(), []

        def loss_at(step, done):
            losses.append(vae_loss(vae, crop[:, :, :5, :16, :16], generator))
            return losses[-1]

        fit(vae, Muon(vae, lambda name: "resnets" in name), loss_at, 0.05, by_steps(6), tmp_path / name)
        assert losses[-1] < 0.8 * losses[0]
        return load_file(tmp_path / name)

    state = torch.get_rng_state()
    torch.testing.assert_close(train("once"), train("again"), atol=0, rtol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shape", [(2, 8, 24), (2, 24, 8)])
def test_orthogonalising_keeps_directions_and_evens_their_sizes(shape):
    matrices = torch.randn(shape, generator=seeded()) * 50
    u, _, vt = torch.linalg.svd(matrices, full_matrices=False)
    torch.testing.assert_close(u.mT @ orthogonalised(matrices) @ vt.mT, torch.eye(8).expand(2, 8, 8), atol=0.35, rtol=0)


def test_the_clock_schedule_runs_to_its_end():
    done = list(by_clock(0.01))
    assert done == sorted(done)
    assert done[0] == 0 <= done[-1] < 1


def test_prompts_name_a_side_only_where_the_move_has_one():
    moves = torch.tensor([MOVES.index(move) for move in ("orbit", "pan", "forward")])
    shots = Shots(moves, torch.tensor([-1, 1, 1]), torch.tensor([False, True, False]), torch.ones(3))
    spoken = [" ".join(WORDS[word] for word in row if word != PAD) for row in prompts(shots)]
    assert spoken == ["orbit left", "pan right ball", "forward"]


@torch.no_grad()
def test_a_packed_folder_is_a_wan_pipeline_with_the_trained_latents(shipped, crop, tmp_path):
    vae = new_vae(1)
    save_file(vae.state_dict(), tmp_path / VAE_FILE)
    save_file(shipped.transformer.state_dict(), tmp_path / TRANSFORMER_FILE)
    pack(tmp_path, tmp_path / "model")
    packed = WanPipeline.from_pretrained(tmp_path / "model")

    mean, deviation = statistics(packed.vae)
    latent = packed.vae.encode(crop).latent_dist.mean
    torch.testing.assert_close((latent - mean) / deviation, encode(vae, crop), atol=5e-3, rtol=0)
    torch.testing.assert_close(decode(packed.vae, latent), decode(vae, encode(vae, crop)), atol=2e-2, rtol=0)

    ours, theirs = (
        pipeline(
            "Circling left",
            height=32,
            width=48,
            num_frames=5,
            num_inference_steps=2,
            generator=seeded(),
            output_type="latent",
        ).frames
        for pipeline in (packed, shipped)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)
