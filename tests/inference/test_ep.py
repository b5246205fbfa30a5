"""Expectation propagation, against quadrature, closed forms and NumPyro's own NUTS."""

import copy
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.scipy.special import ndtr
from numpyro.infer import MCMC, NUTS
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.core.precision import precision
from bayesbandit.inference.approximate.tilted import matched_site


class Own(dist.BernoulliLogits):
    pass


TABLE = np.random.default_rng(0).normal(size=(3, 40)) / 6
LIKELIHOODS = {
    "logits": (lambda u: dist.Bernoulli(logits=u), 1, lambda u: special.log_expit(u)),
    "sigmoid": (
        lambda u: dist.Bernoulli(1 - jax.nn.sigmoid(u)),
        1,
        lambda u: special.log_expit(-u),
    ),
    "probit": (lambda u: dist.Bernoulli(ndtr(u)), 0, lambda u: special.log_ndtr(-u)),
    "binomial": (lambda u: dist.Binomial(9, logits=u), 7, lambda u: 7 * u - 9 * np.logaddexp(0, u)),
    "poisson": (lambda u: dist.Poisson(3 * jnp.exp(u)), 40, lambda u: 40 * u - 3 * np.exp(u)),
    "waiting": (lambda u: dist.Exponential(1 / jnp.exp(u)), 5.0, lambda u: -u - 5 * np.exp(-u)),
    "censored": (
        lambda u: bb.censored(dist.Normal(u, 0.5), upper=1.0),
        1.0,
        lambda u: special.log_ndtr((u - 1) / 0.5),
    ),
}
NEAR_MISSES = {
    "a floor": lambda u, w: dist.Bernoulli(0.1 + 0.8 * jax.nn.sigmoid(u)),
    "clipped": lambda u, w: dist.Bernoulli(jnp.clip(jax.nn.sigmoid(u), 0.01, 0.99)),
    "twice squashed": lambda u, w: dist.Bernoulli(jax.nn.sigmoid(jax.nn.sigmoid(u))),
    "a product": lambda u, w: dist.Bernoulli(jax.nn.sigmoid(u) * jax.nn.sigmoid(w[0])),
    "a lapse in probit": lambda u, w: dist.Bernoulli(0.5 + 0.5 * ndtr(u)),
    "a square": lambda u, w: dist.Bernoulli(logits=u + 0.01 * w[0] ** 2),
    "a kink": lambda u, w: dist.Bernoulli(logits=jnp.maximum(u, -9)),
    "a background": lambda u, w: dist.Poisson(0.1 + jnp.exp(u)),
    "two rates": lambda u, w: dist.Poisson(jnp.exp(u) + jnp.exp(w[0])),
    "heavy tails": lambda u, w: dist.StudentT(4, u),
    "a learnt scale": lambda u, w: dist.Normal(u, jnp.exp(w[0])),
    "inflated": lambda u, w: dist.ZeroInflatedPoisson(0.2, jnp.exp(u)),
    "a subclass": lambda u, w: Own(u),
}


def regression(likelihood, prior=dist.Normal, size=40):
    def model(arm):
        w = numpyro.sample("w", prior(0.0, 1.0).expand([size]))
        u = jnp.asarray(TABLE[:, :size])[arm] @ w + 0.3
        numpyro.deterministic("u", jnp.asarray(TABLE[:, :size]) @ w + 0.3)
        numpyro.sample("y", likelihood(u, w))

    return model


@cache
def matcher():
    def site(mean, variance, y, power):
        return matched_site(lambda u: power * (y * u - jnp.logaddexp(0, u)), mean, variance, True)

    return jax.jit(site)


