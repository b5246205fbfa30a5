"""Outcomes age from their decisions, and early successes mislead no one."""

import shutil
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from live.experiments import Clock, click, clicks, roads, sql

import bayesbandit as bb

DAY = 86_400
ARMS = "a", "b", "c"
BY_ROUNDS, BY_CLOCK = 7.0, timedelta(seconds=7)


def beta_means(rows):
    """From rows of an arm, an outcome and a weight."""
    counts = np.ones((3, 2))
    for arm, y, weight in rows:
        counts[ARMS.index(arm), int(y)] += weight
    return counts[:, 1] / counts.sum(1)


def assert_means(agent, rows):
    np.testing.assert_allclose(agent.posterior.mean()["theta"], beta_means(rows), 1e-9)


@cache
def heights(half_life=None):
    """Two arms that share a level, so that the posterior is a dense Gaussian."""

    def model(arm):
        level = numpyro.sample("level", dist.Normal(0, 1))
        effect = numpyro.sample("effect", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(level + effect[arm], 1))

    return bb.Problem(model, bb.Arms(2), half_life=half_life)


def assert_heights(agent, rows):
    x = np.array([[1, arm == 0, arm == 1] for arm, _, _ in rows], float).reshape(-1, 3)
    y, weight = (np.array([row[i] for row in rows]) for i in (1, 2))
    exact = np.linalg.solve(np.eye(3) + x.T * weight @ x, x.T @ (weight * y))
    np.testing.assert_allclose(np.hstack([*agent.posterior.mean().values()]), exact, atol=1e-9)


STEPS = st.lists(
    st.tuples(st.sampled_from("ssooutw"), st.integers(0, 50), st.integers(0, 1)), max_size=25
)


@pytest.mark.parametrize("half_life", [BY_ROUNDS, BY_CLOCK])
@settings(max_examples=25)
@given(steps=STEPS)
def test_an_outcome_ages_from_its_decision(half_life, steps):
    clock, rounds, waiting, rows = Clock(), 0, [], []
    agent = bb.Agent(clicks(half_life=half_life), bb.Uniform(), seed=0, clock=clock)

    def date():
        return clock.time if half_life == BY_CLOCK else rounds

    for i, (step, n, y) in enumerate(steps):
        rounds += {"s": 1, "u": 1, "t": n + 3}.get(step, 0)
        if step == "s":
            waiting.append((agent.select(), date()))
        elif step == "o" and waiting:
            decision, then = waiting.pop(n % len(waiting))
            agent.observe(decision.id, y)
            rows.append((decision.action, y, 1, then))
        elif step == "u":
            agent.update("b", y)
            rows.append(("b", y, 1, date()))
        elif step == "t":
            table = pd.DataFrame({"arm": ["a", "c"], "y": [y, 2], "n": [n + 1, 2]})
            agent.update_from(table, action="arm", y="y", trials="n", key=str(i))
            rows += [("a", 1, y, date()), ("a", 0, n + 1 - y, date()), ("c", 1, 2, date())]
        elif step == "w":
            clock.time += n / 10
    assert_means(agent, [(arm, y, n * 0.5 ** ((date() - then) / 7)) for arm, y, n, then in rows])


def test_a_dense_posterior_returns_to_its_prior_with_time():
    agent = bb.Agent(heights(BY_CLOCK), bb.Thompson(), clock=(clock := Clock()))
    agent.update(0, 3.0)
    clock.time = 14
    assert_heights(agent, [(0, 3.0, 0.25)])
    clock.time = 10**9
    assert_heights(agent, [])
    agent.update(1, -1.0)
    assert_heights(agent, [(1, -1.0, 1)])
    assert agent.select().time == datetime.fromtimestamp(10**9, UTC)


