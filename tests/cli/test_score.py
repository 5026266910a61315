import json
from pathlib import Path

import pytest
from PIL import Image

from comfyui_steerx.benchmarks.twins import room, spliced, with_subject
from comfyui_steerx.cli import main
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_frames, write_video


@pytest.fixture(autouse=True)
def clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clips").mkdir()
    orbit, other = room("orbit", 200), room("orbit", 201)
    write_video(spliced([orbit, other], (18,)), 192, 128, 16, tmp_path / "clips/cut.mp4")
    write_video(orbit, 192, 128, 16, tmp_path / "clips/orbit.mp4")
    (tmp_path / "bad.mp4").write_text("not a video")


def test_a_bad_clip_keeps_its_place_and_costs_the_others_nothing(capsys):
    assert main(["score", "clips/cut.mp4", "bad.mp4", "clips/orbit.mp4", "--json"]) == 1
    out, err = capsys.readouterr()
    cut, bad, orbit = json.loads(out)
    assert err == f"steerx: {bad['error']}\n" and "bad.mp4 is not a readable video" in err
    assert cut.keys() == bad.keys() and (bad["clip"], bad["score"], bad["rank"]) == ("bad.mp4", None, None)
    assert (cut["verdict"], cut["rank"], cut["cuts"], cut["range"]) == ("cut", 2, [18], [0, 17])
    assert (orbit["verdict"], orbit["rank"], orbit["range"]) == ("ok", 1, [0, 24]) and orbit["score"] > cut["score"]
    assert "frames 0 to 17" in cut["advice"] and orbit["camera"]["summary"].startswith("orbits")


def test_a_folder_is_ranked_and_drawn_and_earlier_results_are_kept(tmp_path, capsys):
    assert main(["score", "clips", "--out", "out"]) == 0
    out = capsys.readouterr().out
    assert out.index("orbit.mp4") < out.index("cut.mp4")
    names = {"ranking.png", "01_cut.curve.png", "01_cut.errors.mp4", "02_orbit.curve.png", "02_orbit.errors.mp4"}
    assert {file.name for file in (tmp_path / "out").iterdir()} == names
    drawn = read_clip(tmp_path / "out/02_orbit.errors.mp4").frames
    assert (drawn[..., 1] - room("orbit", 200).float().mean(3)).abs().median() < 10
    assert main(["score", "clips/orbit.mp4", "--out", "out"]) == 1
    assert main(["score", "clips/orbit.mp4", "--out", "out", "--overwrite"]) == 0
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_only_its_own_files_are_overwritten_and_they_are_never_taken_for_clips(tmp_path, capsys):
    (tmp_path / "clips/2024_run").mkdir()
    mine = [tmp_path / "clips" / name for name in ("01_loss_curve.png", "2024_run/01_cut.curve.png")]
    for file in mine:
        file.write_text("mine")
    for out in ("clips", "clips/scores", "clips"):
        assert main(["score", "clips", "--out", out, "--overwrite", "--json"]) == 0
        assert [Path(entry["clip"]).name for entry in json.loads(capsys.readouterr().out)] == ["cut.mp4", "orbit.mp4"]
    assert [file.read_text() for file in mine] == ["mine", "mine"]


def test_a_mask_is_read_from_an_image(tmp_path, capsys):
    frames, masks = with_subject(room("orbit", 200), room("orbit", 201)[0], 0.15)
    write_frames(frames, tmp_path / "subject")
    Image.fromarray(masks.amax(0).mul(255).byte().numpy()).save("mask.png")
    values = []
    for options in ([], ["--mask", "mask.png"]):
        assert main(["score", "subject", "--json", *options]) == 0
        values.append(json.loads(capsys.readouterr().out)[0]["reward"])
    assert values[1] > values[0]
