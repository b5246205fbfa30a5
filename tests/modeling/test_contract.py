"""Ordinary mistakes end in a message that says how to mend the model."""

import math

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, handlers, sample
from zoo import ARMS, CUBE, LADDER, K, delays, means, rates, y

import bayesbandit as bb

PRICES = [1.0, 2.0, 3.0, 4.0]


def python_if(arm):
    theta = rates()
    y(dist.Bernoulli(theta[0] if arm == 0 else theta[1]))


def two_outcomes(arm):
    theta = rates()
    sample("y_a", dist.Bernoulli(theta[arm]))
    sample("y_b", dist.Bernoulli(theta[arm]))


def unindexed_reward(arm):
    deterministic("reward", jnp.array(PRICES) * y(dist.Bernoulli(rates()[arm])))


def masked_prior(arm):
    with handlers.mask(mask=jnp.arange(K) > 0):
        theta = means()
    y(dist.Normal(theta[arm], 1))


def short_price_list(arm):
    deterministic("reward", jnp.array([1.0, 2.0])[arm] * y(dist.Bernoulli(rates()[arm])))


def short_in_branch(arm):
    theta = means(2)
    y(dist.Normal(jax.lax.cond(arm > 0, lambda: theta[arm], lambda: 0.0), 1))


def prior(law):
    return lambda arm: y(dist.Normal(sample("theta", law().expand([K]))[arm], 1))


MISTAKES = {
    "no outcome": (lambda arm: rates(), ARMS, "no outcome.*sample\\('y'"),
    "misnamed": (lambda arm: sample("obs", dist.Bernoulli(rates()[arm])), ARMS, "'obs'"),
    "takes y": (lambda arm, y=None: None, ARMS, "parameter named y"),
    "observed": (lambda arm: y(dist.Bernoulli(rates()[arm]), obs=1), ARMS, "no `obs`"),
    "no action": (lambda: None, ARMS, r"must be model\(action\)"),
    "wants context": (lambda arm, context: None, ARMS, "pass contexts="),
    "not a function": (dist.Beta(1, 1).mean, ARMS, "function of the action"),
    "python if": (python_if, ARMS, "theta\\[0\\] if arm.*jnp.where"),
    "numpy call": (lambda x: y(dist.Normal(np.dot(x, means()), 1)), CUBE, "jax.numpy"),
    "numpy index": (lambda a: y(dist.Normal(means()[a], np.array(PRICES)[a])), ARMS, "jnp.asarray"),
    "list index": (lambda a: y(dist.Normal(means()[a], PRICES[a])), ARMS, "jnp.asarray"),
    "dict lookup": (lambda a: y(dist.Normal(means()[a], {0: 1}[a])), ARMS, "not its label"),
    "math": (lambda a: y(dist.Normal(math.exp(means()[a]), 1)), ARMS, "jax.numpy"),
    "boolean index": (lambda p: y(dist.LogNormal(delays()[p], 1)), LADDER, "mask\\(path\\)"),
    "scalar prior": (lambda a: y(dist.Bernoulli(sample("p", dist.Beta(1, 1))[a])), ARMS, "expand"),
    "wrong length": (lambda x: y(dist.Normal(x @ means(3), 1)), CUBE, "Check the shapes"),
    "not indexed": (lambda arm: y(dist.Bernoulli(rates())), ARMS, r"theta\[arm\]"),
    "too few edges": (lambda p: y(dist.Normal(means(3), 1)), LADDER, "each of the 6 edges"),
    "too many arms": (
        lambda a: y(dist.Bernoulli(rates()[a])),
        bb.Arms(9),
        "action 4,.*out of range",
    ),
    "take": (lambda a: y(dist.Bernoulli(jnp.take(rates(), a))), bb.Arms(9), "out of range"),
    "short table": (short_price_list, ARMS, "action 2,.*out of range"),
    "short in branch": (short_in_branch, ARMS, "out of range"),
    "prior by arm": (
        lambda a: y(dist.Normal(sample("m", dist.Normal(1.0 * a, 1)), 1)),
        ARMS,
        "prior of 'm' depends on the action",
    ),
    "two outcomes": (two_outcomes, ARMS, "deterministic\\('reward'"),
    "vector reward": (unindexed_reward, ARMS, "Index it by the arm"),
    "twice": (lambda arm: (rates(), rates()), ARMS, "Two sites are named 'theta'"),
    "param": (
        lambda a: y(dist.Normal(means()[a], numpyro.param("s", 1.0))),
        ARMS,
        "Give it a prior",
    ),
    "nothing unknown": (lambda arm: y(dist.Bernoulli(0.5)), ARMS, "no unknown parameter"),
    "masked prior": (masked_prior, ARMS, "proper prior"),
    "hidden mask": (
        lambda a: y(dist.Normal(0, 1).mask(means()[a] > 0)),
        ARMS,
        "mask of 'y' depends on 'theta'",
    ),
    "scale 0": (prior(lambda: dist.Normal(0, 0.0)), ARMS, "'theta' is degenerate: `scale`"),
    "scale inf": (prior(lambda: dist.Normal(0, np.inf)), ARMS, "'theta' is degenerate"),
    "scale nan": (prior(lambda: dist.Normal(0, np.nan)), ARMS, "'theta' is degenerate"),
    "log of 0": (prior(lambda: dist.LogNormal(jnp.log(0.0), 1)), ARMS, "degenerate: `loc`"),
    "beta of 0": (prior(lambda: dist.Beta(0.0, 1)), ARMS, "'theta' is degenerate"),
    "not definite": (
        lambda a: y(dist.Normal(sample("t", dist.MultivariateNormal(0, 1 - np.eye(K)))[a], 1)),
        ARMS,
        "'t' is degenerate",
    ),
    "no noise": (lambda a: y(dist.Normal(means()[a], 1.0 * a)), ARMS, "action 0 .*`scale`"),
    "label in if": (lambda a: y(dist.Normal(means()[a], 1 if a == "b" else 2)), ARMS, "with 'b'"),
    "label in where": (
        lambda a: y(dist.Normal(means()[a], jnp.where(a != "b", 1, 2))),
        ARMS,
        "not its label",
    ),
    "label in list": (lambda a: y(dist.Normal(means()[a], 1 + (a in ["b"]))), ARMS, "with 'b'"),
    "not called": (bb.models.beta_bernoulli, ARMS, r"Call it.*beta_bernoulli\(...\)"),
    "float index": (lambda a: y(dist.Normal(means()[a / 1], 1)), ARMS, r"astype\(int\)"),
    "logits": (lambda a: y(dist.Bernoulli(means()[a] - 9)), ARMS, "logits="),
    "labels for actions": (lambda a: None, ["a", "b"], "bb.Arms"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_explained(name):
    model, actions, advice = MISTAKES[name]
    with pytest.raises(bb.ModelError, match=advice):
        bb.Problem(model, actions)


def revenue(arm):
    return jnp.array(PRICES)[arm] * y(dist.Bernoulli(rates()[arm]))


def stating(prices):
    def model(arm):
        theta = rates()
        deterministic("reward", jnp.array(PRICES)[arm] * y(dist.Bernoulli(theta[arm])))
        deterministic("expected_reward", jnp.array(prices)[arm] * theta[arm])

    return model


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (revenue, "what the model returns is not used"),
        (lambda arm: deterministic("rewards", revenue(arm)), "the site 'rewards' is not used"),
        (stating([1, 1, 1, 1]), "action 3 .* Policies follow the first"),
    ],
)
def test_a_reward_that_would_be_ignored_gives_a_warning(model, advice):
    with pytest.warns(bb.BanditWarning, match=advice):
        bb.Problem(model, ARMS)