def test_the_rows_of_a_table_age_from_their_times():
    days = ["2024-03-03", "2024-03-01", "2024-03-03", "2024-03-02"]
    table = pd.DataFrame({"arm": [*"aabc"], "y": [1, 0, 1, 1], "day": days})
    clock = Clock(datetime(2024, 3, 4, tzinfo=UTC).timestamp())
    for half_life, ages in ((timedelta(1), [1, 3, 1, 2]), (1, [0, 3, 0, 2])):
        agent = bb.Agent(clicks(half_life=half_life), bb.Thompson(), clock=clock)
        agent.update_from(table, action="arm", y="y", time="day")
        assert_means(agent, zip(table.arm, table.y, 0.5 ** np.array(ages), strict=True))


def test_times_that_make_no_sense_are_refused():
    agent = bb.Agent(clicks(half_life=BY_CLOCK), bb.Thompson())
    table = pd.DataFrame({"arm": ["a"], "y": [1], "day": ["2224-03-03"]})
    with pytest.raises(bb.DataError, match="2224-03-03 00:00 is in the future"):
        agent.update_from(table, action="arm", y="y", time="day")
    with pytest.raises(bb.DataError, match="the latest time is 2024"):
        agent.update_from(table.assign(day=2024), action="arm", y="y", time="day")
    for age in ("1h", True, np.timedelta64(1, "h")):
        with pytest.raises(bb.ModelError, match="seconds or a"):
            agent.expire(0, older_than=age)
    for clock in (1.7e9, datetime.now, lambda: 1.7e12, lambda: np.nan):
        with pytest.raises(bb.ModelError, match="clock must"):
            bb.Agent(clicks(), bb.Thompson(), clock=clock)
    for half_life in (timedelta(0), np.timedelta64(7, "D"), "7 days"):
        with pytest.raises(bb.ModelError, match="half_life must"):
            clicks(half_life=half_life)
    with pytest.raises(bb.ModelError, match="no clock"):
        bb.simulate(agent.problem, bb.Thompson(), horizon=2, runs=1)


def converting(agent, clock):
    """Forty conversions, which take 1, 2, 3 or 4 days, among 100 decisions past the window."""
    made = agent.select_many(100, available=["a"])
    for day in range(1, 5):
        clock.time += DAY
        for decision in made[day::10]:
            agent.observe(decision.id, 1)
    clock.time += 3 * DAY
    assert len(agent.expire(0, older_than=timedelta(7))) == 60
    return [("a", 1, 40), ("a", 0, 60)]


@pytest.mark.slow
@pytest.mark.parametrize("half_life", [None, timedelta(2)])
def test_a_young_decision_is_the_share_of_a_trial_that_its_age_would_show(half_life, tmp_path):
    clock, problem = Clock(), clicks(half_life=half_life)
    agent = bb.Agent(
        problem,
        bb.UCB1() if half_life is None else bb.Uniform(),
        store=tmp_path / "s.db",
        clock=clock,
    )
    old = converting(agent, clock)
    made = agent.select_many(200, available=["b"])
    clock.time += DAY
    for decision in made[5:15]:
        agent.observe(decision.id, 1)
    for age, share in ((1.5, 1 / 4), (3, 3 / 4), (8, 1)):
        clock.time = (7 + age) * DAY
        kept = [1, 1] if half_life is None else 0.5 ** (np.array([7 + age, age]) / 2)
        rows = [(arm, y, n * kept[0]) for arm, y, n in old]
        rows += [("b", 1, 10 * kept[1]), ("b", 0, (200 * share - 10) * kept[1])]
        assert_means(agent, rows)
        assert_means(bb.Agent(problem, bb.Greedy(), store=tmp_path / "s.db", clock=clock), rows)
    if half_life is None:  # A policy's own counts are corrected too.
        assert agent.select(available=["a", "b"]).action == "a"
    agent.expire(0, older_than=7 * DAY)
    assert_means(agent, rows)


