import itertools
import math

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from comfyui_steerx.steering.report import Report
from comfyui_steerx.steering.search.potentials import POTENTIALS, Ancestry
from comfyui_steerx.steering.search.strategies import STRATEGIES


def scripted(*values):
    """A reward that gives these values in turn."""
    values = iter(values)
    return lambda x: next(values)


@pytest.mark.parametrize("stochastic", [True, False], ids=["algorithm 1", "algorithm 2"])
@pytest.mark.parametrize("resampler", ["multinomial", "systematic"])
@pytest.mark.parametrize("potential", POTENTIALS)
def test_weighted_particles_follow_the_tilted_distribution(run, toy_host, potential, resampler, stochastic):
    """N(0.5, 1) exp(-lambda (x - 2)^2 / 2) is Gaussian, with precision 1 + lambda."""
    lambda_ = 0.6
    host = toy_host(stochastic)
    outcome = run(
        host, lambda x: -((x - 2) ** 2) / 2, particles=10_000,
        lambda_=lambda_, in_spreads=False, potential=potential, resampler=resampler, schedule=(12, 16),
    )  # fmt: skip
    assert set(host.forks) == {not stochastic}
    x, order = torch.tensor([particle.x for particle in outcome.particles]).double().sort()
    exact = torch.distributions.Normal((0.5 + 2 * lambda_) / (1 + lambda_), (1 + lambda_) ** -0.5).cdf(x)
    assert (outcome.log_weights.softmax(0)[order].cumsum(0) - exact).abs().max() < 0.03
    # Resampling has done the work: without weights the particles have already left N(0.5, 1).
    assert x.mean() > 0.6


def test_the_max_potential_remembers_the_peak_and_follows_copies():
    ancestry = Ancestry.empty(2)
    for rewards, parents in [([0.9, 0.1], [1, 0]), ([0.5, 0.2], [1, 1])]:
        ancestry = ancestry.after(torch.tensor(rewards).double(), torch.zeros(2))[parents]
    rewards = torch.tensor([0.3, 0.95]).double()
    assert POTENTIALS["max"](rewards, ancestry).tolist() == pytest.approx([0.9, 0.95])
    assert POTENTIALS["diff"](rewards, ancestry).tolist() == pytest.approx([0.1, 0.75])
    assert POTENTIALS["is"](rewards, ancestry).tolist() == pytest.approx([0.3, 0.95])


def test_lambda_in_spreads_ignores_the_rewards_scale(run, toy_host):
    def parents(reward, **settings):
        outcome = run(toy_host(), reward, particles=50, lambda_=2.0, **settings)
        return [round_.offspring for round_ in outcome.rounds]

    assert parents(lambda x: x) == parents(lambda x: 1e-3 * x + 0.9)
    assert parents(lambda x: x, in_spreads=False) != parents(lambda x: 1e-3 * x + 0.9, in_spreads=False)


def test_the_default_lambda_is_the_papers_ten_on_its_scale(run, toy_host):
    rewards = itertools.cycle([0.9 - 0.027, 0.9, 0.9 + 0.027])
    assert run(toy_host(), lambda x: next(rewards), particles=3).lambda_ == pytest.approx(10)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_seed_reproduces_a_run(run, toy_host, strategy):
    first, again, other = (run(toy_host(), abs, strategy, seed=seed) for seed in (7, 7, 8))
    assert (first.particles, first.rounds) == (again.particles, again.rounds)
    assert not set(first.particles) & set(other.particles)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_particle_is_a_plain_run_and_is_never_scored(run, toy_host, strategy):
    host = toy_host()
    assert run(host, scripted(), strategy, 1, seed=3).winner == host.advance(host.start(3), 19, float)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_beats_a_plain_run(run, toy_host, strategy):
    gains = [run(toy_host(False), lambda x: x, strategy, seed=seed).winner.x - 0.5 for seed in range(200)]
    assert sum(gains) / len(gains) > 0.5


@pytest.mark.parametrize("failure", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_failed_reward_loses(run, toy_host, strategy, failure):
    rewards = itertools.cycle([failure, -5.0, failure])
    for round_ in run(toy_host(), lambda x: next(rewards), strategy).rounds:
        if round_.looks:
            assert {round_.looks[child.parent].value for child in round_.offspring} == {-5.0}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_when_every_reward_fails_the_plain_run_wins(run, toy_host, strategy):
    host = toy_host(False)
    winner = run(host, lambda x: math.nan, strategy, seed=3).winner
    assert winner.x == pytest.approx(host.advance(host.start(3), 19, float).x)


def test_when_only_the_last_rewards_fail_the_best_line_so_far_wins(run, toy_host):
    reward = scripted(0.1, 0.2, math.nan, math.nan)
    outcome = run(toy_host(), reward, particles=2, schedule=(5,), lambda_=0.0, resampler="systematic")
    assert outcome.winner is outcome.particles[1]


def test_each_stage_is_run_for_all_particles_before_the_next(run, toy_host):
    host = toy_host(stages=(2, 10))
    run(host, abs, "best-of-n", 3)
    assert host.legs == [(-1, 1)] * 3 + [(1, 9)] * 3 + [(9, 19)] * 3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_stock_seed_gives_the_winner_unless_it_has_forked(run, toy_host, strategy):
    host = toy_host(False)
    outcomes = [run(host, lambda x: x, strategy, seed=seed) for seed in range(40)]
    seeds = [Report(strategy, 4, 0, [], each.rounds, *each.cost, 0, seeds=each.seeds).stock_seed for each in outcomes]
    for seed, (outcome, stock_seed) in enumerate(zip(outcomes, seeds, strict=True)):
        plain = host.advance(host.start(stock_seed or seed), 19, float)
        assert (outcome.winner.x == pytest.approx(plain.x)) == (stock_seed is not None)
    assert (None in seeds) == (strategy != "best-of-n")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.sampled_from(list(STRATEGIES)),
    st.integers(1, 9),
    st.integers(1, 60),
    st.sampled_from([1, 3, 8, 100]),
    st.sets(st.integers(1, 30), max_size=2),
)
def test_no_strategy_spends_more_than_its_price(run, toy_host, strategy, particles, steps, shift, stages):
    host, seen = toy_host(steps=steps, shift=shift, stages=sorted(s for s in stages if s < steps)), []
    outcome = run(host, abs, strategy, particles, progress=seen.append)
    taken = sum(
        r.size * (r.step - before)
        for r, before in zip(outcome.rounds, [-1] + [r.step for r in outcome.rounds], strict=False)
    )
    looks = sum(len(r.looks) for r in outcome.rounds)
    assert (taken, looks) == outcome.cost
    assert host.calls == taken <= particles * steps
    assert outcome.winner.step == steps
    assert seen == sorted(seen) and seen[-1] <= 1
