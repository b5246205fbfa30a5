"""Summaries of drawn scores, against the distributions that the draws are laid out from."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from bayesbandit.inference.scores import SampledScores

COUNT = 4000
MEANS, SCALES = np.array([3.0, -1.0]), np.array([2.0, 0.5])


def evenly_weighted():
    return stats.norm.ppf((np.arange(COUNT) + 0.5) / COUNT), None


def weighted_by_density():
    grid = np.linspace(-6, 6, COUNT)
    return grid, jnp.asarray(stats.norm.pdf(grid) / stats.norm.pdf(grid).sum())


@pytest.mark.slow
@pytest.mark.parametrize("layout", [evenly_weighted, weighted_by_density])
@pytest.mark.parametrize("tail", [0.5, 0.05, 0.01, 1e-3, 1e-6])
def test_quantiles_of_normal_draws_are_right_within_and_beyond_them(layout, tail):
    points, weights = layout()
    law = SampledScores(lambda: (jnp.asarray(MEANS + SCALES * points[:, None]), weights))
    # Neighbouring draws lie 0.01 apart at the 99th percentile, and extrapolation triples that.
    np.testing.assert_allclose((law.upper(tail) - MEANS) / SCALES, stats.norm.isf(tail), atol=0.03)
    np.testing.assert_allclose(law.mean(), MEANS, atol=1e-4)
    np.testing.assert_allclose(law.std(), SCALES, rtol=1e-3)