@given(st.floats(-40, 40), st.floats(-3, 3), st.booleans(), st.sampled_from([0.1, 1, 1000]))
def test_tilted_moments_match_a_fine_grid(mean, log_spread, y, power):
    spread = 10**log_spread
    with precision():
        tau, nu = map(float, matcher()(mean, spread**2, float(y), float(power)))
    variance = 1 / (spread**-2 + tau)
    centre = variance * (mean / spread**2 + nu)
    u = centre + variance**0.5 * np.linspace(-30, 30, 600_001)
    shares = special.softmax(
        power * special.log_expit(u if y else -u) - ((u - mean) / spread) ** 2 / 2
    )
    assert abs(shares @ u - centre) < 0.005 * variance**0.5
    assert (shares @ (u - shares @ u) ** 2) == pytest.approx(variance, rel=0.01)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "logits")) for x in LIKELIHOODS]
)
def test_each_likelihood_is_proved_and_matches_quadrature(name):
    law, y, log_likelihood = LIKELIHOODS[name]
    problem = bb.Problem(regression(lambda u, w: law(u)), bb.Arms(3))
    assert problem.inference.name == "EP" and "approximate, EP" in str(problem)
    agent, h = bb.Agent(problem, bb.Thompson()), TABLE[1]
    u = np.linspace(-10, 10, 200_001)
    # One row's moments are matched exactly. Nine equal rows, past a refit, make a skewed posterior.
    for count, slack, ratio in [(1, 0.002, 0.002), (9, 0.3, 0.25)]:
        while len(agent.history()) < count:
            agent.update(1, y)
        shares = special.softmax(
            count * log_likelihood(u) + stats.norm.logpdf(u, 0.3, (h @ h) ** 0.5)
        )
        mean, spread = shares @ u, (shares @ (u - shares @ u) ** 2) ** 0.5
        assert abs(h @ agent.posterior.mean()["w"] + 0.3 - mean) < slack * spread
        variance = h @ h - (1 - agent.posterior.std()["w"][0] ** 2) * (h @ h / h[0]) ** 2
        assert variance**0.5 == pytest.approx(spread, rel=ratio)
    draws = agent.posterior.draws(4000, 0, deterministic=True)["u"][:, 1]
    with precision():
        means = np.asarray(law(jnp.asarray(draws)).mean)
    found = agent.posterior.rewards().loc[1]
    assert abs(found["mean"] - means.mean()) < 4 * means.std() / 4000**0.5
    assert np.mean(means < found["upper"]) == pytest.approx(0.975, abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_refused(name):
    with pytest.raises(bb.ModelError, match="does not suit 'w'"):
        bb.Problem(regression(NEAR_MISSES[name]), bb.Arms(3), inference=bb.EP())


def test_auto_keeps_other_models_to_their_own_inference():
    def name(*arguments, **settings):
        return bb.Problem(regression(*arguments), bb.Arms(3), **settings).inference.name

    def logistic(u, w):
        return dist.Bernoulli(logits=u)

    assert name(logistic, dist.Normal, 32) == name(logistic, inference="mcmc") == "SMC"
    assert name(logistic, dist.Laplace) == name(NEAR_MISSES["a floor"]) == "SMC"
    assert name(lambda u, w: dist.Normal(u, 1)) == "dense Gaussian"


def by_arm(likelihood):
    def model(arm, x):
        shared = numpyro.sample("shared", dist.Normal(0.2, 1).expand([12]))
        own = numpyro.sample("own", dist.Normal(0, 2).expand([2, 12]))
        numpyro.sample("y", likelihood(x @ (shared + own[arm])))

    return model


@pytest.mark.parametrize("half_life", [None, pytest.param(50, marks=pytest.mark.slow)])
def test_it_is_exact_on_a_normal_model(half_life):
    rng, model = np.random.default_rng(0), by_arm(lambda u: dist.Normal(u, 0.5))
    x, arms, y = rng.normal(size=(300, 12)), rng.integers(2, size=300), rng.normal(size=300) * 5
    problem = bb.Problem(model, bb.Arms(2), contexts=x, inference=bb.EP(), half_life=half_life)
    assert "arm by arm" in str(problem)
    agent = bb.Agent(problem, bb.Thompson())
    for row in zip(arms.tolist(), y, x, strict=True):
        agent.update(*row)
    design = np.hstack([x * (arms == 0)[:, None], x * (arms == 1)[:, None], x])
    weights = 0.5 ** (np.arange(300)[::-1] / (half_life or np.inf)) / 0.25
    prior, centre = np.r_[[0.25] * 24, [1] * 12], np.r_[[0] * 24, [0.2] * 12]
    covariance = np.linalg.inv(np.diag(prior) + design.T * weights @ design)
    mean, spread = (
        covariance @ (prior * centre + design.T @ (weights * y)),
        np.diag(covariance) ** 0.5,
    )
    for each in (agent, copy.copy(agent)):
        found, deviation = (
            np.r_[x["own"].ravel(), x["shared"]]
            for x in (each.posterior.mean(), each.posterior.std())
        )
        assert np.abs((found - mean) / spread).max() < (0.05 if half_life else 1e-5)
        np.testing.assert_allclose(deviation, spread, rtol=0.02 if half_life else 1e-5)


@cache
def clicks():
    return bb.Problem(by_arm(lambda u: dist.Bernoulli(logits=u)), bb.Arms(2), contexts=np.eye(12))


@cache
def long_nuts():
    def model(x, arms, y):
        shared = numpyro.sample("shared", dist.Normal(0.2, 1).expand([12]))
        own = numpyro.sample("own", dist.Normal(0, 2).expand([2, 12]))
        numpyro.sample("y", dist.Bernoulli(logits=(x * (shared + own[arms])).sum(1)), obs=y)

    kernel = NUTS(model, dense_mass=True, target_accept_prob=0.85, max_tree_depth=8)
    return MCMC(kernel, num_warmup=1000, num_samples=2000, progress_bar=False, jit_model_args=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["plain", "rare", "separable", "unscaled", "sorted"])
def test_the_worst_weight_agrees_with_long_nuts(case):
    rng, agent = np.random.default_rng(1), bb.Agent(clicks(), bb.Thompson(), seed=0)
    x, truth = np.c_[np.ones(1000), rng.normal(size=(1000, 11))], rng.normal(size=(2, 12)) / 2
    truth[:, 0], noise = -5.5 * (case == "rare"), rng.logistic(size=1000) * (case != "separable")
    wins = x @ truth.T + noise[:, None] > 0
    x[:, 1:3] *= [30, 0.01] if case == "unscaled" else 1
    for row, won in zip(x, wins, strict=True):
        agent.observe((made := agent.select(row)).id, won[made.action])
    log = agent.history().assign(context=[*x])
    agents = [agent, bb.Agent(clicks(), bb.Thompson())]
    if case == "sorted":
        log, agents[0] = log.sort_values("y"), bb.Agent(clicks(), bb.Thompson())
        for row in log.itertuples():
            agents[0].update(row.action, row.y, row.context)
    agents[1].update_from(log, action="action", y="y", context="context")
    with precision():
        long_nuts().run(
            jax.random.key(0), np.stack(log.context), log.action.to_numpy(), log.y.to_numpy()
        )
        draws = jax.device_get(long_nuts().get_samples())
    for each in agents:
        for name, own in draws.items():
            assert np.abs((each.posterior.mean()[name] - own.mean(0)) / own.std(0)).max() < 0.3
            assert np.abs(each.posterior.std()[name] / own.std(0) - 1).max() < 0.25


@pytest.mark.slow
def test_totals_count_as_their_trials():
    agent, x = bb.Agent(clicks(), bb.Thompson()), np.eye(12)[0]
    totals = pd.DataFrame({"arm": [0], "x": [x], "y": 3_000, "n": 10**6})
    agent.update_from(totals, action="arm", y="y", context="x", trials="n")
    found = agent.posterior.rewards(x).loc[0]
    assert found["std"] == pytest.approx((0.003 * 0.997 / 10**6) ** 0.5, rel=0.02)
    assert abs(found["mean"] - 0.003) < 0.1 * found["std"]


@pytest.mark.slow
def test_a_simulation_learns_as_agents_do():
    contexts = np.random.default_rng(0).normal(size=(500, 12))
    problem = bb.Problem(clicks().model, bb.Arms(2), contexts=contexts)
    policies = {"ts": bb.Thompson(), "uniform": bb.Uniform()}
    result = bb.simulate(problem, policies, horizon=200, runs=32, endings=True, delay=1)
    ts, rng, regrets = result.sel(policy="ts"), np.random.default_rng(0), []
    assert abs(ts.coverage.mean() - 0.9) < 4 * ts.coverage.std() / 32**0.5
    for seed in range(24):
        agent, regret, late = bb.Agent(problem, bb.Thompson(), seed=seed), 0, None
        weights = rng.normal(0.2, 1, 12) + rng.normal(0, 2, (2, 12))
        for x in rng.choice(contexts, 200):
            made, rates = agent.select(x), special.expit(weights @ x)
            if late:
                agent.observe(*late)
            late, regret = (
                (made.id, rng.random() < rates[made.action]),
                regret + rates.max() - rates[made.action],
            )
        regrets.append(regret)
    error = np.hypot(stats.sem(regrets), stats.sem(ts.total_regret))
    assert abs(np.mean(regrets) - ts.total_regret.mean()) < 4 * error
    assert ts.total_regret.mean() < result.total_regret.sel(policy="uniform").mean() / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "policy",
    [
        bb.Greedy(),
        bb.EpsilonGreedy(0.1),
        bb.BayesUCB(),
        bb.PosteriorUCB(1),
        bb.LevelSetUCB(1),
        bb.TopTwoThompson(0.9),
        bb.InformationDirected(64),
        bb.Thompson(scale=0.5),
    ],
    ids=repr,
)
def test_every_policy_finds_the_better_arm(policy):
    agent, x = bb.Agent(clicks(), policy, seed=0), np.eye(12)[0]
    for _ in range(60):
        agent.observe((made := agent.select(x)).id, made.action == 1)
    assert agent.history().action[-30:].mean() > 0.7


@pytest.mark.slow
def test_the_export_and_the_check_compare_it_with_nuts():
    rng, agent = np.random.default_rng(0), bb.Agent(clicks(), bb.Thompson(), seed=0)
    for x in rng.normal(size=(60, 12)) / 3:
        agent.observe(agent.select(x).id, rng.random() < special.expit(x[0]))
    data = agent.posterior.to_arviz(seed=0, draws=500)
    assert data.posterior.attrs["sampler"] == "NUTS" and data.particle_distance["own"].max() < 0.1
    finding = bb.diagnostics.check(agent)["sampler"]
    assert finding.status == "ok" and 0 < finding.details["distance"] < 0.1
