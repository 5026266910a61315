import json
import shutil

import huggingface_hub.constants
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.torch_version import TorchVersion

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.models.loading import ROOMS, load_model
from comfyui_steerx.steering.models.locating import locate
from comfyui_steerx.steering.models.video_model import Defaults, Dtypes

WEIGHTS = "transformer/diffusion_pytorch_model.safetensors"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOMS, tmp_path / "model")


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path


def test_a_copy_of_rooms_has_its_size_and_settings(folder):
    model = load_model(locate(str(folder), folder), Dtypes())
    assert model.format.defaults == Defaults(192, 128, 17, 8, 20, 1.0)
    assert model.format.latent_shape() == (1, 16, 5, 16, 24) and model.shift == 3
    with pytest.raises(SteerXError, match=r"width 200 .* 192 and 208"):
        model.format.latent_shape(width=200)


def test_a_hub_id_is_taken_from_the_hubs_cache(offline_hub):
    repository = offline_hub / "models--someone--wan"
    snapshot = shutil.copytree(ROOMS, repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("a" * 40)
    assert locate("someone/wan", None) == snapshot


@pytest.mark.parametrize(("name", "message"), [("someone/wan", "the hub did not give it"), ("wan", "no model 'wan'")])
def test_an_unknown_model_is_named(offline_hub, name, message):
    with pytest.raises(SteerXError, match=message):
        locate(name, offline_hub / name)


def without_a_tensor(folder):
    save_file({k: v.clone() for k, v in load_file(folder / WEIGHTS).items() if k != "proj_out.bias"}, folder / WEIGHTS)


def in_index(old, new):
    return lambda folder: (folder / "model_index.json").write_text(
        (ROOMS / "model_index.json").read_text().replace(old, new)
    )


def pickled(folder):
    torch.save(load_file(folder / WEIGHTS), (folder / WEIGHTS).with_suffix(".bin"))
    (folder / WEIGHTS).unlink()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "model_index.json").unlink(), "not a diffusers folder"),
        (
            lambda folder: (folder / "model_index.json").write_text('{"_class_name": "FluxPipeline"}'),
            "known.*WanPipeline",
        ),
        (
            lambda folder: (folder / WEIGHTS).write_bytes((folder / WEIGHTS).read_bytes()[:99_999]),
            "cannot load .*transformer",
        ),
        (lambda folder: shutil.rmtree(folder / "vae"), "cannot load .*vae"),
        (lambda folder: shutil.rmtree(folder / "tokenizer"), "cannot load .*tokenizer"),
        (in_index('"WanPipeline",', '"WanPipeline",,'), "not valid JSON: .* line 2"),
        (in_index("FlowMatchEulerDiscrete", "UniPCMultistep"), "is UniPCMultistepScheduler; it must be"),
        (in_index("FlowMatchEulerDiscrete", "Mistyped"), "is MistypedScheduler; it must be"),
        (without_a_tensor, "transformer is not a WanTransformer3DModel: missing proj_out.bias"),
        (pickled, "cannot load .*safetensors"),
    ],
)
def test_a_damaged_folder_gets_one_line_that_names_the_cause(folder, damage, message):
    damage(folder)
    with pytest.raises(SteerXError, match=message) as caught:
        load_model(folder, Dtypes())
    assert "\n" not in str(caught.value)


def test_a_torch_that_diffusers_cannot_run_on_is_named(monkeypatch):
    monkeypatch.setattr(torch, "__version__", TorchVersion("2.4.1+cu124"))
    with pytest.raises(SteerXError, match=r"need torch 2\.5 or later, not 2\.4\.1"):
        load_model(ROOMS, Dtypes())


def test_a_text_encoder_whose_config_unties_its_embeddings_is_read(folder):
    config = folder / "text_encoder" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": False}))  # as published
    assert torch.equal(*(load_model(path, Dtypes()).text_encoder("orbit left") for path in (folder, ROOMS)))
