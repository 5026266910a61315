"""The subcommands that work on a saved scene."""

import pytest
import torch

from comfyui_steerx.cli import main
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.reconstruction.flight import Flight
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.render.film import film
from comfyui_steerx.tests.puppet import puppet


@pytest.fixture
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(scene := puppet(), tmp_path)
    return scene


@pytest.mark.parametrize("layer", ["colour", "depth", "unseen"])
def test_render_takes_a_flight_and_a_layer(scene, tmp_path, layer):
    flight = "--frames 2 --path orbit --degrees -70 --freeze --moment 1"
    assert main(f"render . --out views --device cpu --layer {layer} {flight}".split()) == 0
    shots = film(scene, Flight(2, "orbit", -70, True, 1), torch.device("cpu"))
    wanted = as_bytes(torch.stack([getattr(shot, layer) for shot in shots]))
    assert wanted.float().std() > 30 and (read_clip(tmp_path / "views").frames == wanted.view(2, 64, 96, -1)).all()


def test_export_adds_files_and_replaces_only_those_asked_for(scene, tmp_path, capfd):
    assert main(["export", ".", "colmap", "tum", "tum"]) == 0
    model = (tmp_path / "sparse/0/images.txt").read_text()
    for name in ("sparse/0/images.txt", "trajectory.txt"):
        (tmp_path / name).write_text("mine")
    assert main(["export", ".", "glb", "colmap"]) == 1 and "already exists" in capfd.readouterr().err
    assert not (tmp_path / "scene.glb").exists() and (tmp_path / "sparse/0/images.txt").read_text() == "mine"
    assert main(["export", ".", "colmap", "--overwrite"]) == 0
    assert [(tmp_path / name).read_text() for name in ("sparse/0/images.txt", "trajectory.txt")] == [model, "mine"]


def test_lift_exports_too(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("comfyui_steerx.cli.lift.write_folder", lambda _, *rest: write_folder(scene, *rest))
    monkeypatch.setattr("comfyui_steerx.cli.choices.reconstructor", lambda _: lambda frames, progress: scene)
    assert main(["lift", "images", "--out", "new", "--export", "splat", "point_sequence"]) == 0
    assert (tmp_path / "new/scene.splat").stat().st_size == 32 * 399 and (tmp_path / "new/points").is_dir()


def test_overwriting_a_scene_leaves_files_of_formats_that_were_not_asked_for(scene, tmp_path, monkeypatch):
    monkeypatch.setattr("comfyui_steerx.cli.choices.reconstructor", lambda _: lambda frames, progress: scene)
    (mine := tmp_path / "new/trajectory.txt").parent.mkdir()
    mine.write_text("mine")
    lift = ["lift", "images", "--out", "new", "--fit-steps", "0"]
    assert main([*lift, "--export", "tum"]) == 1
    assert main(lift) == main([*lift, "--overwrite"]) == 0 and mine.read_text() == "mine"
