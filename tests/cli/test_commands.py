import json
import signal
import sys

import pytest
import torch

from comfyui_steerx.checks.measures import psnr
from comfyui_steerx.cli import main
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_frames, write_video
from comfyui_steerx.reconstruction.export.scene_file import read_scene
from comfyui_steerx.reconstruction.weights.table import DINOV2

SCENE_FILES = {"scene.safetensors", "scene.ply", "transforms.json", "images"}
VIDEO_FILES = {"video.mp4", "report.json", "report.png"}
SMALL = ("--steps", 3, "--frames", 5, "--width", 64, "--height", 64)


def steerx(*words):
    return main([str(word) for word in words])


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "new folder é"
    assert steerx("generate", "orbit left", "--out", out) == 0
    return out


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    frames = traced_clip("orbit", 3).frames
    write_video(frames, 192, 128, 16, folder / "orbit.mp4")
    write_frames(frames[:1].expand_as(frames), folder / "frozen")
    write_frames(frames[:1], folder / "single")
    (folder / "text.mp4").write_text("not a video")
    return folder


def test_generate_makes_the_video_the_report_and_the_splat(demo):
    assert names(demo) == SCENE_FILES | VIDEO_FILES
    report = json.loads((demo / "report.json").read_text())
    assert (report["model_calls"], report["warnings"]) == (40, []) and report["seconds"] > 0
    scores = [candidate["score"] for checkpoint in report["checkpoints"] for candidate in checkpoint["candidates"]]
    assert report["reward_calls"] == len(scores) - scores.count(None) <= 12
    assert "left" in report["movement"]["summary"] and report["movement"]["turn_degrees"] > 5
    last = report["checkpoints"][-2]
    scores = [candidate["score"] for candidate in last["candidates"]]
    assert scores[last["chosen"]] == max(scores)
    images = read_clip(demo / "images").frames
    assert images.shape == (17, 128, 192, 3) and psnr(read_clip(demo / "video.mp4").frames, images) > 37
    assert torch.equal(read_scene(demo / "scene.safetensors").images, images)


def test_render_shows_the_video_again(demo, tmp_path):
    images = read_clip(demo / "images").frames
    assert steerx("render", demo, "--out", tmp_path / "all.mp4") == 0
    assert psnr(read_clip(tmp_path / "all.mp4").frames, images) > 22
    assert steerx("render", demo, "--out", tmp_path / "few", "--frames", 5) == 0
    assert steerx("render", demo, "--out", tmp_path / "few", "--frames", 3) == 1
    assert steerx("render", demo, "--out", tmp_path / "few", "--frames", 3, "--overwrite") == 0
    assert psnr(read_clip(tmp_path / "few").frames, images[::8]) > 22