def test_the_problem_says_where_its_reward_comes_from():
    for model, source in [
        (stating(PRICES), "stated by the model"),
        (lambda arm: deterministic("reward", revenue(arm)), "derived from 'reward'"),
        (lambda arm: y(dist.Bernoulli(rates()[arm])), "derived from 'y'"),
    ]:
        assert source in repr(bb.Problem(model, ARMS))


def test_a_context_that_indexes_out_of_range_is_refused():
    def model(arm, group):
        y(dist.Bernoulli(sample("theta", dist.Beta(1, 1).expand([2, K]))[group, arm]))

    groups = np.zeros(100, int)
    groups[37] = 2
    with pytest.raises(bb.ModelError, match="context 2, the model indexes"):
        bb.Problem(model, ARMS, contexts=groups)
    agent = bb.Agent(bb.Problem(model, ARMS, contexts=[0, 1]), bb.Greedy())
    for attempt in (lambda: agent.select(2), lambda: agent.update(0, 1, 2)):
        with pytest.raises(bb.DataError, match="out of range"):
            attempt()


def test_later_changes_to_a_closure_have_no_effect():
    noise = np.ones(K)
    problem = bb.Problem(lambda a: y(dist.Normal(means()[a], jnp.asarray(noise)[a])), ARMS)
    assert cloudpickle.loads(cloudpickle.dumps(problem)).fingerprint == problem.fingerprint
    noise[:] = 100
    agent = bb.Agent(problem, bb.Greedy())
    agent.update(0, 1.0)
    assert agent.posterior.std()["theta"][0] == pytest.approx((1 + 1.5**-2) ** -0.5)
    with pytest.raises(bb.ModelError, match="has changed"):
        cloudpickle.loads(cloudpickle.dumps(problem))


@pytest.mark.parametrize("labels", [0, [], "abc", {"a", "b"}, ["a", "a"], [[1]], [np.nan], 2.5])
def test_unusable_labels_are_refused(labels):
    with pytest.raises(bb.ModelError):
        bb.Arms(labels)
