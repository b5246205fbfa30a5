"""SMC's posteriors, against closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from inference.sampled_checks import assert_close, compiled, fit, key, on_grid, rows_of, troubles
from numpyro import sample
from scipy import special, stats

import bayesbandit as bb

pytestmark = pytest.mark.usefixtures("float64")

SEEDS = range(8)


def logistic(arm, x):
    w = sample("w", dist.Normal(0, 2).expand([2]))
    sample("y", dist.Bernoulli(logits=w[0] + w[1] * x))


@pytest.fixture(scope="module")
def clicks():
    return bb.Problem(logistic, bb.Arms(2), contexts=dist.Normal(0, 1))


def logistic_posterior(x, y, reach):
    line = np.linspace(-reach, reach, 61)
    w = np.stack(np.meshgrid(line - 2.2, line), -1).reshape(-1, 2)
    logits = w[:, :1] + w[:, 1:] * x
    return on_grid(w, special.log_expit(logits * (2 * y - 1)).sum(1) - (w**2).sum(1) / 8)


@pytest.mark.parametrize("order", ["first", "last", "shuffled"])
def test_the_order_of_arrival_does_not_matter(clicks, order):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=200).astype("f"), np.arange(200) < 20
    places = {"first": slice(None), "last": slice(None, None, -1)}.get(order, rng.permutation(200))
    states = [fit(clicks, rows_of(y[places], contexts=x[places]), seed) for seed in SEEDS]
    assert_close(clicks, states, {"w": logistic_posterior(x, y, 1.6)})


@pytest.mark.slow
def test_many_draws_are_distinct_and_better_than_the_particles(clicks):
    x, y = np.linspace(-1, 1, 60, dtype="f"), np.arange(60) % 9 == 0
    state = fit(clicks, rows_of(y, contexts=x), 0)
    draws = np.asarray(compiled(clicks.posterior, "draws")(key(1), state, 5000)["w"])
    mean, std = logistic_posterior(x, y, 4)
    assert len(np.unique(draws[:, 0])) > 4900
    assert np.abs((draws.mean(0) - mean) / std).max() < 4 / 5000**0.5
    assert np.abs(draws.std(0) / std - 1).max() < 4 / 5000**0.5


@pytest.fixture(scope="module")
def sharp():
    def linear(arm, x):
        w = sample("w", dist.Normal(0, 1).expand([4]))
        sample("y", dist.Normal(w @ x, 0.02))

    return bb.Problem(linear, bb.Arms(2), contexts=np.ones((1, 4)), inference="mcmc")


@pytest.mark.parametrize(("fade", "outlier"), [(0, 0), (0, 5), (0.1, 0)])
@pytest.mark.slow
def test_a_sharp_likelihood_with_an_outlier_or_fading(sharp, fade, outlier):
    rng = np.random.default_rng(2)
    x = (3 + rng.normal(size=(100, 4))).astype("f")
    y = x.sum(1) * (1 + fade * np.arange(100) / 1000) + 0.02 * rng.normal(size=100)
    y[90] += outlier
    weighted = x.T * (1 - fade) ** np.arange(100)[::-1] / 0.02**2
    covariance = np.linalg.inv(np.eye(4) + weighted @ x)
    states = [fit(sharp, rows_of(y, contexts=x), seed, fade=np.float32(fade)) for seed in SEEDS]
    assert_close(sharp, states, {"w": (covariance @ weighted @ y, np.diag(covariance) ** 0.5)})


@pytest.mark.slow
def test_faded_rows_give_up_their_room(sharp):
    x = np.random.default_rng(3).normal(size=(200, 4)).astype("f")
    state = fit(sharp, rows_of(x[:, 0], contexts=x), 0, fade=np.float32(0.5))
    table = sharp.posterior.reserve(state, (room := len(state.table.weight)) - 100).table
    assert table.used < 30 and len(table.weight) <= 4 * room
    assert table.weight.sum() == pytest.approx(2, rel=1e-5)


@pytest.mark.slow
def test_a_funnel_given_ten_thousand_rows_at_once_nearly_all_for_one_group():
    def schools(arm):
        tau = sample("tau", dist.HalfNormal(1))
        theta = sample("theta", dist.Normal(0, tau).expand([6]))
        sample("y", dist.Normal(theta[arm], 1))

    counts, means = np.array([9913, 80, 5, 1, 1, 0]), np.array([0.05, -0.1, 0.5, 1, -1, 0])
    tau = np.linspace(1e-4, 5, 20_000)[:, None]
    variance = 1 / (1 / tau**2 + counts)
    centre = variance * counts * means
    density = (np.log(variance / tau**2) + centre**2 / variance).sum(1) / 2 - tau[:, 0] ** 2 / 2
    mean, between = on_grid(centre, density)
    exact = {"theta": (mean, np.sqrt(between**2 + on_grid(variance, density)[0]))}
    arms = np.repeat(np.arange(6), counts)
    problem, rows = bb.Problem(schools, bb.Arms(6)), rows_of(means[arms], arms)
    states = [fit(problem, rows, seed, at_once=True) for seed in SEEDS]
    assert_close(problem, states, exact | {"tau": on_grid(tau[:, 0], density)})
    assert states[0].table.used == 5


@pytest.fixture(scope="module")
def robust():
    """Arm 0 sees a location, and arm 1 its square. A factor tilts the prior to N(1, 3)."""

    def model(arm):
        theta = sample("theta", dist.Normal(0, 3))
        numpyro.factor("tilt", theta / 9)
        sample("y", dist.StudentT(3, jnp.where(arm, theta**2, theta), 0.2))

    return bb.Problem(model, bb.Arms(2))


def robust_posterior(y, power):
    theta = np.linspace(-15, 15, 30_001)
    data = stats.t(3, theta**power, 0.2).logpdf(np.reshape(y, (-1, 1))).sum(0)
    return theta, stats.norm(1, 3).logpdf(theta) + data


@pytest.mark.slow
def test_the_prior_includes_its_factors(robust):
    states = [fit(robust, rows_of([]), seed) for seed in SEEDS]
    assert_close(robust, states, {"theta": (1, 3)})


@pytest.mark.slow
def test_a_mode_that_early_rows_ruled_out_is_found(robust):
    y = np.repeat([5, -2, 1e4], [12, 30, 1]) + 0.2 * np.random.default_rng(4).normal(size=43)
    states = [fit(robust, rows_of(y), seed) for seed in SEEDS]
    assert_close(robust, states, {"theta": on_grid(*robust_posterior(y, 1))})


@pytest.mark.slow
def test_two_modes_keep_their_proportions(robust):
    y = 9 + 0.2 * np.random.default_rng(5).normal(size=60)
    theta, density = robust_posterior(y, 2)
    exact, shares = on_grid(theta > 0, density)[0], []
    for seed in SEEDS:
        state = fit(robust, rows_of(y, np.ones(60)), seed)
        values, weight = compiled(robust.posterior, "particles")(state)
        shares.append(np.asarray(weight) @ np.asarray(values["theta"] > 0))
        assert not troubles(robust, state)
    assert np.sqrt(np.mean(np.square(shares - exact))) < 0.15 * np.sqrt(exact * (1 - exact))
