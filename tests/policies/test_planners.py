"""The Gittins and Bayes-optimal policies."""

import pickle

import cloudpickle
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb

PRIORS = [(1, 1), (6.5, 4)]
A, B = np.array(PRIORS).T
PROBLEM = bb.Problem(bb.models.beta_bernoulli(2, a=A, b=B), bb.Arms(2))


def expected_best():
    from scipy import integrate, stats

    return integrate.quad(lambda x: 1 - stats.beta.cdf(x, A, B).prod(), 0, 1)[0]


@pytest.mark.slow
def test_bayes_optimal_earns_its_value_and_no_policy_earns_more():
    policies = {"optimal": bb.BayesOptimal(12), "gittins": bb.Gittins(0.8), "greedy": bb.Greedy()}
    regret = bb.simulate(PROBLEM, policies, horizon=12, runs=20_000)["total_regret"].to_pandas().T
    least = 12 * expected_best() - bb.bayes_optimal_value(PRIORS, horizon=12)
    assert regret["optimal"].mean() == pytest.approx(least, abs=4 * regret["optimal"].sem())
    assert (regret.mean() > least - 4 * regret.sem()).all()
    assert regret["greedy"].mean() > least + 4 * regret["greedy"].sem()


@pytest.mark.slow
def test_gittins_earns_the_discounted_value():
    result = bb.simulate(PROBLEM, bb.Gittins(0.8), horizon=50, runs=20_000, trajectories=True)
    regret = result["run_regret"].values[0] @ 0.8 ** np.arange(50)
    least = 5 * expected_best() - bb.bayes_optimal_value(PRIORS, discount=0.8)
    assert regret.mean() == pytest.approx(least, abs=4 * regret.std() / np.sqrt(len(regret)))


def test_arms_are_matched_to_their_own_priors():
    def misses(arm):
        theta = numpyro.sample("theta", dist.Beta(jnp.array([4.0, 9, 1]), jnp.array([6.5, 1, 1])))
        numpyro.sample("y", dist.Bernoulli(1 - theta[2 - 2 * arm]))

    agent = bb.Agent(bb.Problem(misses, bb.Arms(2)), bb.Gittins(0.8), seed=0)
    a, b = A.copy(), B.copy()
    for y in np.random.default_rng(0).integers(2, size=25):
        decision = agent.select()
        assert decision.action == bb.gittins_index(a, b, 0.8).argmax()
        agent.observe(decision.id, y)
        (a if y else b)[decision.action] += 1
    assert (a + b > A + B).all()


def test_the_plan_honours_availability_and_the_rounds_left():
    agent = bb.Agent(PROBLEM, bb.BayesOptimal(40), seed=0)
    assert agent.select().action == 0  # The worse mean, but more to learn.
    assert agent.select(available=[1]).action == 1
    for y in [1, 1, 0] * 13:
        agent.update(1, y)
    assert agent.select().action == 1


@pytest.mark.slow
def test_a_worker_builds_the_table_for_itself():
    from bayesbandit.simulation.job import Job

    job = Job(PROBLEM, {"plan": bb.BayesOptimal(12)}, 12, 50, 0).narrowed()
    there = pickle.loads(cloudpickle.dumps(job)).prepare().run("plan", 0).per_run["total_regret"]
    here = bb.simulate(PROBLEM, job.policies, horizon=12, runs=50)["total_regret"]
    np.testing.assert_array_equal(there, here[0])


@pytest.mark.parametrize(
    ("outcome", "reason"),
    [
        (lambda p, arm: numpyro.sample("y", dist.Bernoulli(p[arm // 2])), "shares its rate"),
        (lambda p, arm: numpyro.sample("y", dist.Binomial(2, p[arm])), "one Bernoulli trial"),
        (lambda p, arm: numpyro.sample("y", dist.Bernoulli(p[arm] * p[0])), "the posterior is"),
        (
            lambda p, arm: numpyro.deterministic(
                "reward", (1 + arm) * numpyro.sample("y", dist.Bernoulli(p[arm]))
            ),
            "reward of arm 1",
        ),
    ],
)
def test_other_models_are_refused(outcome, reason):
    def model(arm):
        outcome(numpyro.sample("theta", dist.Beta(1, 1).expand([3])), arm)

    problem = bb.Problem(model, bb.Arms(3))
    for policy in (bb.Gittins(0.8), bb.BayesOptimal(5)):
        with pytest.raises(bb.ModelError, match=reason):
            bb.Agent(problem, policy)


def test_limits_are_stated():
    with pytest.raises(bb.ModelError, match="42,084,793,751 states"):
        bb.Agent(PROBLEM, bb.BayesOptimal(horizon=1000))
    for settings in ({}, {"discount": 1}, {"horizon": 2.5}, {"horizon": 0}):
        with pytest.raises(bb.ModelError):
            bb.BayesOptimal(**settings)
