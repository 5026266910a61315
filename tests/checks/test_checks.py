"""Each check passes what is sound, and fails a fault of the kind that it is there for."""

import logging
import math
import re
from dataclasses import replace
from functools import partial

import pytest
import torch

from comfyui_steerx.benchmarks.synthetic import synthetic, synthetic_tensor
from comfyui_steerx.benchmarks.traced import traced_monst3r, traced_mvdust3r
from comfyui_steerx.checks import machine, models, suite
from comfyui_steerx.checks.findings import Measured, findings
from comfyui_steerx.cli import choices, main
from comfyui_steerx.nodes import host
from comfyui_steerx.nodes.check import CheckInstall
from comfyui_steerx.nodes.host.standalone import Standalone
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.features import Dinov2Features, FeatUpFeatures
from comfyui_steerx.reconstruction.learned import DepthAnythingReconstructor
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.reconstruction.placement import OnDevice
from comfyui_steerx.reconstruction.progress import silent
from comfyui_steerx.reconstruction.render import accelerated, compositing
from comfyui_steerx.reconstruction.weights import loading, table
from comfyui_steerx.steering.rewards.score import Score
from comfyui_steerx.tests.card import CPU, CUDA, Card
from comfyui_steerx.tests.learned.test_depth_anything import core
from comfyui_steerx.tests.met3r.test_met3r import Truth


@pytest.fixture(scope="module")
def clip():
    return suite.orbit()


@pytest.fixture(scope="module")
def large():
    return suite.orbit(learned=True)


@pytest.fixture
def only_the_rest(monkeypatch):
    """Leaves out the checks that need no weights, which one test runs."""
    monkeypatch.setattr(suite, "basic_checks", lambda device, dtype: {})


def statuses(check):
    with torch.inference_mode():
        return [finding.status for _, finding in findings({"": check}, silent)]


def test_a_sound_install_passes_and_downloads_nothing(tmp_path, capsys):
    assert main(["check", "--device", "cpu", "--weights", str(tmp_path)]) == 0
    own, packages, _, *lines, total = capsys.readouterr().out.splitlines()
    assert re.match(r"SteerX \d\.\d.*Python 3", own) and f"torch {torch.__version__.split('+')[0]}" in packages
    assert all(re.fullmatch(r"pass  .+: [-.\de]+ \(at (least|most) [.\d]+\)", line) for line in lines[:-1])
    assert lines[-1].startswith("skip  GPU") and total == "11 passed, 0 failed, 1 skipped"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["mv-dust3r", "monst3r"])
def test_a_file_of_random_weights_fails_the_command(only_the_rest, tmp_path, monkeypatch, capsys, name):
    kind, config, entry, loader = {
        "mv-dust3r": (MvDust3r, MvDust3rConfig(64, 1, 64, 1, refinement_width=4), table.MVDUST3R_S1, "load_mvdust3r"),
        "monst3r": (
            Monst3r,
            Monst3rConfig(64, 1, 64, 2, level_widths=(4, 4, 8, 8), fusion_width=8),
            table.MONST3R,
            "load_monst3r",
        ),
    }[name]
    file = next(file for file in (entry.name, *entry.other_names) if file.endswith(".pth"))
    torch.save({"model": synthetic(kind, config).state_dict()}, tmp_path / file)
    monkeypatch.setattr(loading, loader, partial(getattr(loading, loader), config=config))
    assert main(["check", "--device", "cpu", "--weights", str(tmp_path), "--reconstructor", name]) == 1
    out, err = capsys.readouterr()
    assert re.search(f"FAIL  {name}: (worst|focal|median|.*fit no camera)", out), out
    assert re.fullmatch(r"steerx: \d passed, [1-4] failed, 0 skipped\n", err)


def test_a_noisy_oracle_and_the_published_dinov2_pass_the_command(only_the_rest, large, published, monkeypatch, capsys):
    monkeypatch.setattr(choices, "reconstructor", lambda arguments: traced_mvdust3r(large, 0.01, size=224))
    words = ["--reconstructor", "mv-dust3r", "--reward", "gs-met3r", "--weights", str(published(table.DINOV2).parent)]
    assert main(["check", "--device", "cpu", *words]) == 0
    *lines, total = capsys.readouterr().out.splitlines()[3:]
    labelled = [(line.split()[1], "not yet confirmed" in line) for line in lines]
    assert labelled == [*[("mv-dust3r:", True)] * 4, ("dinov2-small:", False), *[("gs-met3r:", True)] * 2]
    assert total == "7 passed, 0 failed, 0 skipped"


