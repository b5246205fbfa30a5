"""Late outcomes, changing arms and propensities, in memory and in a store."""

import pickle
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from live.experiments import POLICIES, clicks, load, roads, slates
from scipy import integrate, stats

import bayesbandit as bb

FOUR = ("a", "b", "c", "d")


@pytest.fixture(params=["memory", "store"])
def make(request, tmp_path):
    store = tmp_path / "s.db" if request.param == "store" else None
    return lambda problem, policy, **more: bb.Agent(problem, policy, seed=0, store=store, **more)


def propensities(decisions):
    return {decision.action: round(decision.propensity, 6) for decision in decisions}


@pytest.mark.slow
def test_exact_propensities(make):
    agent = make(clicks(FOUR), bb.EpsilonGreedy(0.2))
    load(agent, a=(9, 10), b=(7, 10))
    assert propensities(agent.select_many(200)) == {"a": 0.85, "b": 0.05, "c": 0.05, "d": 0.05}
    made = agent.select_many(100, available=iter("bc"))
    assert propensities(made) == {"b": 0.9, "c": 0.1}
    assert made[0].propensity_method == "exact"
    assert abs(datetime.now(UTC) - made[0].time) < timedelta(minutes=10)
    np.testing.assert_allclose(agent.probabilities(available=["b", "c"]), [0, 0.9, 0.1, 0], 1e-6)


def test_estimated_propensities_are_those_of_their_time(make):
    agent = make(clicks(), bb.Thompson(), floor=0.1)
    load(agent, a=(12, 100), b=(18, 100))
    made = agent.select_many(200, available=["a", "b"])
    load(agent, a=(900, 1000))
    made = pickle.loads(pickle.dumps(made[::-1]))
    assert made[0].propensity_method == "estimated from 1000 repeated choices"
    b = np.array([x.propensity if x.action == "b" else 1 - x.propensity for x in made])
    chance = 0.1 + 0.8 * 0.879
    assert b.mean() == pytest.approx(chance, abs=4 * b.std() / 200**0.5 + 0.0005)
    assert stats.binomtest(sum(x.action == "b" for x in made), 200, chance).pvalue > 1e-4
    assert agent.decisions().propensity.tolist() == [x.propensity for x in made[::-1]]


def test_a_floor_holds_up_a_hopeless_arm():
    agent = bb.Agent(clicks(), bb.Greedy(), seed=0, floor=0.1)
    load(agent, a=(900, 1000))
    made = agent.select_many(2000)
    assert propensities(made) == {"a": 0.8, "b": 0.1, "c": 0.1}
    counts = [sum(x.action == arm for x in made) for arm in "abc"]
    assert stats.chisquare(counts, [1600, 200, 200]).pvalue > 1e-4
    for problem, floor in [(clicks(), 0.34), (clicks(), -1), (roads(), 0.01)]:
        with pytest.raises(bb.ModelError, match="floor"):
            bb.Agent(problem, bb.Thompson(), floor=floor)


@pytest.mark.parametrize(
    "policy",
    [*POLICIES[:2], *(pytest.param(x, marks=pytest.mark.slow) for x in POLICIES[2:])],
    ids=repr,
)
def test_every_policy_keeps_to_the_available_arms(policy):
    agent = bb.Agent(clicks(), policy, seed=0)
    load(agent, a=(9, 10), b=(2, 4), c=(1, 3))
    made = agent.select_many(20, available=["b", "c"])
    assert {decision.action for decision in made} <= {"b", "c"}
    assert 0 < made[-1].propensity <= 1
    assert agent.select(available=["c"]).propensity == pytest.approx(1)


def test_expiry(make, monkeypatch):
    agent = make(clicks(), bb.Thompson())
    old = agent.select_many(3)
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    new = agent.select()
    agent.observe(old[1].id, 1)
    assert agent.pending() == [old[0], old[2], new]
    with pytest.raises(bb.DataError, match="cannot give"):
        agent.expire(lambda decision: decision.id, older_than=0)
    assert agent.expire(0, older_than=timedelta(minutes=30)) == [0, 2]
    assert agent.decisions().status.tolist() == ["expired", "observed", "expired", "pending"]
    agent.observe(0, 0)
    with pytest.raises(bb.DataError, match="has expired"):
        agent.observe(0, 1)
    assert agent.history().id.tolist() == [1, 0, 2]


@pytest.mark.slow
def test_a_late_reward_for_a_retired_arm(make):
    agent = make(clicks(), bb.Thompson())
    load(agent, a=(3, 10), c=(1, 4))
    view, late = agent.posterior, agent.select(available=["b"])
    agent.retire("b")
    agent.rebuild(clicks(FOUR))
    agent.observe(late.id, 1)
    np.testing.assert_allclose(view.mean()["theta"], [4 / 12, 2 / 3, 2 / 6, 1 / 2], 1e-6)
    assert {decision.action for decision in agent.select_many(60)} == {"a", "c", "d"}
    assert (late.propensity, view.probability_best()["b"], agent.retired) == (1, 0, ("b",))
    for call, message in [
        (lambda: agent.select(available=["b"]), "No arm"),
        (lambda: agent.retire("a", "c", "d"), "No arm"),
        (lambda: agent.retire("e"), "'e' is not"),
        (lambda: agent.rebuild(clicks()), "'d' is not"),
    ]:
        with pytest.raises(bb.DataError, match=message):
            call()
    agent.restore("b")
    assert agent.select(available=["b"]).action == "b"


@pytest.mark.slow
@pytest.mark.parametrize("policy", [bb.UCB1(), bb.BayesUCB()], ids=repr)
def test_a_new_arm_is_tried(policy):
    agent = bb.Agent(clicks(), policy, seed=0)
    load(agent, a=(60, 100), b=(50, 100), c=(40, 100))
    agent.rebuild(clicks(FOUR))
    assert agent.select().action == "d"


@pytest.mark.slow
def test_slates_keep_to_the_arms_in_play(make):
    agent = make(slates(), bb.Thompson())
    agent.retire("a")
    made = agent.select_many(10, available=["a", "b", "d"])
    assert {decision.action for decision in made} == {("b", "d"), ("d", "b")}
    assert made[0].propensity == pytest.approx(0.5, abs=4 * 0.5 / 1000**0.5)
    with pytest.raises(bb.DataError, match="needs 2 arms, and 1"):
        agent.select(available=["a", "b"])
    table = pd.DataFrame({"top": ["c", "a"], "low": ["a", "b"], "y1": [1, 0], "y2": [0, 1]})
    agent.update_from(table, action=["top", "low"], y=["y1", "y2"])
    np.testing.assert_allclose(agent.posterior.mean()["theta"], [1 / 4, 2 / 3, 2 / 3, 1 / 2], 1e-6)


def test_expected_loss():
    agent = bb.Agent(clicks(), bb.Thompson())
    load(agent, a=(12, 100), b=(18, 100))
    a, b = stats.beta(13, 89), stats.beta(19, 83)
    best = integrate.quad(lambda x: 1 - a.cdf(x) * b.cdf(x), 0, 1)[0]
    losses, error = agent.posterior.expected_loss(available=["a", "b"]), 0.05 / 2**8.5
    np.testing.assert_allclose(losses, [best - a.mean(), best - b.mean(), np.nan], atol=4 * error)
