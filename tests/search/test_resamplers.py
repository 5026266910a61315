import math
from collections import Counter

import pytest
import torch
from scipy import stats

from comfyui_steerx.steering.search.resamplers import RESAMPLERS, inverse_cdf, multinomial, systematic

DRAWS = 20_000


def offspring_counts(resampler, count):
    """Weights [K], and offspring counts [DRAWS, K]."""
    generator = torch.Generator().manual_seed(count)
    log_weights = torch.rand(count, generator=generator, dtype=torch.float64) * 2 + 500
    counts = [torch.bincount(resampler(log_weights, generator), minlength=count) for _ in range(DRAWS)]
    return log_weights.softmax(0), torch.stack(counts)


@pytest.mark.parametrize("count", range(2, 9))
def test_multinomial_counts_pass_chi_square(count):
    weights, counts = offspring_counts(multinomial, count)
    assert stats.chisquare(counts.sum(0), weights * count * DRAWS).pvalue > 1e-3
    heaviest = int(weights.argmax())  # its count is binomial, which a low-variance scheme would fail
    seen = Counter(counts[:, heaviest].clamp_max(3).tolist())
    law = stats.binom(count, float(weights[heaviest]))
    expected = [law.pmf(0), law.pmf(1), law.pmf(2), law.sf(2)][: count + 1]
    assert stats.chisquare([seen[n] for n in range(len(expected))], [p * DRAWS for p in expected]).pvalue > 1e-3


@pytest.mark.parametrize("count", range(2, 9))
def test_systematic_counts_pass_chi_square(count):
    weights, counts = offspring_counts(systematic, count)
    extra, odds = counts - (count * weights).floor(), (count * weights).frac()
    assert set(extra.unique().tolist()) == {0, 1}
    for seen, p in zip(extra.sum(0).tolist(), odds.tolist(), strict=True):
        assert stats.chisquare([seen, DRAWS - seen], [p * DRAWS, (1 - p) * DRAWS]).pvalue > 1e-3


@pytest.mark.parametrize("resampler", RESAMPLERS.values())
def test_a_weight_of_zero_is_never_drawn(resampler):
    log_weights = torch.tensor([-math.inf, 0.3, 0.1, -math.inf])
    generator = torch.Generator().manual_seed(0)
    assert {i for _ in range(200) for i in resampler(log_weights, generator).tolist()} == {1, 2}
    assert inverse_cdf(log_weights, torch.tensor([0, 1 - 2**-24])).tolist() == [1, 2]
