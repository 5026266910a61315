import json
import math
import sys
from dataclasses import replace

import pytest
from PIL import Image

from comfyui_steerx.benchmarks import steering
from comfyui_steerx.benchmarks.judge import Ruling
from comfyui_steerx.benchmarks.steering_results import Result, Run, rows
from comfyui_steerx.demo.tracer import traced_clip


def test_a_row_gives_the_mean_gain_over_plain_runs_and_its_standard_error():
    plain, results = Result(Ruling(error=1, parallax=1, motion=4), 1, 1, 20, 0, None), {}
    for seed, gain in enumerate((0.1, 0.3)):
        run = Run("rooms", "own", "orbit", seed, "rigidity", "auto", 2)
        results |= {run.plain: plain, run: replace(plain, ruling=Ruling(error=1, parallax=math.exp(gain), motion=2))}
    row = rows(results)[1]
    assert row.gain == pytest.approx((0.2, 0.1)) and row.share("ruling.motion") == "50 ± 0%"


def test_obedience_is_to_the_move_that_the_prompt_names():
    frames = traced_clip("slide", 1).frames
    sides = sorted(steering.obedience(frames, f"The camera slides {side}.") for side in ("left", "right"))
    assert sides[0] < -0.5 and sides[1] > 0.5 and steering.obedience(frames, "a fox") is None


def test_it_resumes_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    (tmp_path / "prompts.txt").write_text("\ufefforbit left\r\n\r\nslide right\r\n", "utf-8")
    monkeypatch.chdir(tmp_path)
    command = "steering --prompts prompts.txt --setting 4-steps --rows auto:2 --frames 5 --plot gain.png --runs"
    saved = []
    for runs in ("1", "2"):
        monkeypatch.setattr(sys, "argv", [*command.split(), runs])
        steering.main()
        saved.append([json.loads(line) for line in (tmp_path / "steering.jsonl").read_text().splitlines()])
    assert saved[1][:2] == saved[0]
    assert [line["run"]["prompt"] for line in saved[1]] == ["orbit left"] * 2 + ["slide right"] * 2
    assert "| 4-steps | auto 2 | 2 | 8 |" in capsys.readouterr().out
    assert len(Image.open(tmp_path / "gain.png").getcolors(10**6)) > 10
