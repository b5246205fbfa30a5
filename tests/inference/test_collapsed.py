"""Parameters that are conjugate given the rest, against quadrature and NUTS."""

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesbandit as bb

RNG = np.random.default_rng(0)
ARMS = np.repeat(np.arange(6), [1, 2, 4, 8, 15, 30])


def normal_means(centred=True, offset=0.0):
    def model(arm):
        level = numpyro.sample("level", dist.Normal(offset, 5))
        spread = numpyro.sample("spread", dist.HalfNormal(2))
        if centred:
            theta = numpyro.sample("theta", dist.Normal(level, spread).expand([6]))
        else:
            theta = level + spread * numpyro.sample("z", dist.Normal(0, 1).expand([6]))
        numpyro.sample("y", dist.Normal(theta[arm], 1))

    return model


def rates(link=lambda x: x):
    def model(arm):
        level = numpyro.sample("level", dist.Beta(2, 2))
        size = numpyro.sample("size", dist.LogNormal(2, 1))
        theta = numpyro.sample("theta", dist.Beta(level * size, (1 - level) * size).expand([6]))
        numpyro.sample("y", dist.Bernoulli(link(theta[arm])))

    return model


def learnt(problem, y, one_by_one):
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    if one_by_one:
        for arm, value in zip(ARMS, y, strict=True):
            agent.update(int(arm), value)
    else:
        agent.update_from(pd.DataFrame({"arm": ARMS, "y": y}), action="arm", y="y")
    return agent


def assert_close(agent, name, weights, means, variances=0, size=300):
    """`size` is the effective number of particles that the errors are judged by."""
    mean = weights @ means
    std = np.sqrt(weights @ (variances + (means - mean) ** 2))
    assert np.all(np.abs(agent.posterior.mean()[name] - mean) < 4 * std / size**0.5)
    np.testing.assert_allclose(agent.posterior.std()[name], std, rtol=4 / size**0.5)
    drawn = agent.posterior.draws(4000, seed=0)[name]
    assert np.all(np.abs(drawn.mean(0) - mean) < 4 * std * (1 / size + 1 / 4000) ** 0.5)
    np.testing.assert_allclose(drawn.std(0), std, rtol=4 * (1 / size + 1 / 4000) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("one_by_one", "half_life", "offset"), [(False, None, 1e8), (True, 20, 0)])
def test_hierarchical_normal_means(one_by_one, half_life, offset):
    y = np.array([3, -1, 0.5, 2, 1, 0])[ARMS] + np.random.default_rng(0).normal(size=len(ARMS))
    problem = bb.Problem(normal_means(offset=offset), bb.Arms(6), half_life=half_life)
    agent, kept = (
        learnt(problem, offset + y, one_by_one),
        0.5 ** (np.arange(60)[::-1] / (half_life or np.inf)),
    )
    counts = np.bincount(ARMS, kept)
    averages, spreads = np.bincount(ARMS, kept * y) / counts, np.linspace(0.002, 10, 2500)
    priors = 25 + spreads[:, None, None] ** 2 * np.eye(6)
    totals = priors + np.diag(1 / counts)
    fits = [stats.multivariate_normal(cov=x).logpdf(averages) for x in totals]
    weights = special.softmax(fits + stats.halfnorm(scale=2).logpdf(spreads))
    gains = priors @ np.linalg.inv(totals)
    assert_close(agent, "spread", weights, spreads)
    assert_close(
        agent, "theta", weights, offset + gains @ averages, np.diagonal(gains, 0, 1, 2) / counts
    )


@pytest.mark.parametrize("one_by_one", [pytest.param(False, marks=pytest.mark.slow), True])
def test_hierarchical_beta_rates(one_by_one, problem=bb.Problem(rates(), bb.Arms(6))):  # noqa: B008
    y = np.random.default_rng(0).random(60) < np.array([0.9, 0.1, 0.5, 0.2, 0.6, 0.1])[ARMS]
    agent, wins, counts = learnt(problem, y, one_by_one), np.bincount(ARMS, y), np.bincount(ARMS)
    middles = (np.arange(300) + 0.5) / 300
    level, size = (
        x.ravel()
        for x in np.meshgrid(stats.beta(2, 2).ppf(middles), np.exp(stats.norm(2).ppf(middles)))
    )
    a, b = (level * size)[:, None], ((1 - level) * size)[:, None]
    weights = special.softmax(stats.betabinom(counts, a, b).logpmf(wins).sum(1))
    assert_close(agent, "level", weights, level)
    assert_close(agent, "theta", weights, *stats.beta(a + wins, b + counts - wins).stats())
    np.testing.assert_allclose(agent.posterior.rewards()["mean"], agent.posterior.mean()["theta"])


