"""Exact posteriors against closed forms, and their accuracy in the float32 of simulations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import zoo

import bayesbandit as bb
from bayesbandit.modeling.model import Row
from bayesbandit.modeling.terms import as_sum
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.sums import KahanSum


def test_the_weather_update(reference):
    case = reference["values"]["weather_update"]
    paths = bb.models.binomial_bridge(case["stages"])
    agent = bb.Agent(bb.Problem(bb.models.weather(paths), paths), bb.Thompson())
    agent.update(case["path_nodes"], case["delays"])
    mean, std = agent.posterior.mean()["theta"], agent.posterior.std()["theta"]
    np.testing.assert_allclose(mean, case["posterior_mean_theta"], atol=case["tolerance"])
    variance = np.log1p((std / mean) ** 2)
    np.testing.assert_allclose(np.log(mean) - variance / 2, case["posterior_mean_log"], atol=1e-9)
    logs = np.log(agent.posterior.draws(40_000, seed=0)["theta"][:, case["path_edge_indices"]])
    error = 0.425 * np.sqrt(2 / 40_000)
    np.testing.assert_allclose(np.cov(logs.T), case["posterior_covariance_on_path"], atol=4 * error)


def test_log_normal_delays_follow_the_formula():
    paths = bb.models.binomial_bridge(2)
    model = bb.models.lognormal_delays(paths, mean=[1, 2, 0, 4], spread=0.7, noise=0.5)
    agent = bb.Agent(bb.Problem(model, paths), bb.Greedy())
    route = [(0, 0), (0, 1), (1, 1)]
    assert paths.places(route).tolist() == [1, 2]
    agent.update(
        route, [3.0, np.nan]
    )  # The second link takes no time, so anything may stand there.
    v = 1 / (1 / 0.49 + 1 / 0.25)
    u = v * ((np.log(2) - 0.49 / 2) / 0.49 + (np.log(3) + 0.25 / 2) / 0.25)
    np.testing.assert_allclose(agent.posterior.mean()["theta"], [1, np.exp(u + v / 2), 1, 4], 1e-5)
    np.testing.assert_allclose(
        agent.posterior.rewards()["mean"], [-1, -np.exp(u + v / 2), 0, -4], 1e-5
    )


@pytest.mark.parametrize("dense", [False, True])
def test_float32_keeps_its_digits_over_many_updates(dense):
    count, rng = 100_000, np.random.default_rng(0)
    features = rng.normal(size=(4, 4)) if dense else np.eye(4)
    model = bb.models.gaussian_linear(4, covariance=100.0, noise=0.5, features=features)

    def scalar(arm):
        zoo.y(dist.Normal(numpyro.sample("theta", dist.Normal(np.zeros(4), 10))[arm], 0.5))

    posterior = bb.Problem(model if dense else scalar, bb.Arms(4)).in_float32.posterior
    arms = rng.integers(4, size=count)
    y = (features[arms] @ [3.0, -7.0, 0.5, 12.0] + 0.5 * rng.normal(size=count)).astype("float32")
    rows = Row(
        arms[:, None],
        None,
        {"y": y[:, None]},
        {"y": np.ones((count, 1), bool)},
        np.ones((count, 1)),
    )

    @jax.jit
    def one_by_one(rows):
        key = as_key(seed_words(0))
        step = lambda state, row: (posterior.update(key, state, row), None)  # noqa: E731
        return posterior.moments(jax.lax.scan(step, posterior.init(key), rows)[0])

    x = features[arms]
    covariance = np.linalg.inv(np.eye(4) / 100 + x.T @ x / 0.25)
    mean, std = one_by_one(rows)
    sd = np.sqrt(np.diag(covariance))
    assert posterior.name == ("dense Gaussian" if dense else "independent Gaussian")
    assert np.all(np.abs(mean["theta"] - covariance @ x.T @ y / 0.25) < 0.05 * sd)
    np.testing.assert_allclose(std["theta"], sd, rtol=0.01)


def test_counts_go_on_past_what_float32_can_add_one_to():
    start = KahanSum(jnp.float32(2**24), jnp.float32(0))
    total = jax.jit(lambda s: jax.lax.fori_loop(0, 1000, lambda _, s: s.add(1.0), s))(start)
    assert float(total.total) == 2**24 + 1000


def test_an_unknown_variance_far_from_the_priors_mean():
    def model(arm):
        variance = numpyro.sample("variance", dist.InverseGamma(2.0, 1.0).expand([2]))
        mean = numpyro.sample("mean", dist.Normal(0, 3000 * jnp.sqrt(variance)))
        numpyro.sample("y", dist.Normal(mean[arm], jnp.sqrt(variance[arm])))

    y = np.random.default_rng(0).normal(1000, 1, 50)
    agent = bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Thompson())
    agent.update(1, y[0])
    agent.update_from(pd.DataFrame({"arm": 1, "y": y[1:]}), action="arm", y="y")
    kappa = 3000.0**-2
    rate = 1 + (50 * y.var() + kappa * 50 / (kappa + 50) * y.mean() ** 2) / 2
    np.testing.assert_allclose(agent.posterior.mean()["variance"], [1, rate / 26], rtol=1e-3)


def test_many_arms_are_told_apart():
    """Places past 4,096 are carried in two digits."""
    agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(20_000), bb.Arms(20_000)), bb.Greedy())
    arms = [4095, 4096, 19_999]
    agent.update_from(pd.DataFrame({"arm": arms, "y": 1}), action="arm", y="y")
    assert np.flatnonzero(agent.posterior.mean()["theta"] > 0.5).tolist() == arms


def test_a_prior_1e8_times_as_wide_as_the_noise_gives_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12, 4))
    y = x @ [1e7, -3, 0.5, 2e6] + 0.1 * rng.normal(size=12)
    model = bb.models.gaussian_linear(4, covariance=1e14, noise=0.1, features=x)
    agent = bb.Agent(bb.Problem(model, bb.Arms(12)), bb.Thompson())
    for arm, outcome in enumerate(y):
        agent.update(arm, outcome)
    std = 0.1 * np.sqrt(np.diag(np.linalg.inv(x.T @ x)))
    assert (np.abs(agent.posterior.mean()["theta"] - np.linalg.lstsq(x, y)[0]) < 1e-4 * std).all()
    np.testing.assert_allclose(agent.posterior.std()["theta"], std, rtol=1e-5)


def test_a_prior_too_vague_for_float64_warns():
    problem = bb.Problem(bb.models.gaussian_linear(4, covariance=1e30, noise=0.1), zoo.CUBE)
    with pytest.warns(bb.InferenceWarning, match="Narrow the prior"):
        bb.Agent(problem, bb.Thompson()).update(np.ones(4), 1.0)


def test_a_posterior_that_cannot_fit_is_refused():
    def model(arm):
        level = numpyro.sample("level", dist.Normal(0, 1))
        zoo.y(dist.Normal(level + zoo.means(40_000)[arm], 1))

    with pytest.raises(bb.ModelError, match=r"40,001 parameters needs about \d+ GB"):
        bb.Problem(model, bb.Arms(40_000))


@pytest.mark.parametrize("shared", [0.0, 0.7])
def test_the_mean_of_a_sum_of_log_normal_terms_is_exact(shared):
    inside = np.array([[1.0, 0, 0], [1, 1, 0], [-1, 2, 1]])
    prior = np.eye(3) + shared

    def model(arm):
        law = dist.MultivariateNormal(np.zeros(3), prior) if shared else dist.Normal(np.zeros(3))
        u = numpyro.sample("u", law)
        numpyro.sample("y", dist.Normal(u[arm], 1))
        terms = jnp.asarray(inside)[arm] @ jnp.exp(u) + jnp.exp(u[0]) * jnp.exp(-u[1] / 2)
        numpyro.deterministic("expected_reward", terms + 3 * u[2] - 1)

    agent = bb.Agent(bb.Problem(model, bb.Arms(3)), bb.Greedy())
    agent.update(1, 0.8)
    gain = prior[1] / (prior[1, 1] + 1)
    mean, covariance, h = 0.8 * gain, prior - np.outer(gain, prior[1]), np.array([1, -0.5, 0])
    wanted = inside @ np.exp(mean + covariance.diagonal() / 2) + 3 * mean[2] - 1
    wanted += np.exp(h @ mean + h @ covariance @ h / 2)
    np.testing.assert_allclose(agent.posterior.rewards()["mean"], wanted, 1e-10)
    assert agent.select().action == wanted.argmax()


@pytest.mark.parametrize(
    "function",
    [
        lambda u: jnp.exp(u).sum() ** 2,
        lambda u: u[0] * jnp.exp(u[1]) + 1,
        lambda u: jnp.exp(u).max(),
        lambda u: jnp.exp(jnp.exp(u)).sum(),
        lambda u: jnp.where(u > 0, jnp.exp(u), 0).sum(),
        lambda u: jnp.exp(u[0]) / jnp.exp(u).sum(),
    ],
)
def test_other_functions_are_not_taken_for_such_sums(function):
    assert as_sum(function, jnp.zeros(2)) is None


def test_a_drawn_mean_is_not_taken_as_known_in_a_model_of_two_parts():
    def model(arm):
        u = numpyro.sample("u", dist.Normal(np.zeros(2)))
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        numpyro.sample("y_first", dist.Normal(u[arm], 1))
        numpyro.sample("y_second", dist.Bernoulli(rate))
        numpyro.deterministic("expected_reward", rate * jnp.abs(u[0] - u[1]) * (1 + arm))

    table = bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Thompson()).posterior.rewards()
    gaps = (table["mean"] - np.array([1, 2]) / np.pi**0.5) / table["std"]
    assert gaps.abs().max() < 4 / 100_000**0.5