def test_a_seed_reproduces_a_run(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        assert steerx("generate", "orbit", "--out", tmp_path / name, "--seed", seed, "--no-lift", *SMALL) == 0
    first, again, other = (read_clip(tmp_path / name / "video.mp4").frames for name in "abc")
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert names(tmp_path / "a") == VIDEO_FILES


def test_a_still_camera_is_lifted_and_said_to_have_no_depth(clips, tmp_path, capsys):
    assert steerx("lift", clips / "frozen", "--out", tmp_path, "--fit-steps", 0) == 0
    assert "no depth was measured" in capsys.readouterr().out
    assert not read_scene(tmp_path / "scene.safetensors").depth_measured


def run_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")


@pytest.mark.parametrize(
    ("mishap", "status", "message"),
    [(lambda *_: signal.raise_signal(signal.SIGTERM), 130, "stopped"), (run_out_of_memory, 1, "out of memory")],
)
def test_a_mishap_while_lifting_does_not_cost_the_video(tmp_path, monkeypatch, capfd, mishap, status, message):
    monkeypatch.setattr("comfyui_steerx.cli.lift.write_lifted", mishap)
    assert steerx("generate", "orbit", "--out", tmp_path, "--particles", 1, *SMALL) == status
    err = capfd.readouterr().err
    assert err.count("\n") == 1 and message in err and names(tmp_path) == VIDEO_FILES


def test_score_lists_clips_in_argument_order(clips, capsys):
    assert steerx("score", clips / "frozen", clips / "orbit.mp4", "--json") == 0
    frozen, orbit = json.loads(capsys.readouterr().out)
    assert (frozen["clip"], frozen["verdict"], orbit["verdict"]) == (str(clips / "frozen"), "no_parallax", "ok")
    assert orbit["score"] > frozen["score"]


def test_score_takes_a_met3r_reward(clips, capsys, published):
    options = ["--reward", "gs-met3r", "--weights", published(DINOV2).parent, "--json"]
    assert steerx("score", clips / "frozen", clips / "orbit.mp4", *options) == 0
    frozen, orbit = json.loads(capsys.readouterr().out)
    assert orbit["score"] > frozen["score"] and frozen["verdict"] == "no_parallax" and len(orbit["curve"]) == 17


def test_lift_refuses_earlier_results_unless_told(clips, tmp_path):
    (tmp_path / "scene.ply").write_text("earlier")
    (tmp_path / "video.mp4").write_text("the user's")
    assert steerx("lift", clips / "orbit.mp4", "--out", tmp_path) == 1
    assert (tmp_path / "scene.ply").read_text() == "earlier"
    assert steerx("lift", clips / "orbit.mp4", "--out", tmp_path, "--overwrite") == 0
    assert names(tmp_path) == SCENE_FILES | {"video.mp4"}
    assert len(json.loads((tmp_path / "transforms.json").read_text())["frames"]) == 17


def test_lift_never_overwrites_the_clip_that_it_reads(tmp_path, capsys):
    write_frames(traced_clip("orbit", 3).frames, tmp_path / "images")
    (tmp_path / "images/frame_00016.png").rename(tmp_path / "images/frame_00099.png")
    before = names(tmp_path / "images")
    assert steerx("lift", tmp_path / "images", "--out", tmp_path, "--overwrite") == 1
    assert "would be written over" in capsys.readouterr().err and names(tmp_path / "images") == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["score", "{}/missing.mp4"], "missing.mp4: no such file"),
        (["score", "{}/text.mp4"], "text.mp4 is not a readable video"),
        (["score", "{}/single"], "single: "),
        (["lift", "{}/single", "--out", "out/deep"], "A single frame shows no depth"),
        (["lift", "{}/orbit.mp4", "--out", "{}/text.mp4"], "is a file, not a folder"),
        (["render", "{}", "--out", "out.mp4"], "scene.safetensors does not exist"),
        (["render", "{}/text.mp4", "--out", "out.mp4"], "not a SteerX scene: give a scene's folder"),
        (["generate", "orbit", "--out", "out", "--model", "{}"], "not a diffusers folder"),
        (["generate", "orbit", "--out", "out", "--frames", "16"], "13 and 17"),
        (["generate", "orbit", "--out", "out", "--device", "abacus"], "cannot use device abacus"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(clips, tmp_path, monkeypatch, capfd, words, message):
    monkeypatch.chdir(tmp_path)
    assert main([word.format(clips) for word in words]) == 1
    out, err = capfd.readouterr()
    assert not out and err.count("\n") == 1 and message in err
    assert not names(tmp_path)


@pytest.mark.parametrize("option", [["--particles", "0"], ["--steps", "x"], ["--cfg", "nan"], ["--strategy", "luck"]])
def test_a_bad_option_gets_one_line(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        steerx("generate", "orbit", "--out", "out", *option)
    err = capsys.readouterr().err
    assert err.count("\n") == 1 and option[0] in err


def test_a_terminal_gets_a_progress_bar(clips, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert steerx("score", clips / "orbit.mp4") == 0
    assert "Scoring" in capsys.readouterr().err
