from functools import cache

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import zoo

import bayesbandit as bb

POLICIES = {
    "thompson": bb.Thompson(),
    "greedy": bb.Greedy(),
    "epsilon 0.05": bb.EpsilonGreedy(0.05),
    "bayes-ucb": bb.BayesUCB(),
}
MEANS = np.linspace(0.05, 0.95, 10)


@cache
def bernoulli():
    return bb.Problem(bb.models.beta_bernoulli(10), bb.Arms(10))


@cache
def bridge(model="lognormal_delays"):
    paths = bb.models.binomial_bridge(20)
    return bb.Problem(getattr(bb.models, model)(paths), paths)


def assert_matches(result, entry):
    last = result.isel(policy=0, round=-1)
    pairs = [("cumulative_regret", entry["cumulative_regret"], entry["se"])]
    pairs += [("ratio_to_optimal", entry["ratio"], entry["ratio_se"])] if "ratio" in entry else []
    for name, value, error in pairs:
        assert abs(last[name] - value) < 4 * np.hypot(last[f"{name}_se"], error)


@pytest.mark.slow
@pytest.mark.parametrize("name", POLICIES)
def test_bernoulli_regret(reference, name):
    result = bb.simulate(bernoulli(), POLICIES[name], horizon=1000, runs=512)
    assert_matches(result, reference["regret"]["bernoulli"][name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["thompson", "greedy", "epsilon 0.05"])
def test_bridge_regret(reference, name):
    result = bb.simulate(bridge(), POLICIES[name], horizon=500, runs=256)
    assert_matches(result, reference["regret"]["bridge"][name])


@pytest.mark.slow
def test_weather_regret(reference):
    entries = reference["regret"]["bridge with weather"]
    wrong = bb.simulate(
        bridge(), bb.Thompson(), horizon=500, runs=256, truth=bridge("weather").model
    )
    assert_matches(wrong, entries["thompson, independent model"])
    right = bb.simulate(bridge("weather"), bb.Thompson(), horizon=500, runs=24)
    assert_matches(right, entries["thompson, weather model"])


def test_summaries_are_those_of_the_trajectories():
    result = bb.simulate(
        bernoulli(),
        bb.Uniform(),
        horizon=1500,
        runs=150,
        params={"theta": MEANS},
        trajectories=True,
    ).sel(policy="Uniform")
    regret = 0.95 - MEANS[result["action"]]
    np.testing.assert_allclose(result["run_regret"], regret, atol=1e-6)
    np.testing.assert_allclose(result["total_regret"], regret.sum(1), rtol=1e-6)
    for name, values in (("regret", regret), ("cumulative_regret", regret.cumsum(1))):
        np.testing.assert_allclose(result[name], values.mean(0), rtol=1e-6)
        np.testing.assert_allclose(
            result[f"{name}_se"], values.std(0, ddof=1) / 150**0.5, rtol=1e-5
        )
    assert abs(regret.mean() - 0.45) < 4 * regret.std() / regret.size**0.5


def test_a_run_depends_only_on_the_seed_and_its_place():
    def totals(policies, runs, seed=3):
        return bb.simulate(bernoulli(), policies, horizon=30, runs=runs, seed=seed)["total_regret"]

    many = totals({"other": bb.Greedy(), "a": bb.Thompson(), "b": bb.Thompson()}, 200)
    np.testing.assert_array_equal(many.sel(policy="a"), many.sel(policy="b"))
    np.testing.assert_array_equal(totals(bb.Thompson(), 5)[0], many.sel(policy="a")[:5])
    assert not np.any(totals(bb.Thompson(), 5, seed=4)[0].to_numpy() == many.sel(policy="a")[:5])


@pytest.mark.slow
def test_regret_is_against_each_rounds_best_action():
    def swapping(arm, t):
        numpyro.sample("y", dist.Bernoulli(jnp.where(t <= 5, MEANS, MEANS[::-1])[arm]))

    result = bb.simulate(
        bernoulli(), bb.Uniform(), horizon=10, runs=4, truth=swapping, trajectories=True
    )
    arms = result["action"].to_numpy()
    earned = np.where(result["round"] <= 5, MEANS[arms], MEANS[::-1][arms])
    np.testing.assert_allclose(result["run_regret"], 0.95 - earned, atol=1e-6)


@pytest.mark.slow
def test_contexts_are_drawn_and_learnt():
    def model(arm, group):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([2, 2]))
        numpyro.sample("y", dist.Bernoulli(theta[group, arm]))

    problem = bb.Problem(model, bb.Arms(2), contexts=[0, 1, 1, 1])
    params = {"theta": [[1.0, 0.0], [0.0, 1.0]]}
    result = bb.simulate(
        problem, bb.Greedy(), horizon=40, runs=64, params=params, trajectories=True
    )
    assert result["total_regret"].max() <= 2  # One mistake for each group, at most.
    assert abs(result["action"].mean() - 0.75) < 4 * np.sqrt(0.75 * 0.25 / (40 * 64)) + 1 / 40


