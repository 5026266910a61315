"""The benchmark of every node and command."""

import os
import subprocess
import sys

import torch

from comfyui_steerx.benchmarks import job_inputs, jobs
from comfyui_steerx.reconstruction.export.folder import write_folder
from comfyui_steerx.tests.puppet import puppet


def test_the_long_clip_goes_on_where_the_large_one_ends(monkeypatch):
    for name, value in {"WIDTH": 52, "HEIGHT": 30, "HOP": 5}.items():
        monkeypatch.setattr(job_inputs, name, value)
    short, long = (torch.stack(list(job_inputs.traced_frames(count))) for count in (5, 21))
    assert (long[8:13] - short).abs().mean() < 1e-3
    assert torch.pdist(long.flatten(1), p=1).min() > 0.02 * long[0].numel()


def test_jobs_are_measured_on_the_cached_scene_and_leave_nothing(checkout, tmp_path):
    cache, names = tmp_path / "cache", ["settings", "Render", "Preview", "SaveScene", "LoadScene"]
    (cache / "output/rooms").mkdir(parents=True)
    write_folder(puppet(), cache / "output/rooms")
    (tmp_path / "comfyui_steerx").symlink_to(checkout)
    before = set(cache.rglob("*"))
    command = [sys.executable, "-m", jobs.__name__, "--cache", cache, "--sizes", "rooms", "--jobs", *names]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, text=True)
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines()[-len(names) :]]
    assert [title for title, _ in rows] == [jobs.JOBS[name].title for name in names]
    assert all(0.1 < float(cell.split()[2]) < 100 for _, cell in rows) and set(cache.rglob("*")) == before