def test_a_noisy_oracle_in_place_of_monst3r_passes(large):
    assert statuses(suite.reconstructor_check(lambda: traced_monst3r(large, 0.02, size=128))) == ["pass"] * 4


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("standing", "turn shift"),
        ("backwards", "turn shift"),
        ("flat", "depth"),
        ("inverse", "depth"),
        ("zoomed", "focal"),
    ],
)
def test_a_plausible_but_wrong_answer_fails_the_bounds_for_weights(large, fault, failing):
    changes = {
        "standing": {"cameras": large.cameras[[0] * 8]},
        "backwards": {"cameras": large.cameras[list(range(7, -1, -1))]},
        "flat": {"depth": torch.full_like(large.depth, large.depth.median())},
        "inverse": {"depth": large.depth.median() ** 2 / large.depth},
        "zoomed": {"cameras": large.cameras.resized(576, 384)},
    }[fault]
    found = models.geometry(Truth(replace(large, **changes)), large, models.LEARNED, False, silent)
    assert [
        part for part, each in zip(vars(models.LEARNED), found, strict=True) if each.status == "FAIL"
    ] == failing.split()


@pytest.mark.parametrize("fault", ["random", "layers reversed", "transposed"])
def test_dinov2_fails_on_random_or_wrongly_loaded_weights(published, fault):
    network = loading.load_dinov2(published(table.DINOV2), torch.float32)
    true = network.state_dict()
    change = {
        "random": lambda name: synthetic_tensor(name, true[name].shape),
        "layers reversed": lambda name: true[re.sub(r"(?<=layer\.)\d+", lambda n: str(11 - int(n[0])), name)],
        "transposed": lambda name: true[name].T if true[name].shape == (384, 384) else true[name],
    }[fault]
    network.load_state_dict({name: change(name) for name in true}, assign=True)
    assert statuses(suite.features_check(lambda: Dinov2Features(OnDevice(network)))) == ["FAIL"]


def test_featup_fails_on_random_weights_and_its_bound_is_not_confirmed():
    (found,) = models.matching(FeatUpFeatures(OnDevice(synthetic(FeatUp, DinoConfig(depth=2)))), silent)
    assert found.status == "FAIL" and "not yet confirmed" in str(found)


def test_a_reward_that_cannot_tell_clips_apart_fails(clip):
    assert statuses(partial(models.ranking, lambda frames, progress: Score(1.0), clip, True)) == ["FAIL"] * 2


def test_a_renderer_that_is_a_pixel_off_fails(clip, monkeypatch):
    sound = compositing.composite
    monkeypatch.setattr(compositing, "composite", lambda *given: sound(*given).roll(1, 1))
    assert "FAIL" in statuses(partial(machine.renderer, clip, CPU))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_passes_and_wrong_attention_does_not(dtype, monkeypatch):
    assert statuses(partial(machine.arithmetic, CPU, dtype)) == ["pass"]
    sound = machine.scaled_dot_product_attention
    monkeypatch.setattr(
        machine,
        "scaled_dot_product_attention",
        lambda q, k, v: sound(q, k, v, scale=0.11 if q.dtype == dtype else None),
    )
    assert statuses(partial(machine.arithmetic, CPU, dtype)) == ["FAIL"]


@pytest.mark.parametrize(
    ("gsplat", "expected"),
    [("absent", "skip pass pass"), ("sound", "pass pass"), ("dim", "FAIL FAIL"), ("steep", "FAIL FAIL")],
)
def test_on_a_gpu_gsplats_pictures_and_gradients_are_held_to_torchs(clip, monkeypatch, gsplat, expected):
    def composite(*given):
        image = compositing.composite(*given)
        return {"sound": image, "dim": 0.95 * image, "steep": 1.05 * image - 0.05 * image.detach()}[gsplat]

    monkeypatch.setattr(accelerated, "available", lambda device: device == CUDA and gsplat != "absent")
    monkeypatch.setattr(accelerated, "composite", composite)
    with Card(CUDA):
        assert statuses(partial(machine.gpu_renderer, clip, CUDA)) == expected.split()


def test_a_check_that_raises_or_gives_nan_fails_and_the_rest_run_but_cancel_stops_all(caplog):
    def raising(error):
        def check(progress):
            yield Measured("first", 0, most=1)
            raise error

        return check

    checks = {"a": raising(ModuleNotFoundError(name="pycolmap")), "b": raising(KeyError("x"))}
    checks["c"] = lambda progress: [Measured("last", math.nan, most=1)]
    with caplog.at_level(logging.ERROR):
        found = [finding for _, finding in findings(checks, silent)]
    assert [finding.status for finding in found] == ["pass", "FAIL", "pass", "FAIL", "FAIL"]
    assert "needs the package pycolmap" in str(found[1]) and str(found[3]) == "KeyError: 'x'"
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]
    with pytest.raises(KeyError):
        list(findings(checks, silent, cancels=(KeyError,)))


def test_the_node_checks_depth_anything_and_stops_on_a_failure(only_the_rest, large, dinov2, monkeypatch):
    monkeypatch.setattr(host, "current", Standalone)
    (text,) = CheckInstall().execute(reconstructor=DepthAnythingReconstructor(core(large), size=384), features=dinov2)
    assert text.startswith("SteerX ") and text.endswith("5 passed, 0 failed, 0 skipped")
    with pytest.raises(SteerXError, match=r"2 failed.*FAIL  Connected reconstructor: worst camera's turn, degrees: 32"):
        CheckInstall().execute(reconstructor=Truth(replace(large, cameras=large.cameras[[0] * 8])))
