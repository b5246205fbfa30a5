"""NUTS behind the posterior's interface."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from inference.sampled_checks import assert_close, fit, key, rows_of, troubles
from numpyro import sample
from scipy import stats

import bayesbandit as bb
from bayesbandit.inference.base import IMPOSSIBLE
from bayesbandit.inference.sampled.chains import run_nuts
from bayesbandit.inference.sampled.troubles import UNMIXED

pytestmark = pytest.mark.usefixtures("float64")


def faces(arm):
    """Arm 0 rolls a die. Arm 1 is told how far one chance is from a half, but not which way."""
    chances = sample("chances", dist.Dirichlet(np.array([2.0, 1, 1])))
    sharp = jax.nn.softmax(jnp.array([-1e4 * (jnp.abs(chances[0] - 0.5) - 0.3) ** 2, 0, -jnp.inf]))
    sample("y", dist.Categorical(jnp.where(arm, sharp, chances)))


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(faces, bb.Arms(2), inference=bb.NUTS(chains=8, draws=100))


def test_a_refit_agrees_with_the_closed_form(problem):
    rows, exact = rows_of(np.repeat([0, 1], [30, 9])), stats.dirichlet([32, 10, 1])
    states = [fit(problem, rows, seed, at_once=True) for seed in range(4)]
    assert_close(problem, states, {"chances": (exact.mean(), exact.var() ** 0.5)})


@pytest.mark.slow
def test_chains_in_different_modes_are_counted(problem):
    assert UNMIXED in troubles(problem, fit(problem, rows_of([0] * 5, [1] * 5), 0, at_once=True))


@pytest.mark.slow
def test_an_impossible_outcome_is_counted_and_left_out(problem):
    state = fit(problem, rows_of([0, 3, 1]), 0)
    assert troubles(problem, state) == {IMPOSSIBLE} and state.table.weight.sum() == 2


@pytest.mark.slow
def test_chains_for_an_exact_model_come_with_their_statistics():
    def model(arm):
        mean = sample("mean", dist.Normal(0, 1))
        theta = sample("theta", dist.Normal(mean, 1).expand([2]))
        sample("y", dist.Normal(theta[arm], 1))

    draws, statistics = run_nuts(
        bb.Problem(model, bb.Arms(2)).traced, rows_of([3.0]), key(0), bb.NUTS()
    )
    assert isinstance(draws["theta"], np.ndarray) and draws["theta"].shape == (4, 250, 2)
    assert statistics["diverging"].shape == (4, 250) and statistics["n_steps"].min() >= 1
    std = np.sqrt([2 / 3, 5 / 3])
    assert np.abs((draws["theta"].mean((0, 1)) - [2, 1]) / std).max() < 0.15
    assert np.abs(draws["theta"].std((0, 1)) / std - 1).max() < 0.15


@pytest.mark.slow
def test_nuts_learns_in_a_simulation():
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1).expand([2]))
        sample("y", dist.Normal(theta[arm], 0.3))

    problem = bb.Problem(model, bb.Arms(2), inference=bb.NUTS(chains=2, warmup=150, draws=100))
    result = bb.simulate(problem, bb.Thompson(), horizon=10, runs=4, params={"theta": [-1, 1]})
    assert result.regret.values[0, 5:].mean() < 0.25  # Choosing at random loses 1.
