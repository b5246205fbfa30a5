"""Results are right without `enable_x64()`, and the user's own JAX code is left as it was."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from live.experiments import clicks, load
from scipy import stats

import bayesbandit as bb


def offset_means(offset):
    def model(arm):
        mean = numpyro.sample("mean", dist.Normal(offset, 1).expand([3]))
        numpyro.sample("y", dist.Normal(mean[arm], 1))

    return bb.Problem(model, bb.Arms(3))


def test_a_billion_trials_keep_their_last_success():
    agent, n = bb.Agent(clicks(), bb.Greedy()), 10**9
    load(agent, a=(n // 2, n), b=(n // 2 + 20_000, n))
    agent.update("a", 1)
    assert agent.posterior.mean()["theta"][0] == pytest.approx((n / 2 + 2) / (n + 3), abs=1e-15)
    best = agent.posterior.probability_best(available=["a", "b"])["b"]
    assert best == pytest.approx(stats.norm.cdf(19_999.5 / np.sqrt(n / 2)), abs=4 * 0.0014)


def test_an_offset_far_above_the_spread_changes_nothing():
    y, found = np.random.default_rng(0).normal(size=300), []
    for offset in (0, 1e8):
        agent = bb.Agent(offset_means(offset), bb.Thompson(), seed=0)
        table = pd.DataFrame({"arm": np.arange(300) % 3, "y": y + offset})
        agent.update_from(table, action="arm", y="y")
        found.append((agent.posterior.mean()["mean"] - offset, agent.select_many(50)))
    np.testing.assert_allclose(found[1][0], y.reshape(-1, 3).sum(0) / 101, atol=1e-6)
    assert found[0][1] == found[1][1]


def test_a_timestamp_is_a_context_to_the_second(tmp_path):
    start = 1_798_512_061

    def model(arm, when):
        slope = numpyro.sample("slope", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(slope[arm] * (when - start), 1))

    problem = bb.Problem(model, bb.Arms(2), contexts=[float(start)])
    bb.Agent(problem, bb.Greedy(), store=tmp_path / "s.db").update(0, 6.0, start + 3)
    agent = bb.Agent(problem, bb.Uniform(), store=tmp_path / "s.db")
    assert agent.history().context.tolist() == [start + 3]
    assert agent.posterior.mean()["slope"][0] == pytest.approx(18 / 10, rel=1e-12)


@pytest.mark.slow
def test_a_simulation_takes_float32_only_where_that_is_harmless():
    near, far = (
        bb.simulate(offset_means(x), bb.Thompson(), horizon=50, runs=400) for x in (0, 1e8)
    )
    assert (near.attrs["precision"], far.attrs["precision"]) == ("float32", "float64")
    first, second = near.total_regret.values, far.total_regret.values
    assert abs(first.mean() - second.mean()) < 4 * np.hypot(first.std(), second.std()) / 20


def test_an_array_serves_the_user_in_float32_and_a_model_in_float64():
    prices = np.array([1e8 + 0.25, 1e8 + 0.5])
    before, after = (jax.jit(lambda i, k=k: k * jnp.asarray(prices)[i]) for k in (1, 2))
    assert before(0).dtype == np.float32

    def model(arm):
        rate = numpyro.sample("rate", dist.Beta(1, 1))
        y = numpyro.sample("y", dist.Bernoulli(rate))
        numpyro.deterministic("reward", y * jnp.asarray(prices)[arm])

    agent = bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Greedy())
    np.testing.assert_allclose(agent.posterior.rewards()["mean"], prices / 2, rtol=1e-12)
    assert before(1).dtype == after(1).dtype == jnp.ones(1).dtype == np.float32
