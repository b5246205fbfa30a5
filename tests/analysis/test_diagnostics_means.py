"""`check` tells a wrong mean from the faults that it mimics, and from those that mimic it."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats

import bayesbandit as bb

ROUNDS = 600
CONTEXTS = {"x": dist.Normal(0, 1), "shop": np.arange(4)}


def line(arm, context):
    """A line in x for each arm, whatever the shop."""
    w = numpyro.sample("w", dist.Normal(0, 1).expand([2, 2]))
    numpyro.sample("y", dist.Normal(w[arm, 0] + w[arm, 1] * context["x"], 1))


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(line, bb.Arms(2), contexts=CONTEXTS)


def visits(rng, order=None):
    """Rounds with the right mean, sorted by a column if one is named."""
    log = pd.DataFrame({"arm": rng.integers(2, size=ROUNDS), "x": rng.normal(size=ROUNDS)})
    log["shop"] = rng.integers(4, size=ROUNDS)
    log = log.sort_values(order, ignore_index=True) if order else log
    return log.assign(y=0.3 * log.arm + 0.5 * log.x, late=np.arange(ROUNDS) >= ROUNDS / 2)


def checked(problem, log, **settings):
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    agent.update_from(log, action="arm", y="y", context=[*CONTEXTS])
    return bb.diagnostics.check(agent, **settings)


def report_on(problem, error, order=None, seed=0):
    rng = np.random.default_rng(seed)
    log = visits(rng, order)
    return checked(problem, log.assign(y=log.y + error(rng, log)))


def greedy_log(rng, rounds=200):
    """Greedy play of `line`, whose actions depend on its earlier errors as much as any can."""
    w, precision, sums, log = (
        rng.normal(size=(2, 2)),
        np.stack([np.eye(2)] * 2),
        np.zeros((2, 2)),
        [],
    )
    for x in rng.normal(size=rounds):
        features = np.array([1, x])
        arm = (np.linalg.solve(precision, sums[..., None])[..., 0] @ features).argmax()
        y = rng.normal(w[arm] @ features)
        precision[arm] += np.outer(features, features)
        sums[arm] += y * features
        log.append((arm, x, rng.integers(4), y))
    return pd.DataFrame(log, columns=["arm", "x", "shop", "y"])


@pytest.mark.slow
def test_adaptive_play_in_contexts_keeps_the_rate_of_false_alarms(problem):
    logs, level, rng = 30, 0.2, np.random.default_rng(0)
    reports = [checked(problem, greedy_log(rng), seed=i, level=level) for i in range(logs)]
    assert stats.binom.sf(sum(not x.ok for x in reports) - 1, logs, level) > 0.01
    alarms = sum(x["mean"].status != "ok" for x in reports)
    assert stats.binom.sf(alarms - 1, logs, level / 5) > 0.01


WRONG = {
    "curve": (lambda rng, log: rng.normal(0.7 * (log.x**2 - 1)), "x"),
    "category": (lambda rng, log: rng.normal(2.0 * (log.shop == 2)), "shop"),
    "interaction": (lambda rng, log: rng.normal((log.arm - 0.5) * (log.shop - 1.5) * 2), "shop"),
}


@pytest.mark.slow
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_mean_is_named_alone_in_any_order_of_the_log(problem, name, in_order):
    error, column = WRONG[name]
    report = report_on(problem, error, column if in_order else None)
    assert report.problems == ("mean",)
    assert repr(column) in report["mean"].details["where"]
    assert "context" in report["mean"].suggestion


OTHER = {
    "step": (lambda rng, log: rng.normal(1.5 * log.late), "drift"),
    "wide": (lambda rng, log: rng.normal(0, 2, ROUNDS), "dispersion"),
    "wide in one shop": (lambda rng, log: rng.normal(0, 1 + 3 * (log.shop == 1)), "dispersion"),
    "student": (lambda rng, log: rng.standard_t(2.5, ROUNDS) * 0.85, "tails"),
}


@pytest.mark.parametrize("name", OTHER)
def test_other_faults_are_not_put_down_to_the_mean(problem, name):
    error, fault = OTHER[name]
    report = report_on(problem, error)
    assert report[fault].status != "ok" and report["mean"].status != "problem"


def test_a_wrong_mean_and_drift_are_both_named(problem):
    report = report_on(problem, lambda rng, log: rng.normal(2.0 * (log.shop == 2) + 2 * log.late))
    assert {"mean", "drift"} <= set(report.problems)


def test_a_wrong_mean_does_not_excuse_noise_that_is_far_too_wide(problem):
    report = report_on(problem, lambda rng, log: rng.normal(3.0 * (log.shop == 2), 3))
    assert {"mean", "dispersion"} <= set(report.problems)


@pytest.mark.slow
def test_totals_that_differ_by_arm_are_not_overdispersion():
    def one_rate(arm):
        numpyro.sample("y", dist.Bernoulli(numpyro.sample("rate", dist.Beta(1, 1))))

    agent = bb.Agent(bb.Problem(one_rate, bb.Arms(["a", "b", "c"])), bb.Thompson())
    hits = np.random.default_rng(0).binomial(1000, np.tile([0.1, 0.1, 0.16], 30))
    table = pd.DataFrame({"arm": [*"abc"] * 30, "y": hits, "n": 1000})
    agent.update_from(table, action="arm", y="y", trials="n")
    report = bb.diagnostics.check(agent)
    assert report.problems == ("mean",)
    assert report["mean"].details == {"by": ["action"], "where": "the arm is 'c'", "way": "above"}


@pytest.mark.slow
def test_a_tempered_model_is_judged_without_its_scale():
    def tempered(arm, context):
        w = numpyro.sample("w", dist.Normal(0, 1).expand([2, 2]))
        with handlers.scale(scale=0.01):
            numpyro.sample("y", dist.Normal(w[arm, 0] + w[arm, 1] * context["x"], 1))

    problem = bb.Problem(tempered, bb.Arms(2), contexts=CONTEXTS)
    assert checked(problem, greedy_log(np.random.default_rng(0))).ok


@pytest.mark.slow
def test_an_agent_that_forgets_is_told_of_a_wrong_mean_and_not_of_drift():
    problem = bb.Problem(line, bb.Arms(2), contexts=CONTEXTS, half_life=20)
    slow = report_on(problem, lambda rng, log: rng.normal(np.linspace(-1, 1, ROUNDS)))
    assert slow["mean"].status == "ok"
    assert report_on(problem, WRONG["category"][0]).problems == ("mean",)


@pytest.mark.slow
def test_a_curve_in_a_continuous_action_is_a_wrong_mean():
    def plane(action):
        w = numpyro.sample("w", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(w @ action, 1))

    square = bb.Polytope(np.r_[np.eye(2), -np.eye(2)], np.ones(4))
    agent, rng = bb.Agent(bb.Problem(plane, square), bb.Thompson()), np.random.default_rng(0)
    for action in rng.uniform(-1, 1, (200, 2)):
        agent.update(action, rng.normal(action[0] + 4 * action[1] ** 2 - 4 / 3))
    report = bb.diagnostics.check(agent)
    assert report.problems == ("mean",)
    assert "element 1 of the action" in report["mean"].details["where"]


@pytest.mark.slow
def test_a_position_effect_that_the_model_lacks_is_a_wrong_mean():
    def page(slate):
        appeal = numpyro.sample("appeal", dist.Normal(0, 1).expand([4]))
        numpyro.sample("y", dist.Normal(appeal[slate], 1))

    agent, rng = (
        bb.Agent(bb.Problem(page, bb.Slates(4, 2)), bb.Thompson()),
        np.random.default_rng(0),
    )
    for _ in range(150):
        agent.update(rng.permutation(4)[:2].tolist(), rng.normal([1, -1]))
    report = bb.diagnostics.check(agent)
    assert report.problems == ("mean",) and "values of y[" in report["mean"].message
