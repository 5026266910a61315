import itertools
import math
from dataclasses import replace

import pytest
import torch

from comfyui_steerx.steering.search.auto import plan_about
from comfyui_steerx.steering.search.settling import clarity, has_formed, movement

LIGHTNING = [1, 0.9375, 0.8333, 0.625]


def first_look(outcome):
    return next(round_.step for round_ in outcome.rounds if round_.looks)


def test_it_forks_gently_while_the_picture_forms_and_fully_afterwards(run, toy_host):
    host, rewards = toy_host(), itertools.cycle([1, 3, 2])
    outcome = run(host, lambda _: next(rewards), "auto", 2)
    assert outcome.cost[0] == host.calls <= 40 and outcome.cost[1] <= 12
    assert host.forks[:3] == [0.6] * 3 and set(host.forks[3:]) == {1}
    for round_ in outcome.rounds[1:-1]:
        if round_.looks:  # the best goes on untouched, so a fork has to beat it
            values = [look.value for look in round_.looks]
            assert (round_.offspring[0].parent, round_.offspring[0].move) == (values.index(max(values)), "keep")


@pytest.mark.parametrize(("steps", "shift"), [(20, 3), (50, 3), (30, 8), (40, 1)])
@pytest.mark.parametrize("size", [4, 8, 16])
def test_the_first_look_follows_the_model_and_not_the_schedule(run, toy_host, steps, shift, size):
    """The toy's picture shows when its signal equals the noise, which is at a clarity of -log(size)."""
    host = toy_host(steps=steps, shift=shift, size=size)
    level = host.noise_levels[first_look(run(host, abs, "auto", 2))]
    assert 0 < clarity(level) + torch.tensor(size).log() < 0.8


def test_a_given_picture_and_given_frames_do_not_pass_for_a_formed_video(toy_host):
    host, generator = toy_host(), torch.Generator().manual_seed(0)
    moving, picture, given = (torch.randn(1, 4, frames, 8, generator=generator) for frames in (9, 1, 1))
    videos = [moving * host.video(host.advance(host.start(0), step, float))[0, 0, 1] for step in range(12)]
    guided = [torch.cat([given, video + 10 * picture], 2) for video in videos]
    movements = ([movement(video) for video in run] for run in (videos, guided))
    plain, ours = ([has_formed(run[: n + 1], host.noise_levels) for n in range(12)] for run in movements)
    assert plain == ours and not plain[4] and plain[-1]


def test_it_does_not_scout_past_a_change_of_model(run, toy_host):
    host = toy_host(size=1, stages=(6,))
    assert first_look(run(host, abs, "auto", 2)) == 5
    second_model = [stop >= 6 for _, stop in host.legs]
    assert second_model == sorted(second_model)


def test_with_four_steps_it_tries_many_starts_and_finishes_few():
    plan = plan_about(1, LIGHTNING, 4)
    assert [(checkpoint.step, checkpoint.size) for checkpoint in plan.checkpoints] == [(0, 9), (1, 3), (2, 3)]
    assert plan.cost(3) == (16, 15)


def test_where_nothing_forms_before_the_end_it_is_best_of_n(run, toy_host):
    ours, best = (run(toy_host(False, steps=3, shift=100), abs, strategy, 3) for strategy in ("auto", "best-of-n"))
    assert ours.winner.x == pytest.approx(best.winner.x) and ours.cost == best.cost == (9, 3)


def test_a_scout_that_gives_nan_leaves_the_price_to_other_seeds(run, toy_host):
    host = toy_host(False)
    start, video = host.start, host.video
    host.start = lambda seed: start(seed) if seed else replace(start(seed), x=math.nan)
    host.video = lambda particle: video(particle) + 0 * particle.x
    outcome = run(host, abs, "auto", 3, seed=0)
    assert math.isfinite(outcome.winner.x) and host.calls == 60


def test_a_prediction_that_has_only_just_formed_is_forked_gently_however_long_the_next_stride():
    weights = torch.zeros(9)
    forks = [each.select(weights, each.size, None)[-1].renoise for each in plan_about(1, LIGHTNING, 4).checkpoints]
    assert forks == [1, 0.6, 1]
