"""Files written in the published layouts, at tiny sizes."""

import argparse
import collections
import json
import os
import re
import sys
import zipfile
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from comfyui_steerx.benchmarks.synthetic import synthetic
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.weights import loading
from comfyui_steerx.reconstruction.weights.fetching import locate
from comfyui_steerx.reconstruction.weights.table import DINO, SAM2

MV = MvDust3rConfig(64, 1, 64, 1, refinement_width=4)
MON = Monst3rConfig(64, 1, 64, 2, level_widths=(4, 4, 8, 8), fusion_width=8)
VIT = DinoConfig(64, 1)
load_mvdust3r = partial(loading.load_mvdust3r, dtype=torch.float32, config=MV)
load_monst3r = partial(loading.load_monst3r, dtype=torch.float32, config=MON)
load_featup = partial(loading.load_featup, dtype=torch.float32, config=VIT)


class Payload:
    """Calls a function when it is unpickled."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


class Settings(dict):
    """As Lightning's AttributeDict."""


@pytest.fixture
def weights():
    return synthetic(MvDust3r, MV).state_dict()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "modèle.pth"


def save_training_run(path, weights, **more):
    state = {"model": weights | {"mask_token": torch.ones(1, 1, 64)}, "args": argparse.Namespace(model="Net(1)")}
    torch.save(state | {"epoch": 3, "best_so_far": np.float64(0.5), "scaler": {"scale": 2.0}} | more, path)
    return path


def assert_holds(network, weights):
    torch.testing.assert_close(dict(network.state_dict()), dict(weights), rtol=0, atol=0)
    assert not network.training and not any(parameter.requires_grad for parameter in network.parameters())