@pytest.mark.parametrize("lag", [0, 30])
def test_silence_between_batches_of_reports_is_no_failure(lag):
    """Every fifth decision converts, up to `lag` hours later, and is reported the next midnight."""
    agent, due = bb.Agent(clicks(), bb.Uniform(), seed=0, clock=(clock := Clock())), []
    rng = np.random.default_rng(0)
    for hour in range(24 * 9):
        clock.time = 3600 * hour
        if hour % 24 == 0:
            for id in [id for then, id in due if hour - 24 <= then < hour]:
                agent.observe(id, 1)
            agent.expire(0, older_than=3 * DAY)
        made = agent.select_many(10, available=["a" if hour < 24 * 7 else "b"])
        due += [(hour + rng.uniform(0, lag), x.id) for x in made[::5]]
        if hour >= 24 * 7 and hour % 12 in (1, 11):
            mean, std = agent.posterior.mean()["theta"], agent.posterior.std()["theta"]
            assert abs(mean[0] - 0.2) < std[0]  # The outcomes are not random, only their delays.
            assert mean[1] == 0.5 if hour < 24 * 8 else abs(mean[1] - 0.2) < 2 * std[1] < 0.1


def test_a_policy_with_memos_learns_from_silence_that_has_not_expired():
    found = []
    for expiring in (False, True):
        agent = bb.Agent(clicks(), bb.EXP3(rate=0.1), seed=0, clock=(clock := Clock()))
        agent.expire(0, older_than=10)
        for decision in agent.select_many(30):
            if decision.action == "b":
                agent.observe(decision.id, 1)
        clock.time = 10
        if expiring:
            agent.expire(0, older_than=10)
        found.append(agent.probabilities())
    np.testing.assert_allclose(*found)
    assert found[0]["b"] > 0.5


def test_successes_from_before_the_first_expiry_are_held_back_too():
    agent = bb.Agent(clicks(), bb.Uniform(), seed=0, clock=(clock := Clock()))
    agent.update("c", 1)
    made = agent.select_many(30)
    for decision in made[::3]:
        agent.observe(decision.id, 1)
    clock.time = 1
    assert agent.expire(0, older_than=10) == []
    assert_means(agent, [("c", 1, 1)])
    clock.time = 10  # Silence now means failure, though nothing has expired.
    rows = [("c", 1, 1)] + [(x.action, i % 3 == 0, 1) for i, x in enumerate(made)]
    assert_means(agent, rows)
    agent.observe(made[1].id, 1)
    rows[2] = made[1].action, 1, 1
    assert_means(agent, rows)
    agent.expire(0, older_than=0)
    assert_means(agent, rows)
    first, _ = agent.select_many(2)
    agent.observe(first.id, 1)
    assert_means(agent, [*rows, (first.action, 1, 1)])


def test_other_outcomes_wait_out_the_window_unless_all_are_in():
    agent = bb.Agent(heights(), bb.Uniform(), seed=0, clock=(clock := Clock()))
    agent.expire(0.5, older_than=10)
    made = agent.select_many(4)
    for decision in made[::2]:
        agent.observe(decision.id, 3.0)
    clock.time = 9
    assert_heights(agent, [])
    clock.time = 11
    rows = [(x.action, y, 1) for x, y in zip(made, [3, 0.5, 3, 0.5], strict=True)]
    assert_heights(agent, rows)
    agent.expire(0.5, older_than=10)
    agent.observe((last := agent.select()).id, -2.0)
    assert_heights(agent, [*rows, (last.action, -2, 1)])


def test_a_default_may_depend_on_the_decision():
    agent = bb.Agent(roads(), bb.Uniform(), seed=0, clock=(clock := Clock()))
    twin = bb.Agent(roads(), bb.Uniform())

    def slow(decision):
        return [9 * decision.propensity] * len(decision.action)

    agent.expire(slow, older_than=10)
    made = agent.select_many(3)
    agent.observe(made[1].id, [1.0] * len(made[1].action))
    np.testing.assert_equal(agent.posterior.mean(), twin.posterior.mean())
    clock.time = 10
    assert agent.expire(slow, older_than=10) == [0, 2]
    twin.update_from(agent.history(), action="action", y="y")
    np.testing.assert_allclose(agent.posterior.mean()["theta"], twin.posterior.mean()["theta"])


def test_a_default_that_cannot_happen_is_refused_before_anything_is_due():
    with pytest.raises(bb.DataError, match="y is 2"):
        bb.Agent(clicks(), bb.Thompson()).expire(2, older_than=60)


