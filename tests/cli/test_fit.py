"""Which commands fit their splats, and for how long."""

import pytest

from comfyui_steerx.benchmarks.held_out import psnr
from comfyui_steerx.cli import main
from comfyui_steerx.cli.arguments import parser
from comfyui_steerx.reconstruction.export.pictures import write_frames
from comfyui_steerx.reconstruction.export.scene_file import read_scene
from comfyui_steerx.reconstruction.fit import splats
from comfyui_steerx.reconstruction.render import render


def test_lift_fits_by_default_and_for_as_long_as_it_is_told(traced_scene, tmp_path, monkeypatch):
    monkeypatch.setattr("comfyui_steerx.cli.choices.reconstructor", lambda _: lambda *_: traced_scene)
    monkeypatch.setattr(splats, "default_effort", lambda *_: splats.Effort(30, 96 * 64, 2000))
    write_frames(traced_scene.images, tmp_path / "clip")

    def likeness(*options):
        assert main(["lift", str(tmp_path / "clip"), "--out", str(tmp_path / "out"), "--overwrite", *options]) == 0
        scene = read_scene(tmp_path / "out" / "scene.safetensors")
        return psnr(render(scene.gaussians, scene.cameras).colour, scene.images / 255)

    unfitted = psnr(render(traced_scene.gaussians, traced_scene.cameras).colour, traced_scene.images / 255)
    assert likeness("--fit-steps", "0") == pytest.approx(unfitted)
    assert likeness() > max(unfitted, likeness("--fit-steps", "3")) + 2


def test_generate_fits_only_when_asked():
    words = ["generate", "orbit", "--out", "out"]
    assert [parser().parse_args(words + more).fit_steps for more in ([], ["--fit-steps", "7"])] == [0, 7]
