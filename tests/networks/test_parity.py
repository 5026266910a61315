"""The networks at their published sizes against what the authors' code computes with the same synthetic weights."""

import json
import os
from fnmatch import fnmatch

import pytest
import torch
from safetensors import safe_open
from torch.nn.functional import cosine_similarity

from comfyui_steerx.benchmarks.synthetic import synthetic, synthetic_tensor
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.tests.card import CUDA, needs_gpu

LIMITS = {torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 5e-2}
NETWORKS = {
    "mvdust3r_plus": (MvDust3r, MvDust3rConfig()),
    "monst3r": (Monst3r, Monst3rConfig()),
    "featup_dino16": (FeatUp, DinoConfig()),
}


def large(*values):
    slow = pytest.mark.skipif(os.environ.get("STEERX_PARITY") != "all", reason="slow: set STEERX_PARITY=all")
    return pytest.param(*values, marks=slow)


def run_mvdust3r(network, images):
    out = network(images * 2 - 1, rgb=True)
    splats = {"rgb": out.rgb, "opacity": out.opacity[..., None], "scale": out.scale, "rotation": out.wxyz}
    return {"pts3d": out.points, "conf": out.confidence, **splats}


def run_monst3r(network, images):
    out = network.decode(*network.encode(images * 2 - 1).chunk(2))
    return {"pts3d": out.points[:, 0], "conf": out.confidence[:, 0]}


def run_featup(network, images):
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    features = network((images - mean) / deviation).float()
    return {"features": features} | ({"cosine": cosine_similarity(*features, dim=0)} if len(images) == 2 else {})


RUNS = {"mvdust3r_plus": run_mvdust3r, "monst3r": run_monst3r, "featup_dino16": run_featup}


@pytest.fixture(scope="module")
def built():
    """Builds a network once for a run of cases, and holds one at a time."""
    held = {}

    def build(name, dtype):
        if (name, dtype) not in held:
            held.clear()
            held[name, dtype] = synthetic(*NETWORKS[name], dtype)
        return held[name, dtype]

    yield build
    held.clear()


@pytest.mark.parametrize(
    ("name", "case", "dtype"),
    [
        ("mvdust3r_plus", "views5_48x64", torch.float32),
        ("mvdust3r_plus", "views12_32x32", torch.float32),
        large("mvdust3r_plus", "views8_224x224", torch.float32),
        large("mvdust3r_plus", "views12_32x32", torch.float16),
        large("mvdust3r_plus", "views12_32x32", torch.bfloat16),
        ("monst3r", "small_48x80", torch.float32),
        ("monst3r", "square_224x224", torch.float32),
        large("monst3r", "landscape_288x512", torch.float32),
        large("monst3r", "portrait_400x240", torch.float32),
        large("monst3r", "small_48x80", torch.float16),
        large("monst3r", "small_48x80", torch.bfloat16),
        ("featup_dino16", "small_64x96", torch.float32),
        ("featup_dino16", "portrait_160x112", torch.float32),
        ("featup_dino16", "square_224x224", torch.float32),
        ("featup_dino16", "small_64x96", torch.float16),
        ("featup_dino16", "small_64x96", torch.bfloat16),
    ],
    ids=str,
)
def test_parity_of_every_final_output(reference, built, name, case, dtype):
    check_parity(reference, built(name, dtype), name, case, dtype)


@needs_gpu
@pytest.mark.parametrize(
    ("name", "case"),
    [("mvdust3r_plus", "views8_224x224"), ("monst3r", "landscape_288x512"), ("featup_dino16", "square_224x224")],
)
def test_parity_on_a_gpu_in_the_precision_that_runs_there(reference, name, case):
    check_parity(reference, synthetic(*NETWORKS[name], torch.float16).to(CUDA), name, case, torch.float16)


def check_parity(reference, network, name, case, dtype):
    with safe_open(reference / "parity" / f"{name}.golden.safetensors", "pt") as golden:
        entries = {key.removeprefix(f"{case}/") for key in list(golden.keys()) if key.startswith(f"{case}/")}
        finals = {entry for entry in entries if not entry.startswith("tap/")} - {"images", "pts3d_all_paths"}
        outputs = RUNS[name](network, golden.get_tensor(f"{case}/images").permute(0, 3, 1, 2) / 255)
        assert set(outputs) == finals
        errors = {}
        for entry, ours in outputs.items():
            layout, theirs = json.loads(golden.metadata()[f"{case}/{entry}"]), golden.get_tensor(f"{case}/{entry}")
            assert list(ours.shape) == layout["full_shape"]
            thinned = ours[tuple(slice(None, None, step) for step in layout["step"])].cpu()
            errors[entry] = float((thinned - theirs).norm() / theirs.norm())
    print(name, case, dtype, *(f"{entry} {error:.1e}" for entry, error in errors.items()))
    assert all(error <= LIMITS[dtype] for error in errors.values()), errors


@pytest.mark.parametrize("name", NETWORKS)
def test_parity_of_the_weight_rule(reference, name):
    shapes = json.loads((reference / "parity" / f"{name}.keys.json").read_text())["tensors"]
    with safe_open(reference / "parity" / f"{name}.golden.safetensors", "pt") as golden:
        samples = [key.removeprefix("rule/") for key in list(golden.keys()) if key.startswith("rule/")]
        assert samples
        for key in samples:
            assert torch.equal(synthetic_tensor(key, shapes[key]).flatten()[:8], golden.get_tensor(f"rule/{key}"))


@pytest.mark.parametrize("name", NETWORKS)
def test_parity_of_tensor_names_and_shapes(reference, name):
    keys = json.loads((reference / "parity" / f"{name}.keys.json").read_text())
    idle = [*keys["aliases"], *(pattern.replace("{1,2}", "[12]") for pattern in keys["unused"])]
    theirs = {key: shape for key, shape in keys["tensors"].items() if not any(fnmatch(key, glob) for glob in idle)}
    build, config = NETWORKS[name]
    with torch.device("meta"):
        assert {key: list(slot.shape) for key, slot in build(config).state_dict().items()} == theirs
