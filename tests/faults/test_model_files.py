"""A model's files hold data. Each of these names code, which would only leave a mark in the test's own folder."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.steering.models.loading import ROOMS, load_model
from comfyui_steerx.steering.models.video_model import Dtypes

WEIGHTS = "diffusion_pytorch_model.safetensors"
REMOTE = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForTextEncoding"], "mark.Mark")


@pytest.fixture
def folder(tmp_path):
    folder, mark = shutil.copytree(ROOMS, tmp_path / "model"), tmp_path / "mark"
    for place in (folder, *filter(Path.is_dir, folder.iterdir())):
        for name in ("mark.py", "pipeline.py"):
            (place / name).write_text(f"open({str(mark)!r}, 'w').close()\nclass Mark: ...\nMarkScheduler = Mark")
    yield folder
    assert not mark.exists()


def changed(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


def test_classes_that_the_files_name_are_passed_over(folder):
    own = ["mark", "Mark"]
    changed(folder / "model_index.json", transformer=own, vae=own, text_encoder=own, tokenizer=own, custom_pipeline=".")
    for part in ("text_encoder", "transformer", "vae"):
        changed(folder / part / "config.json", auto_map=REMOTE, trust_remote_code=True)
    ours, rooms = (load_model(each, Dtypes()) for each in (folder, ROOMS))
    assert torch.equal(ours.text_encoder("orbit left"), rooms.text_encoder("orbit left"))


def test_a_tokenizers_own_code_is_not_run_and_nobody_is_asked(folder, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    code = {"AutoTokenizer": ["mark.Mark", "mark.Mark"]}
    changed(folder / "tokenizer/tokenizer_config.json", auto_map=code, tokenizer_class="Mark", trust_remote_code=True)
    with suppress(SteerXError):  # transformers 5 makes do with tokenizer.json
        assert type(load_model(folder, Dtypes()).text_encoder.tokenizer).__module__.startswith("transformers.")


@pytest.mark.parametrize(
    ("file", "entries", "message"),
    [
        ("model_index.json", {"_class_name": ["pipeline", "Mark"]}, "has no _class_name"),
        ("model_index.json", {"_class_name": "mark.Mark"}, "the known pipelines are"),
        ("model_index.json", {"scheduler": ["mark", "MarkScheduler"]}, "is MarkScheduler; it must be"),
        ("text_encoder/config.json", {"attn_implementation": "someone/kernel"}, "asks for code from the hub"),
        ("text_encoder/config.json", {"_attn_implementation_internal": "someone/kernel"}, "asks for code"),
        ("text_encoder/config.json", {"part": {"experts_implementation": {"": "someone/kernel"}}}, "asks for code"),
    ],
)
def test_a_file_that_asks_for_code_is_refused(folder, monkeypatch, file, entries, message):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    changed(folder / file, **entries)
    with pytest.raises(SteerXError, match=message):
        load_model(folder, Dtypes())


@pytest.mark.parametrize("shard", ["weights.bin", f"../../{WEIGHTS}"])
def test_an_index_leads_to_no_pickle_and_not_out_of_its_folder(folder, shard):
    part = folder / "transformer"
    tensors = load_file(part / WEIGHTS)
    torch.save(tensors, part / "weights.bin")
    (part / WEIGHTS).rename(folder.parent / WEIGHTS)
    (part / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(tensors, shard)}))
    with pytest.raises(SteerXError, match=r"not a \.safetensors file beside it"):
        load_model(folder, Dtypes())


def test_an_adapter_cannot_name_another_folder(folder):
    (folder / "text_encoder/adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(ROOMS)}))
    with pytest.raises(SteerXError, match="adapter_config"):
        load_model(folder, Dtypes())
