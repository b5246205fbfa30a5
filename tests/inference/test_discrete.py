"""Discrete parameters, against enumeration."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from inference.choices import inclusion, log_evidence
from inference.sampled_checks import assert_close, fit, key, moments, on_grid, rows_of, troubles
from numpyro import sample
from scipy import special, stats

import bayesbandit as bb

pytestmark = pytest.mark.usefixtures("float64")


def sparse(arm, x):
    used = sample("used", dist.Bernoulli(0.3).expand([4]))
    slab = sample("slab", dist.Normal(0, 1).expand([4]))
    sample("y", dist.Normal((used * slab) @ x, 1))


@pytest.fixture(scope="module")
def regression():
    """Two features that can stand in for each other, a weak one, and an idle one."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 4)).astype("f")
    x[:, 1] = x[:, 0] + 0.15 * x[:, 1]
    y = x @ [0.8, 0, 0.3, 0] + rng.normal(size=50)
    cases = np.array([*itertools.product([0, 1], repeat=4)])
    designs = x * cases[:, None]
    covariances = np.linalg.inv(np.eye(4) + designs.mT @ designs)
    centres = (covariances @ (y @ designs)[..., None])[..., 0]
    evidence = [stats.multivariate_normal(cov=np.eye(50) + a @ a.T).logpdf(y) for a in designs]
    density = evidence + cases.sum(1) * special.logit(0.3)
    mean, between = on_grid(centres, density)
    within = on_grid(np.diagonal(covariances, 0, 1, 2), density)[0]
    exact = {"used": on_grid(cases, density), "slab": (mean, np.sqrt(between**2 + within))}
    return bb.Problem(sparse, bb.Arms(2), contexts=x), rows_of(y, contexts=x), exact


@pytest.mark.slow
def test_spike_and_slab_by_smc(regression):
    problem, rows, exact = regression
    assert_close(problem, [fit(problem, rows, seed) for seed in range(3)], exact)


@pytest.fixture(scope="module")
def wide():
    """There are 1,024 sets of features, and a draw from the slab hardly ever fits."""

    def model(arm, x):
        used = sample("used", dist.Bernoulli(0.3).expand([10]))
        slab = sample("slab", dist.Normal(0, 10).expand([10]))
        sample("y", dist.Normal((used * slab) @ x, 1))

    return bb.Problem(model, bb.Arms(2), contexts=np.ones((1, 10)))


def assert_included(problem, state, x, y):
    """Within four standard errors of 600 effective particles."""
    exact = inclusion(x, y, 0.3, 10)
    assert not troubles(problem, state)
    gap = np.abs(moments(problem, state)[0]["used"] - exact)
    assert (gap < 4 * np.sqrt((exact * (1 - exact) + 0.003) / 600)).all()
    return exact


@pytest.mark.slow
@pytest.mark.parametrize("count", [8, 250])
def test_rival_and_weak_features_among_too_many_sets_to_list(wide, count):
    rng = np.random.default_rng(0)
    x = 3 + rng.normal(size=(count, 10))
    x[:, 9] = x[:, 0] + 0.03 * rng.normal(size=count)
    y = x[:, :4] @ [1, 0.25, 0.2, -0.5] + rng.normal(size=count)
    assert_included(wide, fit(wide, rows_of(y, contexts=x), 0, at_once=True), x, y)


@pytest.mark.slow
def test_a_feature_that_no_particle_uses_any_more_returns(wide):
    """The last rows are as unlikely for one particle as for another, so no weight changes."""
    x, y = np.eye(10)[np.zeros(205, int)], np.repeat([0.0, 6], [200, 5])
    x *= np.repeat([[3], [6]], [200, 5], 0)
    state = fit(wide, rows_of(y[:200], contexts=x[:200]), 0, at_once=True)
    assert assert_included(wide, state, x[:200], y[:200])[0] < 2e-3
    for t in range(200, 205):
        state = wide.posterior.absorb(key(t), state, rows_of(y[[t]], contexts=x[[t]]))
        exact = assert_included(wide, state, x[: t + 1], y[: t + 1])
    assert exact[0] > 0.3


@pytest.mark.slow
def test_rival_change_points_far_apart():
    """The level rises on day 100 and falls on day 300, and the model allows one change."""

    def model(arm, day):
        change = sample("change", dist.DiscreteUniform(0, 399))
        levels = sample("levels", dist.Normal(0, 10).expand([2]))
        sample("y", dist.Normal(jnp.where(day < change, levels[0], levels[1]), 1))

    day = np.arange(0.0, 400, 2)
    y = 3.0 * ((day >= 100) & (day < 300)) + 0.01 * (day < 100)
    logs = [log_evidence(np.c_[day < t, day >= t].astype(float), y, 10) for t in range(400)]
    assert 0.2 < special.softmax(logs)[:200].sum() < 0.8
    problem, rows = bb.Problem(model, bb.Arms(2), contexts=[0.0]), rows_of(y, contexts=day)
    states = [fit(problem, rows, seed, at_once=seed > 0) for seed in range(3)]
    assert_close(problem, states, {"change": on_grid(np.arange(400), np.array(logs))})


@pytest.mark.slow
def test_counts_and_categories_with_no_continuous_parameter():
    chances = np.linspace(0.2, 0.7, 6)

    def model(arm):
        crowd = sample("crowd", dist.Poisson(40))
        kind = sample("kind", dist.Categorical(np.full(6, 1 / 6)))
        sample("y", dist.Binomial(crowd, 0.2 + 0.1 * kind))

    y = np.random.default_rng(1).binomial(45, 0.4, 30)
    crowd, kind = np.divmod(np.arange(150 * 6), 6)
    density = stats.binom(crowd, chances[kind]).logpmf(y[:, None]).sum(0)
    density += stats.poisson(40).logpmf(crowd)
    problem = bb.Problem(model, bb.Arms(2))
    states = [fit(problem, rows_of(y), seed) for seed in range(3)]
    assert_close(
        problem, states, {"crowd": on_grid(crowd, density), "kind": on_grid(kind, density)}
    )
    assert moments(problem, states[0])[0]["kind"].shape == ()
    with pytest.raises(bb.ModelError, match="continuous"):
        bb.Problem(model, bb.Arms(2), inference=bb.NUTS())


def test_tied_discrete_elements_are_refused():
    def model(arm):
        split = sample("split", dist.Multinomial(5, np.array([0.5, 0.5])))
        sample("y", dist.Normal(split[arm], 1))

    with pytest.raises(bb.ModelError, match="tied together"):
        bb.Problem(model, bb.Arms(2))