def serve(agent, clock, days, visitors=60, context=lambda rng: None, rates=None, look=None):
    """Conversions take two days on average, and silence means failure after seven."""
    rng, due, made = np.random.default_rng(0), [], []
    for day in range(days):
        for time, id in sorted(x for x in due if (day - 1) * DAY < x[0] <= day * DAY):
            clock.time = time
            agent.observe(id, 1)
        clock.time = day * DAY
        agent.expire(0, older_than=7 * DAY)
        if look:
            agent = look(day)
        for _ in range(visitors):
            made.append(decision := agent.select(context(rng)))
            rate, lag = rates(decision) if rates else 0.3, rng.exponential(2)
            due += [((day + lag) * DAY, decision.id)] * bool(rng.random() < rate and lag < 7)
    return made


def test_a_reopened_store_decides_as_an_unbroken_agent_does(tmp_path):
    clock, problem = Clock(), clicks(half_life=300)

    def opened(store):
        return bb.Agent(problem, bb.Thompson(), seed=0, store=store, clock=clock)

    def reopened(day):
        path = shutil.copy(tmp_path / f"{day}.db", tmp_path / f"{day + 1}.db")
        if day % 4 == 0:
            sql(path, "DELETE FROM snapshots")
        return opened(path)

    unbroken = serve(opened(None), clock, 13, 15)
    broken = serve(opened(tmp_path / "0.db"), clock, 13, 15, look=reopened)
    assert [(x.action, x.propensity) for x in broken] == [
        (x.action, x.propensity) for x in unbroken
    ]


@pytest.mark.slow
def test_young_decisions_in_many_contexts_bring_no_bias():
    def model(arm, x):
        numpyro.sample(
            "y", dist.Bernoulli(numpyro.sample("theta", dist.Beta(1, 1).expand([2]))[arm])
        )

    for context in (lambda rng: rng.integers(2), lambda rng: rng.random()):
        problem = bb.Problem(model, bb.Arms(2), contexts=[0.5])
        agent = bb.Agent(problem, bb.Uniform(), seed=0, clock=(clock := Clock()))
        serve(agent, clock, 10, 150, context)
        mean, std = agent.posterior.mean()["theta"], agent.posterior.std()["theta"]
        assert (abs(mean - 0.3 * (1 - np.exp(-3.5))) < 4 * std).all()
        assert (std < 0.035).all()


@pytest.mark.slow
def test_a_sampled_posterior_weighs_and_ages_as_an_exact_one():
    exact = clicks(half_life=timedelta(3))
    sampled = bb.Problem(exact.model, exact.actions, half_life=exact.half_life, inference="mcmc")
    found = []
    for problem in (exact, sampled):
        agent = bb.Agent(problem, bb.Uniform(), seed=0, clock=(clock := Clock()))
        serve(agent, clock, 10, 30)
        clock.time = 14 * DAY  # A whole number of steps of the window, which samplers move in.
        found.append((agent.posterior.mean()["theta"], agent.posterior.std()["theta"]))
    (mean, std), (sampled_mean, sampled_std) = found
    # Four standard errors of 200 effective particles.
    assert (abs(sampled_mean - mean) < 4 * std / np.sqrt(200)).all()
    np.testing.assert_allclose(sampled_std, std, 4 / np.sqrt(400))


@pytest.mark.slow
def test_the_export_and_the_check_see_outcomes_as_the_agent_does():
    agent = bb.Agent(clicks(half_life=200), bb.Uniform(), seed=0, clock=(clock := Clock()))
    made = agent.select_many(600)
    for decision in made:
        if click(decision):
            agent.observe(decision.id, 1)
    clock.time = 10
    agent.expire(0, older_than=10)
    agent.observe(agent.select_many(2)[1].id, 1)  # It waits.
    weights = agent.posterior.to_arviz(draws=10, seed=0).constant_data["weight"]
    np.testing.assert_allclose(weights, 0.5 ** ((601 - agent.history().id[:-1]) / 200))
    assert bb.diagnostics.check(agent)["drift"].status == "ok"
