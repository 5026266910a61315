"""Quick versions of the benchmarks behind docs/rewards.md."""

from dataclasses import replace

import pytest
import torch
from scipy.stats import spearmanr

from comfyui_steerx.benchmarks import shortcuts, stages
from comfyui_steerx.benchmarks.judge import rule
from comfyui_steerx.checks.warps import frozen, warped
from comfyui_steerx.reconstruction.builtin import BuiltinReconstructor
from comfyui_steerx.reconstruction.frames import as_bytes
from comfyui_steerx.reconstruction.networks.dino import DinoConfig
from comfyui_steerx.reconstruction.networks.featup import FeatUp
from comfyui_steerx.reconstruction.networks.monst3r import Monst3r, Monst3rConfig
from comfyui_steerx.reconstruction.networks.mvdust3r import MvDust3r, MvDust3rConfig
from comfyui_steerx.steering.judge import Judge
from comfyui_steerx.steering.models.request import Request, make_host
from comfyui_steerx.steering.rewards.grading import LOWEST
from comfyui_steerx.steering.rewards.met3r import DynMet3r, GsMet3r
from comfyui_steerx.steering.steer import Steering, steer

SEED = 1000


@pytest.fixture(scope="module")
def host():
    return make_host(Request("rooms", "orbit left"), torch.device("cpu"))


@pytest.fixture(scope="module")
def plain(host):
    with torch.inference_mode():
        return rule(host.decode(host.prediction(host.advance(host.start(SEED), 19, float))))


def test_the_judge_prefers_a_traced_clip_to_generated_warped_and_frozen_ones(shot, plain):
    frames = as_bytes(shot(frames=17).frames)
    others = [plain, rule(warped(frames, "ripple", 0.5)), rule(frozen(frames))]
    assert rule(frames).value > max(other.value for other in others) + 0.3


@pytest.mark.parametrize("kind", [GsMet3r, DynMet3r])
def test_a_search_tells_half_formed_candidates_apart(host, dinov2, kind):
    """Whether the winner is the better video takes many seeds to show, and is left to the benchmark."""
    with torch.inference_mode():
        judge = Judge(host.decode, kind(BuiltinReconstructor(), dinov2, 8))
        _, report = steer(host, judge, Steering(), SEED)
    for round_ in (round_ for round_ in report.rounds if round_.looks):
        values = [look.value for look in round_.looks]
        assert len(set(values)) == round_.size and values[round_.offspring[0].parent] > LOWEST


def test_the_shortcuts_keep_the_order_of_graded_clips(dinov2):
    values = []
    for frames, still, _ in shortcuts.bent_rooms(5, 8):
        rewards = [kind(shortcuts.Remembered(still), dinov2, size=84) for kind in (GsMet3r, DynMet3r)]
        values.append([way(frames).value for fast in rewards for way in (fast, replace(fast, stride=1))])
    ranks = spearmanr(values)[0]
    assert min(ranks[0, 1], ranks[2, 3]) >= 0.95


@pytest.mark.parametrize(
    ("build", "config", "stage", "tflop"),
    [(MvDust3r, MvDust3rConfig(), "MV-DUSt3R+", 7.2), (Monst3r, Monst3rConfig(), "MonST3R encoder", 8 * 49 / 400)],
)
def test_the_networks_do_only_the_work_that_is_needed(shot, build, config, stage, tflop):
    """At the paper's size, against counts worked out from the layers' shapes."""
    with torch.device("meta"):
        networks = [build(config), FeatUp(DinoConfig())]
    size = 224 if build is MvDust3r else 259  # MonST3R shrinks a square to three quarters of its area
    costs = stages.measure(shot(frames=8, width=96, height=96), networks, torch.device("cpu"), size)
    assert costs[stage].operations / 1e12 == pytest.approx(tflop, rel=0.05)
