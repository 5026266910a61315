"""The command's faults. Those of a full disk are in test_full_disk.py."""

import io
import json
import math
import socket
import sys
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch
from diffusers import AutoencoderKLWan

from comfyui_steerx.cli import main
from comfyui_steerx.reconstruction.clips import read_clip
from comfyui_steerx.reconstruction.export.pictures import write_video
from comfyui_steerx.reconstruction.weights.table import DINOV2
from comfyui_steerx.steering.models.sampling import SchedulerHost

GENERATE = ["generate", "orbit", "--out", "out", "--steps", "2", "--frames", "5", "--width", "32", "--height", "32"]


@pytest.fixture
def offline(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it went to the network"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model someone/wan", "someone/wan is not a folder here, and the hub did not give it"),
        ("--reward gs-met3r --weights none", "cannot download DINOv2"),
        ("--reconstructor monst3r --weights none", "cannot download MonST3R"),
        ("--frames 1", "frames 1 does not fit this model"),
        ("--width 4096 --height 4096 --frames 1025 --model someone/wan", "the limit at that size is 64"),
        ("--width 4096 --height 4096 --frames 1025", "the limit at that size is 64"),
        ("--preview-vae {rooms}/vae/diffusion_pytorch_model.safetensors", "is not a TAEHV for this model"),
    ],
)
def test_it_is_said_before_sampling(offline, checkout, monkeypatch, capsys, left, options, message):
    monkeypatch.setattr(SchedulerHost, "velocity", lambda *_: pytest.fail("it sampled"))
    assert main(GENERATE + [word.format(rooms=checkout / "demo/rooms") for word in options.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1] and not left()


def test_a_package_that_only_the_lift_needs_is_missed_before_sampling(monkeypatch, capsys, left):
    monkeypatch.setattr(SchedulerHost, "velocity", lambda *_: pytest.fail("it sampled"))
    for name in [name for name in sys.modules if name.startswith("comfyui_steerx.reconstruction.builtin")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    assert main(GENERATE) == 1
    assert "needs the package pycolmap" in capsys.readouterr().err and not left()


def test_local_weights_score_with_no_network_and_no_compiler(published, request, traced_scene, monkeypatch, capsys):
    weights = published(DINOV2).parent
    request.getfixturevalue("offline")
    monkeypatch.setenv("PATH", "")
    write_video(traced_scene.images, 96, 64, 16, Path("clip.mp4"))
    assert main(["score", "clip.mp4", "--reward", "gs-met3r", "--weights", str(weights), "--json"]) == 0
    assert math.isfinite(json.loads(capsys.readouterr().out)[0]["score"])


def test_the_defaults_need_no_network(offline, left):
    assert main([*GENERATE, "--no-lift"]) == 0 and main(["score", "out/video.mp4"]) == 0
    assert "out/video.mp4" in left()


@pytest.mark.parametrize("option", ["--width 8192", "--height -16", "--frames 100001"])
def test_a_size_past_the_limits_is_a_bad_option(capsys, option):
    with pytest.raises(SystemExit, match="2"):
        main(GENERATE + option.split())
    assert f"{option.split()[0]}: must be from 0 to" in capsys.readouterr().err


def test_a_model_that_gives_nan_leaves_no_black_video(monkeypatch, capsys, left):
    monkeypatch.setattr(SchedulerHost, "velocity", lambda self, x, *_: x * math.nan)
    assert main(GENERATE) == 1
    assert "the model gave NaN" in capsys.readouterr().err and not left()


def test_a_decode_that_runs_out_of_memory_is_done_in_tiles(monkeypatch):
    wide = [*GENERATE, "--no-lift", "--width", "320", "--particles", "1"]
    assert main([*wide, "--out", "whole"]) == 0
    decode, refused = AutoencoderKLWan.decode, []

    def cramped(vae, latent):
        if not vae.use_tiling:
            refused.append(latent.shape)
            raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return decode(vae, latent)

    monkeypatch.setattr(AutoencoderKLWan, "decode", cramped)
    assert main([*wide, "--out", "tiled"]) == 0
    whole, tiled = (read_clip(Path(name, "video.mp4")).frames.float() for name in ("whole", "tiled"))
    assert len(refused) == 1 and 0 < (whole - tiled).abs().mean() < 5


@pytest.mark.parametrize("command", [["score"], ["lift", "--out", "out"]])
@pytest.mark.parametrize("share", [0, 0.5])
def test_an_empty_or_truncated_video_is_named(traced_scene, capsys, left, command, share):
    clip = Path("clip.mp4")
    write_video(traced_scene.images, 96, 64, 16, clip)
    clip.write_bytes(clip.read_bytes()[: int(share * clip.stat().st_size)])
    assert main([*command, "clip.mp4"]) == 1
    error = capsys.readouterr().err
    assert error.startswith("steerx: clip.mp4") and error.count("\n") == 1 and left() == ["clip.mp4"]


def test_a_name_that_the_console_cannot_spell_is_no_failure(traced_scene, monkeypatch):
    write_video(traced_scene.images, 96, 64, 16, Path("部屋.mp4"))
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252", write_through=True))
    assert main(["score", "部屋.mp4"]) == 0 and rb"\u90e8\u5c4b.mp4" in pipe.getvalue()
