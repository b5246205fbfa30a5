"""The report's numbers, against closed forms, as a reader finds them on the page."""

import html
import re
from itertools import pairwise

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from live.experiments import Clock, clicks, load, roads, slates
from scipy import integrate, stats

import bayesbandit as bb
from bayesbandit.analysis.report import page, render
from bayesbandit.analysis.report.traffic import Traffic
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

EVIL = "<script>alert('$1')</script>{{ 7 }}"


def numbers(text):
    plain = re.sub(r"<[^>]*>", " ", text).replace("−", "-").replace(",", "")
    return [float(x) for x in re.findall(r"-?\d+\.?\d*", plain)]


def cells(text):
    """By label and column, the numbers in the table."""
    rows = re.findall(r"<tr>\s*<td><b><bdi>(.*?)</bdi>(.*?)</tr>", text, re.DOTALL)
    columns = r'data-name="(.*?)">(.*?)</td>'
    return {
        html.unescape(label): {k: numbers(x) for k, x in re.findall(columns, row, re.DOTALL)}
        for label, row in rows
    }


def test_the_table_is_the_beta_posterior_and_labels_stay_text(tmp_path):
    agent = bb.Agent(clicks((EVIL, "b", "c")), bb.Thompson(), seed=0)
    load(agent, **{EVIL: (12, 100), "b": (18, 100), "c": (90, 100)})
    agent.retire("c")
    agent.select(available=[EVIL])
    agent.report(file := tmp_path / "new" / "r.html", control=EVIL)
    text, a, b = file.read_text("utf-8"), stats.beta(13, 89), stats.beta(19, 83)
    assert "<script" not in text and "http" not in text and "No problem found" in text
    assert "its chance of being best of those in play is" in text
    found = cells(text)
    assert [found[EVIL][x] for x in ("Decisions", "Outcomes", "Pending")] == [[1], [100], [1]]
    assert found["b"]["Reward"] == pytest.approx([b.mean(), *b.interval(0.95)], abs=5e-4)
    best = integrate.quad(lambda x: b.pdf(x) * a.cdf(x), 0, 1)[0]
    assert found["b"]["Chance of being best"][0] == pytest.approx(100 * best, abs=0.5 + 4 * 0.18)
    loss = integrate.quad(lambda x: 1 - a.cdf(x) * b.cdf(x), 0, 1)[0] - a.mean()
    assert found[EVIL]["Expected loss"][0] == pytest.approx(loss, abs=4 * 0.05 / 2**7.5)
    lift, *ends, relative = found["b"]["Lift over control"]
    below = [integrate.quad(lambda x, d=d: a.pdf(x) * b.cdf(x + d), 0, 1)[0] for d in ends]
    assert below == pytest.approx([0.025, 0.975], abs=0.001 + 4 * 0.00087)
    assert (lift, relative) == pytest.approx((6 / 102, 600 / 13), 2e-3)
    with pytest.raises(bb.DataError, match="control 'z' is not one of"):
        agent.report(file, control="z")
    with pytest.raises(bb.DataError, match="must end in"):
        agent.report(tmp_path / "store.db")


@pytest.mark.slow
def test_contexts_are_averaged_over_the_traffic_and_a_long_log_is_checked_at_its_end(monkeypatch):
    def model(arm, mobile):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([2, 2]))
        numpyro.sample("y", dist.Bernoulli(theta[mobile, arm]))

    agent = bb.Agent(bb.Problem(model, bb.Arms(2), contexts=np.arange(2)), bb.Uniform(), seed=0)
    rng, mobile = np.random.default_rng(0), (np.arange(900) % 10 > 0).astype(int)
    made = agent.select_for(mobile)
    agent.observe_many(made.id, rng.random(900) < np.where(made.action == mobile, 0.9, 0.1))
    found, theta = cells(render(agent)), agent.posterior.mean()["theta"]
    means = [found[arm]["Reward"][0] for arm in "01"]
    assert means == pytest.approx([0.1, 0.9] @ theta, abs=5e-4 + 4 * 0.015 / 90)
    assert found["1"]["Chance of being best"] == [90]
    monkeypatch.setattr(page, "CHECKED_ENTRIES", 100)
    for _ in range(80):
        agent.observe((made := agent.select(1)).id, made.action)
    assert "in 50 outcomes. These are the latest" in render(agent)


def test_the_gain_over_the_holdout_covers_the_truth():
    """The share changes as the rates fall, which would mislead a pooled comparison."""
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        traffic = Traffic(None, None)
        for time in range(400):
            share, rate = (0.5, 0.6) if time < 200 else (0.1, 0.1)
            held = bool(rng.random() < share)
            body = {"time": time, "action": "a", "holdout": [share, held]}
            traffic.add(Record("decision", time, body))
            reward = float(rng.random() < rate + 0.1 * (not held))
            if time < 380 or reward:  # Of the latest, only successes are known.
                body |= {"source": "observe", "decided": time, "reward": reward}
                traffic.add(Record("outcome", time, body))
        gain = traffic.gain()
        covered.append((gain.lower < 0.1 < gain.upper, gain.value))
        assert gain.held + gain.others <= 390
    share, mean = np.mean(covered, 0)
    assert share > 0.95 - 3 * (0.0475 / 200) ** 0.5
    assert mean == pytest.approx(0.1, abs=4 * np.std(covered, 0)[1] / 200**0.5)


