"""Every writer meets a disk that fills up: the cause is named, and no part of a result stays."""

import errno
import os
from pathlib import Path

import pytest

from comfyui_steerx.cli import main
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.errors import SteerXError
from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.reconstruction.export.formats import FORMATS
from comfyui_steerx.tests.faults.conftest import full_disk

GENERATE = "generate orbit --out out --steps 2 --frames 5 --width 32 --height 32 --particles 1"
CAUSE = os.strerror(errno.EFBIG)


@pytest.fixture
def saved(traced_scene):
    Path("scene").mkdir()
    write_folder(traced_scene, Path("scene"))


def test_save_scene_fails_at_each_of_its_files_and_then_works(node, traced_scene, saved, left):
    before = left()
    for size in {file.stat().st_size for file in Path("scene").rglob("*") if file.is_file()}:
        with pytest.raises(SteerXError, match=f"^SteerX Save Scene: cannot write in .*{CAUSE}"), full_disk(size - 1):
            node("SteerXSaveScene", scene=traced_scene)
        assert left() == before
    assert node("SteerXSaveScene", scene=traced_scene)[0].endswith("scene_00001")


def test_preview(node, traced_scene, left):
    with pytest.raises(SteerXError, match=f"^SteerX Preview: cannot write in .*{CAUSE}"), full_disk(1000):
        node("SteerXPreview", scene=traced_scene)
    assert not left()


@pytest.mark.parametrize(
    "words",
    [
        *(f"export scene {name}" for name in FORMATS),
        "render scene --out new/film.mp4",
        "render scene --out frames",
        GENERATE,
    ],
)
def test_a_command(saved, left, capsys, words):
    before = left()
    with full_disk(100):
        assert main(words.split()) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert error.startswith("steerx: cannot write in") and error.endswith(CAUSE) and left() == before


def no_room(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("writer", "message", "kept"),
    [
        ("generate.chart", "the video is in out, but there is no report", ["video.mp4"]),
        ("lift.write_lifted", "but there is no splat", ["report.json", "report.png", "video.mp4"]),
    ],
)
def test_generate_keeps_the_video_that_still_fitted(monkeypatch, capsys, left, writer, message, kept):
    monkeypatch.setattr(f"comfyui_steerx.cli.{writer}", no_room)
    assert main(GENERATE.split()) == 1
    assert f"{message}: cannot write in out: No space left on device" in capsys.readouterr().err
    assert left() == ["out", *(f"out/{name}" for name in kept)] and len(read_clip(Path("out/video.mp4")).frames) == 5