@pytest.mark.slow
def test_a_truth_may_charge_for_a_link_that_the_model_thinks_free():
    paths = bb.Paths(nx.DiGraph([(0, 1), (0, 2), (1, 2)]), 0, 2)
    problem = bb.Problem(bb.models.lognormal_delays(paths, mean=[0, 5, 1], spread=0.01), paths)
    truth, theta = bb.models.lognormal_delays(paths), {"theta": [7.0, 5.0, 1.0]}
    result = bb.simulate(problem, bb.Greedy(), horizon=20, runs=2, truth=truth, params=theta)
    np.testing.assert_allclose(result["regret"], 3, rtol=1e-5)
    np.testing.assert_allclose(result["ratio_to_optimal"], 8 / 5, rtol=1e-5)


@pytest.mark.slow
def test_linear_thompson_on_a_polytope_matches_plain_numpy():
    problem = bb.Problem(bb.models.gaussian_linear(4), zoo.CUBE)
    ours = bb.simulate(problem, bb.Thompson(), horizon=30, runs=512)["total_regret"][0].to_numpy()
    rng, theirs = np.random.default_rng(0), np.zeros(2000)
    theta = rng.normal(size=(2000, 4, 1))
    precision, shift = np.tile(np.eye(4), (2000, 1, 1)), np.zeros_like(theta)
    for _ in range(30):
        jitter = np.linalg.cholesky(precision) @ rng.normal(size=theta.shape)
        x = np.sign(np.linalg.solve(precision, shift + jitter))
        theirs += (np.abs(theta) - x * theta).sum((1, 2))
        precision += x @ x.mT
        shift += x * (x.mT @ theta + rng.normal(size=(2000, 1, 1)))
    error = np.hypot(ours.std() / 512**0.5, theirs.std() / 2000**0.5)
    assert abs(ours.mean() - theirs.mean()) < 4 * error


@pytest.mark.slow
def test_a_schedule_may_be_plain_python():
    policies = {
        "python": bb.EpsilonGreedy(lambda t: min(1, 4 / t)),
        "traced": bb.EpsilonGreedy(lambda t: 4 / t),
    }
    totals = bb.simulate(bernoulli(), policies, horizon=20, runs=64)["total_regret"]
    np.testing.assert_array_equal(totals[0], totals[1])


def gaussian(arm):
    numpyro.sample("y", dist.Normal(0.5, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 0}, "horizon"),
        ({"runs": 2.5}, "runs"),
        ({"delay": -1}, "delay"),
        ({"policies": bb.Thompson}, r"write Thompson\(\)"),
        ({"policies": [bb.Thompson()]}, "dict"),
        ({"params": {"p": MEANS}}, "parameters are"),
        ({"params": {"theta": [0.5]}}, "shape"),
        ({"params": {"theta": 1.5}}, "invalid arguments"),
        ({"truth": gaussian}, "cannot give"),
        ({"truth": lambda arm: zoo.summed(dist.Bernoulli(MEANS))}, "observes 'y'"),
        ({"truth": lambda arm, t: zoo.y(dist.Bernoulli(jnp.asarray(MEANS)[t]))}, "out of range"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    arguments = {"policies": bb.Uniform(), "horizon": 12, "runs": 2} | settings
    with pytest.raises(bb.ModelError, match=message):
        bb.simulate(bernoulli(), **arguments)


def test_a_second_simulation_compiles_nothing():
    events = []

    def listen(event, *_, **__):
        events.append(event)

    bb.simulate(bernoulli(), bb.EpsilonGreedy(0.05), horizon=20, runs=8)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        bb.simulate(bernoulli(), bb.EpsilonGreedy(0.2), horizon=30, runs=200, seed=1)
        assert not [x for x in events if "mlir" in x]
        jax.jit(lambda x: x).lower(0)
        assert [x for x in events if "mlir" in x]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
