"""The table in docs/policies.md: which policy suits which problem."""

import warnings
from functools import cache

import cvxpy as cp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb
from bayesbandit.policies.base import check_policy


def clicks(slate):
    rate = numpyro.sample("rate", dist.Beta(1, 1).expand([4]))
    numpyro.sample("y", dist.Bernoulli(rate[slate]))


def roads(stages):
    bridge = bb.models.binomial_bridge(stages)
    return bb.Problem(bb.models.lognormal_delays(bridge), bridge)


def ball():
    x = cp.Variable(2)
    return bb.Problem(bb.models.gaussian_linear(2), bb.Region(x, [cp.norm(x) <= 1]))


PROBLEMS = {
    "coins": lambda: bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3)),
    "sampled": lambda: bb.Problem(bb.models.logistic(np.eye(2)), bb.Arms(2)),
    "slates": lambda: bb.Problem(clicks, bb.Slates(4, 2)),
    "few routes": lambda: roads(4),
    "many routes": lambda: roads(12),
    "ball": ball,
}
# By problem: accepted (y), accepted as heuristic (h), or refused (-).
TABLE = {
    "yyyyyy": [bb.Thompson(), bb.Uniform(), bb.Greedy(), bb.EpsilonGreedy(0.1)],
    "yyyyyh": [bb.BayesUCB(), bb.PosteriorUCB(1), bb.LevelSetUCB(1, "box")],
    "yy-yhh": [bb.LevelSetUCB(1)],
    "yyyy--": [bb.TopTwoThompson(), bb.InformationDirected()],
    "yy----": [bb.UCB1(), bb.KLUCB(), bb.DecayingEpsilon(0.5), bb.EXP3(), bb.OSSB()],
    "y-----": [bb.Gittins(0.5), bb.BayesOptimal(5)],
}


@cache
def problem(name):
    return PROBLEMS[name]()


def verdict(policy, name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_policy(policy, problem(name))
        except bb.ModelError as error:
            return "-" if type(policy).__name__ in str(error) else str(error)
    return "h" if any("heuristic" in str(warning.message) for warning in caught) else "y"


@pytest.mark.slow
def test_each_pairing_is_accepted_flagged_or_refused():
    for row, policies in TABLE.items():
        for policy in policies:
            assert "".join(verdict(policy, name) for name in PROBLEMS) == row, policy


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is heuristic")
@pytest.mark.parametrize(
    ("policy", "name"),
    [
        (bb.LevelSetUCB(1), "sampled"),
        (bb.KLUCB(), "sampled"),
        (bb.LevelSetUCB(1, "box"), "slates"),
        (bb.LevelSetUCB(1), "many routes"),
        (bb.LevelSetUCB(1), "ball"),
        (bb.LevelSetUCB(1, "box"), "ball"),
    ],
    ids=str,
)
def test_unusual_pairings_learn(policy, name):
    policies = {"policy": policy, "uniform": bb.Uniform()}
    total = bb.simulate(problem(name), policies, horizon=60, runs=16)["total_regret"].to_pandas()
    gain = total.loc["uniform"] - total.loc["policy"]
    assert gain.mean() > 2 * gain.sem()
