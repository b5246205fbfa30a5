import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.modeling.tails import log_tails
from bayesbandit.numerics.batching import run_once

# A family with one free argument, its twin in SciPy, that argument, and two bounds.
CASES = {
    "normal": (lambda v: dist.Normal(v, 2.0), lambda v: stats.norm(v, 2), 1.0, 0, 2.5),
    "log-normal": (lambda v: dist.LogNormal(0.0, v), stats.lognorm, 0.8, 0.5, 3),
    "gamma": (lambda v: dist.Gamma(v, 2.0), lambda v: stats.gamma(v, scale=0.5), 3.0, 1, 2.5),
    "exponential": (dist.Exponential, lambda v: stats.expon(scale=1 / v), 0.5, 0.3, 3),
    "beta": (lambda v: dist.Beta(v, 3.0), lambda v: stats.beta(v, 3), 2.0, 0.2, 0.7),
    "student": (lambda v: dist.StudentT(v, 0.0, 1.0), stats.t, 3.0, 0, 2),
    "poisson": (dist.Poisson, stats.poisson, 4.0, 2, 6),
    "binomial": (lambda v: dist.Binomial(12, v), lambda v: stats.binom(12, v), 0.4, 3, 6),
    "negative binomial": (
        lambda v: dist.NegativeBinomial2(5.0, v),
        lambda v: stats.nbinom(v, v / (v + 5)),
        2.0,
        1,
        8,
    ),
    "geometric": (dist.Geometric, lambda v: stats.geom(v, loc=-1), 0.3, 1, 4),
    "beta-binomial": (
        lambda v: dist.BetaBinomial(v, 2.0, 9),
        lambda v: stats.betabinom(9, v, 2),
        1.5,
        2,
        7,
    ),
}
SLOW = {"gamma", "student", "negative binomial", "beta-binomial"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in CASES]
)
def test_density_gradient_and_mean_match_scipy(name):
    make, twin, value, low, high = CASES[name]
    discrete = hasattr(twin(value), "pmf")
    y = np.array(
        [low, (low + high) // 2 if discrete else (low + high) / 2, high, high + 1, low - 1]
    )

    def exact(v):
        middle = (twin(v).logpmf if discrete else twin(v).logpdf)(y[1])
        return np.array([twin(v).logcdf(low), middle, twin(v).logsf(high - discrete)])

    def found(v):
        with numpyro.validation_enabled(False):
            clipped = lambda v: bb.censored(make(v), lower=low, upper=high)  # noqa: E731
            density = clipped(v).log_prob(y)
            slope = jax.jacrev(lambda v: clipped(v).log_prob(y[:3]))(v)
            return density, slope, None if name == "student" else clipped(v).mean

    density, slope, mean = run_once(found, value)
    np.testing.assert_allclose(density, [*exact(value), -np.inf, -np.inf], atol=2e-5)
    difference = (exact(value + 1e-5) - exact(value - 1e-5)) / 2e-5
    np.testing.assert_allclose(slope, difference, rtol=1e-3, atol=1e-5)
    if mean is not None:
        assert mean == pytest.approx(twin(value).expect(lambda x: np.clip(x, low, high)), rel=2e-5)


def test_far_tails_are_right_and_have_gradients_in_float32():
    def both(make, y, **bound):
        return jax.vmap(jax.value_and_grad(lambda v: bb.censored(make(v), **bound).log_prob(y)))

    z = np.array([-1e6, -300.0, -21, -19, -6, 0, 6, 300])
    density, slope = run_once(both(dist.Normal, 0.0, upper=0.0), z)
    np.testing.assert_allclose(density, stats.norm.logcdf(z), rtol=1e-4, atol=1e-7)
    np.testing.assert_allclose(slope, (2 / np.pi) ** 0.5 / special.erfcx(-z / 2**0.5), 1e-3, 1e-7)

    rate, counts = np.array([1e-6, 0.5, 20, 200, 1e4]), np.arange(200, 30000)[:, None]
    exact = special.logsumexp(stats.poisson.logpmf(counts, rate), 0)
    density, slope = run_once(both(dist.Poisson, 200, upper=200), rate)
    np.testing.assert_allclose(density, exact, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(slope, np.exp(stats.poisson.logpmf(199, rate) - exact), 1e-3, 1e-7)


@pytest.mark.parametrize("shape", [0.05, 1.0, 30.0, 399.0, 401.0, 1e4, 1e6])
def test_tails_hold_for_small_and_large_shapes(shape):
    levels = np.array([1e-12, 1e-3, 0.007, 0.2, 0.5, 0.6, 0.993, 0.999, 1 - 1e-9])
    with jax.enable_x64():
        for twin, tails in [
            (stats.gamma(shape), GAMMA),
            (stats.beta(shape, 3 * shape + 2), BETA),
        ]:
            x = twin.ppf(levels)
            np.testing.assert_allclose(tails(shape, x), [twin.logcdf(x), twin.logsf(x)], atol=1e-3)


GAMMA = jax.jit(lambda a, x: log_tails(dist.Gamma(a, 1.0), x))
BETA = jax.jit(lambda a, x: log_tails(dist.Beta(a, 3 * a + 2), x))


@jax.jit
def chances_and_mean(rate, low, high):
    sales = bb.censored(dist.Poisson(rate, validate_args=False), lower=low, upper=high)
    return jnp.exp(sales.log_prob(np.arange(-3, 100))), sales.mean


@given(st.floats(0.01, 30), st.integers(-3, 20), st.sampled_from([0, 1, 5, 40, np.inf]))
def test_chances_sum_to_one_and_give_the_mean(rate, low, width):
    chances, mean = jax.device_get(chances_and_mean(rate, float(low), float(low + width)))
    assert chances.sum() == pytest.approx(1, abs=1e-4)
    assert chances @ np.arange(-3, 100) == pytest.approx(mean, rel=1e-4, abs=1e-4)


def test_draws_are_clipped_and_masks_and_shapes_are_kept():
    def found():
        base = dist.Normal(0.0, 1.0).expand([2]).mask(np.array([True, False]))
        clipped = bb.censored(base, upper=np.array([0.5, np.inf]))
        return clipped.sample(jax.random.key(0), (20_000,)), clipped.log_prob(jnp.array([0.5, 1]))

    draws, density = run_once(found)
    share = stats.norm.sf(0.5)
    assert abs((draws[:, 0] == 0.5).mean() - share) < 4 * (share * (1 - share) / 20_000) ** 0.5
    assert draws[:, 0].max() == 0.5 < 3 < draws[:, 1].max()
    np.testing.assert_allclose(density, [np.log(share), 0], 1e-5)


@pytest.mark.slow
def test_a_bound_from_the_action_and_context_reaches_the_posterior_and_the_reward(float64):
    def model(arm, stock):
        mean = numpyro.sample("mean", dist.Normal(1, 1))
        numpyro.sample("y", bb.censored(dist.Normal(mean, 1), upper=0.1 * stock + arm))

    problem = bb.Problem(model, bb.Arms(2), contexts=np.array([3.0, 9.0]))
    assert not problem.inference.exact
    worth = [stats.norm(0.7).expect(lambda x, top=top: np.minimum(x, top)) for top in (0.9, 1.9)]
    np.testing.assert_allclose(problem.rewards.scores({"mean": 0.7}, 9.0), worth, rtol=1e-5)

    agent, grid = bb.Agent(problem, bb.Thompson(), seed=0), np.linspace(-4, 7, 2000)
    with pytest.raises(bb.DataError, match="cannot give"):
        agent.update(0, 0.91, 9.0)
    for y in (0.9, 0.9, 0.2, 0.9, 0.9):
        agent.update(0, y, 9.0)
    weight = stats.norm.pdf(grid, 1) * stats.norm.pdf(0.2, grid) * stats.norm.sf(0.9, grid) ** 4
    mean = np.average(grid, weights=weight)
    sd = np.average((grid - mean) ** 2, weights=weight) ** 0.5
    assert abs(agent.posterior.mean()["mean"] - mean) < 0.15 * sd
    assert agent.posterior.std()["mean"] == pytest.approx(sd, rel=0.15)


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (lambda v: bb.censored(dist.Poisson(v)), "needs a bound"),
        (lambda v: bb.censored(dist.Poisson(v), upper=2.5), "`upper` of its Censored"),
        (lambda v: bb.censored(dist.Normal(v), lower=1, upper=0), "of its Censored"),
        (lambda v: bb.censored(dist.Normal(v), upper=np.nan), "of its Censored"),
        (lambda v: bb.censored(dist.Normal(0, -v), upper=1), "`scale`"),
        (lambda v: bb.censored(dist.Dirichlet(v * np.ones(2)), upper=1), "single numbers"),
        (lambda v: bb.censored(dist.VonMises(0, v), upper=1), "no `cdf`"),
    ],
)
def test_what_cannot_be_censored_is_refused(outcome, reason):
    def model(arm):
        numpyro.sample("y", outcome(numpyro.sample("v", dist.Gamma(2, 1))))

    with pytest.raises(bb.ModelError, match=reason):
        bb.Problem(model, bb.Arms(2))