def test_a_store_alone_gives_traffic_rewards_and_the_gain(tmp_path):
    clock, path = Clock(), tmp_path / "s.db"
    agent = bb.Agent(clicks(), bb.Greedy(), store=path, seed=0, holdout=0.5, clock=clock)
    for day in range(3):
        clock.time = day * 86_400 * 20
        made = agent.select_for(np.zeros(100))
        agent.observe_many(made.id, made.action == "b")
    agent.observe(made.id[made.action == "b"].iloc[0], 0, amend=True)
    text, table = render(open_store(path)), agent.decisions()
    by_group = table.groupby("holdout").reward.mean()
    assert numbers(re.search("that is <b>.*?</b>", text)[0]) == pytest.approx(
        [-by_group.diff().iloc[1]], abs=5e-4
    )
    shown = dict(re.findall(r"<title>([\d-]+): (.*?)</title>", text))
    wanted = table.groupby(table.time.dt.strftime("%Y-%m-%d")).reward.mean().to_dict()
    assert {day: float(x) for day, x in shown.items()} == pytest.approx(wanted)
    assert {
        k: x["Decisions"][0] for k, x in cells(text).items()
    } == table.action.value_counts().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["routes", "slates", "items"])
def test_other_actions_are_listed_by_use(kind):
    items, y = (
        None,
        {"routes": lambda x: [1.0] * len(x), "slates": lambda x: [1, 0]}.get(kind, lambda x: 1.0),
    )
    if kind == "items":
        items = pd.DataFrame({"price": [1.0, 2.0, 4.0]}, ["x", "y", "z"])

        def model(item):
            numpyro.sample("y", dist.Normal(item[0] * numpyro.sample("w", dist.Normal(0, 1)), 1))

    problem = {"routes": roads, "slates": slates}.get(
        kind, lambda: bb.Problem(model, bb.Candidates(items))
    )()
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    assert "no outcomes yet" in render(agent)
    for made in agent.select_many(12, available=items):
        agent.observe(made.id, y(made.action))
    found = cells(render(agent))
    assert sum(x["Outcomes"][0] for x in found.values()) == 12
    assert all(x["Reward"][1] <= x["Reward"][0] <= x["Reward"][2] for x in found.values())


def test_no_leader_is_named_before_any_outcome_counts():
    agent = bb.Agent(clicks(), bb.Thompson(), seed=0, holdout=0.2, clock=Clock())
    agent.expire(0, older_than=86_400)
    for made in agent.select_many(30)[::3]:
        agent.observe(made.id, 1)
    text = render(agent)
    assert "No outcome counts yet. The first will when its decision is 1 day old" in text
    assert not re.search("leads|log is empty|Expire those", text)


@pytest.mark.slow
def test_a_route_is_compared_only_with_those_of_its_trip():
    trips = bb.Trips(nx.cycle_graph("abcd"), [("a", "c"), ("a", "b")])
    agent = bb.Agent(bb.Problem(bb.models.lognormal_delays(trips), trips), bb.Thompson(), seed=0)
    for route, delay, times in (("abc", 1, 32), ("adc", 9, 31), ("ab", 1, 30)):
        for _ in range(times):
            agent.update([*route], [delay] * (len(route) - 1))
    found = cells(text := render(agent))
    quick, slow, short = (found[str(tuple(pairwise(x)))] for x in ("abc", "adc", "ab"))
    assert "several trips" in text and "best action" not in text
    assert quick["Expected loss"] == short["Expected loss"] == [0]
    assert short["Lift over control"] == [] and slow["Lift over control"][0] < 0
    assert slow["Expected loss"][0] == pytest.approx(-slow["Lift over control"][0], abs=0.1)
    assert [*agent.posterior.rewards(actions=[[*"cba"]]).index] == [tuple(pairwise("cba"))]


@pytest.mark.slow
def test_a_constrained_policy_shows_each_arms_chance_of_keeping_the_limits():
    agent = bb.Agent(clicks(), bb.Constrained(bb.Thompson(), at_most={"y": 0.2}), seed=0)
    load(agent, a=(12, 100), b=(18, 100), c=(50, 100))
    found = cells(text := render(agent))
    assert "chance of keeping the limits is under 1%" in text and "probably the best" not in text
    for arm, wins in (("a", 12), ("b", 18)):
        chance = 100 * stats.beta(wins + 1, 101 - wins).cdf(0.2)
        assert abs(found[arm]["Chance of keeping the limits"][0] - chance) < 0.5 + 4 * 0.28
