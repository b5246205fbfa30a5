"""Problems and helpers for the tests of stores. The stores in version_1/ were made on these."""

import sqlite3
from contextlib import closing
from functools import cache

import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandit as bb

ODD_LABELS = ("1", 1, ("size", 2.5), "=1+1'); DROP TABLE log; --", "größe")
FEATURES = np.array([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])
POLICIES = [
    bb.Thompson(),
    bb.EXP3(),
    bb.UCB1(),
    bb.Greedy(),
    bb.EpsilonGreedy(0.2),
    bb.Uniform(),
    bb.BayesUCB(),
    bb.PosteriorUCB(1.0),
    bb.LevelSetUCB(1.0, "box"),
    bb.KLUCB(),
    bb.OSSB(),
    bb.Gittins(0.5),
    bb.BayesOptimal(discount=0.5),
    bb.TopTwoThompson(),
    bb.InformationDirected(),
]


@cache
def clicks(labels=("a", "b", "c"), a=1.0, half_life=None):
    model = bb.models.beta_bernoulli(len(labels), a=a)
    return bb.Problem(model, bb.Arms(labels), half_life=half_life)


@cache
def campaign():
    def model(arm, context):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([len(ODD_LABELS)]))
        sold = numpyro.sample("y", dist.Binomial(context["shown"], theta[arm]))
        numpyro.deterministic("reward", sold * context["price"])

    contexts = {"shown": np.array([5, 20]), "price": np.array([1.0, 2.5])}
    return bb.Problem(model, bb.Arms(ODD_LABELS), contexts=contexts)


@cache
def roads():
    paths = bb.Paths(nx.MultiGraph([("s", 1), ("s", 1), ("t", 1), ("s", "t")]), "s", "t")

    def model(path):
        theta = numpyro.sample("theta", dist.Gamma(3.0, 3.0).expand([paths.size]))
        numpyro.sample("y", dist.Exponential(theta))

    return bb.Problem(model, paths)


@cache
def logistic(nuts=False):
    sampler = bb.NUTS(chains=2, warmup=100, draws=200) if nuts else bb.SMC(particles=32)
    return bb.Problem(bb.models.logistic(FEATURES), bb.Arms(3), inference=sampler)


@cache
def slates():
    def model(slate):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([4]))
        numpyro.sample("y", dist.Bernoulli(theta[slate]))

    return bb.Problem(model, bb.Slates(["a", "b", "c", "d"], 2))


@cache
def square():
    def model(x):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(jnp.dot(x, theta), 1))

    return bb.Problem(model, bb.Polytope(np.r_[np.eye(2), -np.eye(2)], [0.1, 0.7, 0.3, 1.1]))


@cache
def baskets():
    def model(arm):
        rate = numpyro.sample("rate", dist.Beta(1, 1).expand([2]))
        size = numpyro.sample("size", dist.Normal(0, 1).expand([2]))
        bought = numpyro.sample("y_bought", dist.Bernoulli(rate[arm]))
        basket = numpyro.sample("y_basket", dist.Normal(size[arm], 1).mask(bought == 1))
        numpyro.deterministic("reward", bought * basket)

    return bb.Problem(model, bb.Arms(2))


@cache
def visits():
    def model(arm, context):
        rate = numpyro.sample("rate", dist.Gamma(2, 1).expand([2, 2]))
        numpyro.sample("y", dist.Poisson(context["hours"] * rate[context["site"], arm]))

    return bb.Problem(model, bb.Arms(2), contexts={"site": [0, 1], "hours": [1.0, 2.0]})


class Clock:
    def __init__(self, time=0.0):
        self.time = time

    def __call__(self):
        return self.time


def click(decision):
    """An outcome that depends only on the decision, so that any process can give it."""
    return int(np.random.default_rng(decision.id).random() < 0.3 + 0.3 * (decision.action == "b"))


def play(agent, rounds, outcome=click):
    """Some rounds in which each outcome comes a round late; gives the decisions' records."""
    made = []
    for _ in range(rounds):
        late, decision = agent.pending(), agent.select()
        made.append((decision.id, str(decision.action), decision.propensity))
        for earlier in late:
            agent.observe(earlier.id, outcome(earlier))
    return made


def load(agent, **counts):
    """Successes and trials, by arm."""
    table = pd.DataFrame([(arm, *x) for arm, x in counts.items()], columns=["arm", "y", "n"])
    agent.update_from(table, action="arm", y="y", trials="n")


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()