def regression(mean, scale=lambda w, sigma: sigma, tied=False):
    def model(arm):
        w = numpyro.sample("w", dist.Normal(0, 1).expand([6]))
        sigma = numpyro.sample("sigma", dist.HalfNormal(1 + tied * w[0] ** 2 if tied else 1))
        numpyro.sample("y", dist.Normal(mean(w, sigma)[arm], scale(w, sigma)))

    return model


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "inner"),
    [
        (normal_means(centred=False), "'level', 'z'"),
        (regression(lambda w, sigma: jnp.cumsum(w) * jnp.sin(sigma)), "'w'"),
        (regression(lambda w, sigma: w + 1e-9 * w**2), None),
        (regression(lambda w, sigma: w, lambda w, sigma: sigma * jnp.exp(w[0])), None),
        (regression(lambda w, sigma: w, tied=True), None),
        (rates(lambda x: 0.99 * x), None),
    ],
)
def test_only_what_is_proved_is_integrated_out(model, inner):
    reason = bb.Problem(model, bb.Arms(6)).inference.reason
    assert f"{inner} proved conjugate given" in reason if inner else "integrated" not in reason


def on_a_line():
    x = cp.Variable(1)
    line = bb.Region(x, [x >= 0, x <= 10])
    return bb.Problem(bb.models.gaussian_process(line, features=32), line)


@pytest.mark.slow
@pytest.mark.parametrize("on_arms", [True, False])
def test_a_gaussian_process_is_the_one_that_its_kernel_defines(on_arms):
    """The reference is importance sampling on the kernel's own marginal likelihood."""
    rng, places = np.random.default_rng(0), np.linspace(0, 10, 12)
    arms = rng.integers(12, size=30)
    y = 3 + np.sin(places[arms]) + rng.normal(0, 0.2, 30)
    problem = (
        bb.Problem(bb.models.gaussian_process(places), bb.Arms(12)) if on_arms else on_a_line()
    )
    agent, actions = (
        bb.Agent(problem, bb.Thompson(), seed=0),
        [*range(12)] if on_arms else places[:, None],
    )
    for arm, value in zip(arms, y, strict=True):
        agent.update(actions[arm], value)
    guess = stats.norm(np.log([0.2, 1.2, 0.2]), [0.5, 0.8, 0.3])
    logs = guess.rvs((20_000, 3), rng)
    length, amplitude, noise = np.exp(logs).T[..., None, None]
    kernel = 1e4 + amplitude**2 * np.exp(-(((places[:, None] - places) / (10 * length)) ** 2) / 2)
    total = kernel[:, arms][..., arms] + noise**2 * np.eye(30)
    gains = kernel[..., arms] @ (inverse := np.linalg.inv(total))
    fits = -(inverse @ y @ y + np.linalg.slogdet(total)[1]) / 2
    priors = stats.norm(np.log([0.3, 1, 0.2]), [0.7, 1.5, 1.5]).logpdf(logs)
    weights = special.softmax(fits + (priors - guess.logpdf(logs)).sum(1))
    assert_close(agent, "length", weights, length[:, 0], size=150)
    assert_close(agent, "noise", weights, noise.ravel(), size=150)
    means = gains @ y
    variances = np.diagonal(kernel - gains @ kernel[:, arms], 0, 1, 2)
    std, found = (
        np.sqrt(weights @ (variances + (means - weights @ means) ** 2)),
        agent.posterior.rewards(actions=actions),
    )
    assert np.abs((found["mean"] - weights @ means) / std).max() < 4 / 150**0.5
    np.testing.assert_allclose(found["std"], std, rtol=4 / 300**0.5)
