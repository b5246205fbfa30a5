"""Laplace and ensembles, against closed forms and SciPy."""

from datetime import timedelta

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import optimize, special

import bayesbandit as bb

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(0.5, 1, (12, 4)) * [1, 1, 10, 0.3]
THETA = np.array([1, -1, 0.1, 2])


def rows(count, family):
    rng = np.random.default_rng(1)
    mean = FEATURES[arms := rng.integers(12, size=count)] @ THETA
    y = rng.normal(mean) if family == "normal" else rng.random(count) < special.expit(mean)
    return pd.DataFrame({"arm": arms, "y": y})


def learnt(model, table, inference, one_by_one=False, **settings):
    problem = bb.Problem(model, bb.Arms(12), inference=inference, **settings)
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    if one_by_one:
        for arm, y in table.itertuples(index=False):
            agent.update(arm, y)
    else:
        agent.update_from(table, action="arm", y="y", trials="n" if "n" in table else None)
    return agent.posterior.mean()["theta"], agent.posterior.std()["theta"]


def linear(scale):
    def model(arm):
        theta = numpyro.sample("theta", dist.Normal(0, scale).expand([4]))
        numpyro.sample("y", dist.Normal((FEATURES @ theta)[arm], 1))

    return model


def exact(table, scale, kept=1):
    x = FEATURES[table.arm]
    covariance = np.linalg.inv(np.eye(4) / scale**2 + (x.T * kept) @ x)
    return covariance @ (x.T * kept) @ table.y, np.diag(covariance) ** 0.5


def at_mode(table):
    x, n = FEATURES[table.arm], np.asarray(table.get("n", 1))

    def curvature(w):
        return np.eye(4) + (x.T * n * special.expit(x @ w) * special.expit(-x @ w)) @ x

    mode = optimize.root(
        lambda w: w - x.T @ (table.y - n * special.expit(x @ w)), np.zeros(4), jac=curvature
    ).x
    return mode, np.diag(np.linalg.inv(curvature(mode))) ** 0.5


def test_laplace_is_the_mode_and_its_curvature():
    table = rows(30, "bernoulli")
    found = learnt(bb.models.logistic(FEATURES), table, bb.Laplace(), one_by_one=True)
    np.testing.assert_allclose(found, at_mode(table), rtol=5e-3)


@pytest.mark.slow
def test_laplace_is_exact_for_a_normal_model_that_forgets():
    table = rows(50, "normal").assign(y=lambda x: x.y + 1e4 * FEATURES[x.arm, 0])
    found = learnt(linear(1e6), table, bb.Laplace(), one_by_one=True, half_life=10)
    np.testing.assert_allclose(
        found, exact(table, 1e6, 0.5 ** (np.arange(50)[::-1] / 10)), rtol=1e-4
    )


def assert_spread_alike(found, expected):
    """100 members have errors of a tenth of a deviation in the mean, and 7% in the spread."""
    assert np.abs((found[0] - expected[0]) / expected[1]).max() < 0.4
    np.testing.assert_allclose(found[1], expected[1], rtol=0.28)


@pytest.mark.parametrize(
    ("count", "scale", "one_by_one"),
    [
        (300, 1, False),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [(20, 1, True), (300, 1000, True)]),
    ],
)
def test_an_ensemble_is_spread_as_the_posterior(count, scale, one_by_one):
    table = rows(count, "normal")
    assert_spread_alike(
        learnt(linear(scale), table, bb.Ensemble(100), one_by_one), exact(table, scale)
    )


@pytest.mark.slow
@pytest.mark.parametrize("totals", [False, True])
def test_an_ensemble_on_clicks(totals):
    table = rows(100_000 if totals else 1000, "bernoulli")
    if totals:
        table = table.groupby("arm").y.agg(y="sum", n="size").reset_index()
    assert_spread_alike(
        learnt(bb.models.logistic(FEATURES), table, bb.Ensemble(100)), at_mode(table)
    )


@pytest.mark.parametrize("inference", [bb.Laplace(), bb.Ensemble()])
def test_a_discrete_parameter_is_refused(inference):
    def model(arm):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("on", dist.Bernoulli(0.5).expand([2]))[arm], 1)
        )

    with pytest.raises(bb.ModelError, match="'on' is discrete"):
        bb.Problem(model, bb.Arms(2), inference=inference)


def test_a_posterior_that_draws_the_wrong_sites_is_refused():
    class Flat(bb.Posterior):
        def init(self, key, rows=0):
            return self.density.draw(key)

        def update(self, key, state, rows, fade=None):
            return state

        def sample(self, key, state):
            return state

    with pytest.raises(bb.ModelError, match=r"Flat.sample must give a dict with the shapes"):
        bb.Problem(linear(1), bb.Arms(12), inference=Flat)


@pytest.mark.slow
@pytest.mark.parametrize("half_lives", [1, 5, 40])
def test_an_ensemble_forgets_while_no_outcome_comes(half_lives):
    table, now = rows(300, "normal"), [1.7e9]
    settings = {"inference": bb.Ensemble(100), "half_life": timedelta(seconds=1)}
    problem = bb.Problem(linear(1), bb.Arms(12), **settings)
    agent = bb.Agent(problem, bb.Thompson(), seed=0, clock=lambda: now[0])
    agent.update_from(table, action="arm", y="y")
    now[0] += half_lives
    found = agent.posterior.mean()["theta"], agent.posterior.std()["theta"]
    assert_spread_alike(found, exact(table, 1, 0.5**half_lives))
