"""The benchmark of the fits, and through it the target, on a room that nothing was tuned on."""

import json

import torch

from comfyui_steerx.benchmarks import fits
from comfyui_steerx.benchmarks.held_out import held_out_views, psnr, split
from comfyui_steerx.demo.tracer import traced_clip
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.render import render
from comfyui_steerx.reconstruction.scene import Scene
from comfyui_steerx.reconstruction.splatting import splat_views


def test_a_short_fit_meets_the_target_with_true_shape_and_the_benchmark_resumes(tmp_path, monkeypatch, capsys):
    words = ["orbit:101", "--steps", "80", "--device", "cpu", "--out", str(tmp_path / "rows.jsonl")]
    fits.main(words)
    row = json.loads((tmp_path / "rows.jsonl").read_text())["row"]
    assert row["fitted"] > max(27.3, row["blend"] + 3, row["unfitted"] + 3)
    assert row["depth %"] < row["flat depth %"] / 4 and row["off path"] > row["flat off path"] + 5
    first = capsys.readouterr().out
    monkeypatch.delattr(fits, "measure")
    fits.main(words)
    assert capsys.readouterr().out == first


def test_held_out_frames_reach_no_splat_and_their_cameras_follow_into_the_new_world():
    clip = traced_clip("orbit", 0, frames=10, width=96, height=64)

    def oracle(frames):
        return Scene(frames, clip.cameras[:9], clip.depth[:9], torch.ones_like(clip.depth[:9]), None)

    frames = as_bytes(clip.frames)
    spoiled = torch.where((torch.arange(10) % 4 > 0)[:, None, None, None], 255 - frames, frames)
    parts, other = split(frames, oracle), split(spoiled, oracle)
    torch.testing.assert_close(vars(parts.training.gaussians), vars(other.training.gaussians), atol=0, rtol=0)
    assert torch.equal(parts.training.images, frames[[0, 4, 8]]) and torch.equal(parts.tests, frames[[2, 6]])
    colour, depth = held_out_views(parts.training, parts, torch.device("cpu"))
    unmoved = splat_views(frames, clip.cameras, clip.depth, torch.ones_like(clip.depth), [0, 4, 8])
    expected = psnr(render(unmoved, clip.cameras[[2, 6]]).colour, clip.frames[[2, 6]])
    assert abs(psnr(colour, clip.frames[[2, 6]]) - expected) < 0.3 and fits.depth_error(depth, clip.depth[[2, 6]]) < 4