def without(weights, prefix):
    return {name: tensor for name, tensor in weights.items() if not name.startswith(prefix)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_mvdust3r_loads_and_leaves_the_folder_as_it_was(path, weights, dtype):
    before = save_training_run(path, weights).read_bytes()
    assert_holds(load_mvdust3r(path, dtype=dtype), synthetic(MvDust3r, MV, dtype).state_dict())
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_views_of_one_storage_and_parameters_load(path, weights):
    both = torch.stack([weights["enc_norm.weight"], weights["enc_norm.bias"]], 1)
    odd = {"enc_norm.weight": both[:, 0], "enc_norm.bias": torch.nn.Parameter(both[:, 1])}
    assert_holds(load_mvdust3r(save_training_run(path, weights | odd)), weights)


def test_optimiser_state_is_not_read(path, weights):
    """It loads even with those bytes taken out of the archive."""
    moments = torch.full((12_345,), 7.0)
    full = save_training_run(path.with_name("full.pth"), weights, optimizer={"state": {0: {"exp_avg": moments}}})
    with zipfile.ZipFile(full) as source, zipfile.ZipFile(path, "w") as target:
        kept = [member for member in source.infolist() if member.file_size != moments.nbytes]
        assert len(kept) == len(source.infolist()) - 1
        for member in kept:
            target.writestr(member.filename, source.read(member))
    assert_holds(load_mvdust3r(path), weights)


@pytest.mark.parametrize("protocol", [2, 4])
def test_pickled_code_does_not_run(path, weights, protocol):
    marker = path.with_name("marker")
    payloads = [Payload(os.mkdir, str(marker)), Payload(exec, f"open({str(marker)!r}, 'w')"), Payload(marker.touch)]
    torch.save({"model": weights, "args": argparse.Namespace(model=payloads)}, path, pickle_protocol=protocol)
    assert_holds(load_mvdust3r(path), weights)
    assert not marker.exists()


def test_a_single_decoder_serves_every_view(path, weights):
    network = load_mvdust3r(save_training_run(path, without(weights, "dec_blocks2.")))
    assert_holds(network.dec_blocks2, synthetic(MvDust3r, MV).dec_blocks.state_dict())


@pytest.mark.parametrize("layout", ["pth", "layer1_rn", "layer_rn.0"])
def test_monst3r_loads_under_either_name_of_its_aliases(path, layout):
    weights = synthetic(Monst3r, MON).state_dict()
    aliased = {re.sub(r"layer(\d)_rn", lambda n: f"layer_rn.{int(n[1]) - 1}", name): x for name, x in weights.items()}
    unused = {"downstream_head2.dpt.scratch.refinenet4.resConfUnit1.conv1.bias": torch.ones(8)}
    if layout == "pth":
        save_training_run(path, weights | aliased | unused)
    else:
        path = path.with_suffix(".safetensors")
        save_file((weights if layout == "layer1_rn" else aliased) | unused, path)
    assert_holds(load_monst3r(path), weights)


def save_lightning_run(path, weights):
    training = {"downsampler.w": torch.ones(7), "scale_net.net.weight": torch.ones(1)}
    extras = {"hyper_parameters": Settings(lr=0.1), "loops": collections.deque([1]), "callbacks": {Settings: {2}}}
    torch.save({"state_dict": weights | training, **extras}, path)
    return path


def test_featup_needs_no_second_file_when_it_holds_the_vit(path):
    weights = synthetic(FeatUp, VIT).state_dict()
    assert not loading.needs_dino(save_lightning_run(path, weights))
    assert_holds(load_featup(path, None), weights)


def test_featup_takes_the_vit_from_dino_and_defaults_its_channel_norm(path):
    network, dino_path = synthetic(FeatUp, VIT), path.with_name("dino.pth")
    assert loading.needs_dino(save_lightning_run(path, without(network.state_dict(), "model.")))
    with pytest.raises(SteerXError, match=re.escape(DINO.url)):
        load_featup(path, None)
    torch.save(network.model[0].model.state_dict(), dino_path)
    network.model[1].norm.reset_parameters()
    assert_holds(load_featup(path, dino_path), network.state_dict())


@pytest.mark.parametrize(("save", "suffix"), [(torch.save, ".pth"), (save_file, ".safetensors")])
def test_raft_loads(path, save, suffix):
    from torchvision.models.optical_flow import raft_large

    raft = synthetic(lambda _: raft_large(), None)
    save(raft.state_dict(), path.with_suffix(suffix))
    loaded = loading.load_raft(path.with_suffix(suffix))
    frames = torch.rand(2, 1, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(loaded(*frames, num_flow_updates=1), raft(*frames, num_flow_updates=1))


@pytest.mark.parametrize(
    ("name", "wrapper", "load"),
    [
        ("mvdust3r_plus", "model", loading.load_mvdust3r),
        ("monst3r", "model", loading.load_monst3r),
        ("featup_dino16", "state_dict", partial(loading.load_featup, dino_path=None)),
    ],
)
def test_parity_of_the_loaders_with_the_authors_tensor_lists(reference, path, name, wrapper, load):
    shapes = json.loads((reference / "parity" / f"{name}.keys.json").read_text())["tensors"]
    torch.save({wrapper: {key: torch.tensor(3.0).expand(shape) for key, shape in shapes.items()}}, path)
    assert all(tensor.flatten()[-1] == 3 for tensor in load(path, dtype=torch.bfloat16).state_dict().values())


def test_each_faulty_tensor_is_named(path, weights):
    faulty = without(weights, "dec_blocks2.0.norm1.bias") | {"extra": torch.ones(1), "enc_norm.bias": torch.ones(3)}
    with pytest.raises(SteerXError) as raised:
        load_mvdust3r(save_training_run(path, faulty))
    faults = "missing dec_blocks2.0.norm1.bias; unexpected extra; wrong shape enc_norm.bias [3] for [64]"
    assert str(raised.value) == f"{path} is not MV-DUSt3R+: {faults}"


@pytest.mark.parametrize("load", [load_monst3r, loading.load_raft, partial(load_featup, dino_path=None)])
def test_another_networks_file_is_refused(path, weights, load):
    with pytest.raises(SteerXError, match=r"is not .*: missing .* and \d+ more; unexpected "):
        load(save_training_run(path, weights))


@pytest.mark.parametrize(("save", "suffix"), [(torch.save, ".pth"), (save_file, ".safetensors")])
@pytest.mark.parametrize(
    "spoil", [lambda x: x[: len(x) // 2], lambda x: x[:-1], lambda x: b"", lambda x: b"<html>" * 9]
)
def test_a_truncated_or_foreign_file_is_refused(path, weights, save, suffix, spoil):
    path = path.with_suffix(suffix)
    save(weights, path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(SteerXError, match=f"{path.name} is cut short, damaged or not a checkpoint"):
        load_mvdust3r(path)


@pytest.mark.parametrize("suffix", [".pth", ".safetensors"])
def test_an_absent_file_is_refused(path, suffix):
    with pytest.raises(SteerXError, match="cannot open"):
        load_mvdust3r(path.with_suffix(suffix))


@pytest.fixture
def dinov2(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28)
    synthetic(Dinov2Model, config).save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda weights: without(weights, "layernorm.bias"), "missing layernorm.bias"),
        (lambda weights: weights | {"extra": torch.ones(1)}, "unexpected extra"),
        (lambda weights: weights | {"layernorm.bias": torch.ones(1)}, "wrong shape .*layernorm.bias"),
    ],
)
def test_transformers_models_load_strictly_too(dinov2, edit, message):
    weights = {name: tensor.clone() for name, tensor in load_file(dinov2 / "model.safetensors").items()}
    save_file(edit(weights), dinov2 / "model.safetensors", {"format": "pt"})
    with pytest.raises(SteerXError, match=message):
        loading.load_dinov2(dinov2, torch.float32)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_transformers_model_is_refused(dinov2, name):
    (dinov2 / name).write_bytes((dinov2 / name).read_bytes()[:-99])
    with pytest.raises(SteerXError, match="cannot load DINOv2-small"):
        loading.load_dinov2(dinov2, torch.float32)


def test_another_transformers_model_is_refused(dinov2):
    (dinov2 / "config.json").write_text('{"model_type": "sam2_video"}')
    with pytest.raises(SteerXError, match="is not DINOv2-small: it holds a sam2_video model"):
        loading.load_dinov2(dinov2, torch.float32)


@pytest.mark.skipif(os.environ.get("STEERX_PARITY") != "all", reason="downloads 0.9 GB: set STEERX_PARITY=all")
def test_published_sam2_loads_whole(tmp_path):
    folder = locate(SAM2, [tmp_path])
    network, stored = loading.load_sam2(folder, torch.bfloat16), load_file(folder / "model.safetensors")
    assert torch.equal(network.no_memory_embedding, stored["no_memory_embedding"].bfloat16())


def test_a_transformers_without_sam2_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", SimpleNamespace(__version__="4.50.3"))
    with pytest.raises(SteerXError, match=r"newer transformers than 4\.50\.3"):
        loading.load_sam2(tmp_path, torch.float32)
