"""Evaluation from the logs of an agent that learnt, and of differences."""

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.analysis.offline.adaptive import by_arm
from bayesbandit.analysis.offline.logs import read_log

NAMES = {"action": "arm", "y": "y", "propensity": "p"}
pytestmark = pytest.mark.filterwarnings("ignore:Poor overlap")


def fickle_log(seed, rounds=300):
    """Two arms of rate 0.5. After 20 rounds the leader gets 98%, which biases the plain means."""
    rng = np.random.default_rng(seed)
    y, arm, p = rng.random(rounds) < 0.5, rng.integers(2, size=rounds), np.full(rounds, 0.5)
    leader, stray = int(y[:20] @ (2 * arm[:20] - 1) > 0), rng.random(rounds - 20) < 0.02
    arm[20:], p[20:] = np.where(stray, 1 - leader, leader), np.where(stray, 0.02, 0.98)
    return pd.DataFrame({"arm": arm, "y": y, "p": p})


@pytest.mark.slow
def test_intervals_cover_and_the_sequence_survives_peeking():
    covered, erred, count = [], [], 200
    for frame in map(fickle_log, range(count)):
        logs = (read_log(frame[:n], trials=None, others=[], **NAMES) for n in (20, 50, 100, 300))
        found = [by_arm(x, np.array([1, 0]), frame.arm.to_numpy()[: len(x.y)], 0.95) for x in logs]
        general = bb.offline.evaluate(frame, {0: 1}, baseline={1: 1}, adaptive=True, **NAMES)
        covered.append(
            [
                found[-1]["dr"].lower <= 0.5 <= found[-1]["dr"].upper,
                *(general.lower * general.upper <= 0),
            ]
        )
        erred.append(any(not x["sequence"].lower <= 0.5 <= x["sequence"].upper for x in found))
    slack = 3 * (0.05 * 0.95 / count) ** 0.5
    assert np.mean(covered, 0).min() > 0.95 - slack and np.mean(erred) < 0.05 + slack


def test_an_agents_log_is_weighed_by_the_roots_of_its_propensities():
    agent = bb.Agent(
        bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2)), bb.Thompson(), seed=0, floor=0.1
    )
    rng = np.random.default_rng(0)
    for _ in range(10):
        for made in agent.select_many(60):
            agent.observe(made.id, rng.random() < [0.2, 0.6][made.action])
    log = agent.decisions()
    means = [np.average(x.reward, weights=x.propensity**-0.5) for _, x in log.groupby("action")]
    own, gain = (
        bb.offline.evaluate(agent, {0: 1}),
        bb.offline.evaluate(agent, {1: 1}, baseline={0: 1}),
    )
    assert own.value["dr"] == pytest.approx(means[0]) and gain.value["dr"] == pytest.approx(
        means[1] - means[0]
    )
    assert (
        (gain.lower < 0.4).all()
        and (gain.upper > 0.4).all()
        and gain.lower[["dr", "sequence"]].min() > 0
    )
    assert [*bb.offline.evaluate(agent, {0: 1}, adaptive=False).index] == ["ipw", "snipw", "dr"]


def test_shared_noise_cancels_in_a_difference():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"arm": (arm := rng.integers(2, size=4000)), "y": rng.normal(arm), "p": 0.5})
    found = bb.offline.evaluate(log, {0: 0.4, 1: 0.6}, baseline={0: 0.5, 1: 0.5}, **NAMES)
    error = 0.2 / 4000**0.5
    np.testing.assert_allclose(found.value, 0.1, atol=4 * 1.25 * error)
    assert found.upper["dr"] - found.lower["dr"] == pytest.approx(2 * 1.96 * error, rel=0.05)


def test_a_difference_does_not_depend_on_where_rewards_start():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"arm": (arm := rng.integers(2, size=500)), "y": rng.normal(arm), "p": 0.5})
    near, far = (
        bb.offline.evaluate(x, {1: 1}, baseline={0: 1}, adaptive=True, **NAMES).loc["dr"]
        for x in (log, log.assign(y=log.y + 1000))
    )
    assert far.value == pytest.approx(near.value) and far.upper - far.lower < 1


def test_rounds_in_which_an_arm_was_not_on_offer_may_have_paid_anything():
    agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2)), bb.Uniform(), seed=0)
    for available, rate in (([1], 0.1), (None, 0.7)):
        made = agent.select_for(np.zeros(500), available=available)
        agent.observe_many(made.id, np.random.default_rng(0).random(500) < rate)
    table = bb.offline.evaluate(agent, {0: 1}, baseline={1: 1})
    assert (table.lower < 0).all() and (table.upper > 0).all()
