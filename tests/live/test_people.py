"""Units, holdouts, amendments, and processes that race for a store."""

from datetime import timedelta

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live.experiments import Clock, baskets, click, clicks, logistic, roads, square, visits

import bayesbandit as bb
from bayesbandit.analysis.report import render
from bayesbandit.store.opening import open_store


def agent_on(where, policy=None, **settings):
    return bb.Agent(clicks(), policy or bb.Thompson(), store=where, **{"seed": 0} | settings)


class Rival:
    """A clock that lets another process write while its agent is at work on a call."""

    def __init__(self):
        self.calls = []

    def __call__(self):
        if self.calls:
            self.calls.pop()()
        return 0.0


def test_a_unit_has_one_decision_and_one_outcome(where):
    first, second = agent_on(where), agent_on(where)
    made = first.select(unit=17, available=["c"])
    first.observe(made.id, 1)
    first.retire("c")
    again = second.select(unit="17")
    assert (again, again.propensity, again.unit) == (made, 1, "17")
    users = pd.DataFrame({"user": ["x", "17", "y", "x"]}, [5, 6, 7, 8])
    table = second.select_for(users, unit="user")
    assert table.id.to_dict() == {5: 1, 6: 0, 7: 2, 8: 1} and table.action[6] == "c"
    assert first.select_for(users, unit=users.user).equals(table)
    assert [*first.decisions().unit] == ["17", "x", "y"]


@pytest.mark.parametrize(
    "unit", ["", " ", 1.5, True, float("nan"), "a\0", "\ud800", "x" * 501, [1]]
)
def test_a_bad_unit_is_refused(unit):
    with pytest.raises(bb.DataError, match="unit must be"):
        agent_on(None).select(unit=unit)


def test_a_holdout_is_uniform_fixed_by_unit_and_in_the_propensity(tmp_path):
    agent, units = agent_on(path := tmp_path / "s.db", bb.Greedy(), holdout=0.3), range(3000)
    agent.update("b", 1)
    made = agent.select_for(np.zeros(3000), unit=units)
    assert made.holdout.mean() == pytest.approx(0.3, abs=4 * (0.21 / 3000) ** 0.5)
    assert {*made.action[~made.holdout]} == {"b"}
    shares = made.action[made.holdout].value_counts(normalize=True)
    np.testing.assert_allclose(shares, 1 / 3, atol=4 * (2 / 9 / 900) ** 0.5)
    np.testing.assert_allclose(made.propensity, np.where(made.action == "b", 0.8, 0.1))
    np.testing.assert_allclose(agent.probabilities(), [0.1, 0.8, 0.1])
    other = agent_on(None, holdout=0.3)
    assert [other.select(unit=x).holdout for x in units[:50][::-1]] == [*made.holdout[:50][::-1]]
    assert agent_on(path).holdout == 0.3


def test_an_estimated_propensity_allows_for_the_holdout():
    agent = agent_on(None, holdout=0.3)
    table = pd.DataFrame({"arm": [*"abc"], "y": [0, 1000, 0], "n": 1000})
    agent.update_from(table, action="arm", y="y", trials="n")
    made = agent.select_many(30)
    assert [x.propensity for x in made] == pytest.approx(
        [0.8 if x.action == "b" else 0.1 for x in made]
    )
    assert len({x.action for x in made}) > 1
    with pytest.raises(bb.ModelError, match="holdout needs"):
        bb.Agent(roads(), bb.Thompson(), holdout=0.1)


CASES = {
    "clicks": (clicks, bb.Thompson(), None, lambda x: x % 2),
    "forgetting": (lambda: clicks(half_life=3), bb.Thompson(), None, lambda x: x % 2),
    "by the clock": (
        lambda: clicks(half_life=timedelta(seconds=3)),
        bb.Thompson(),
        None,
        lambda x: x % 2,
    ),
    "a policy's counts": (clicks, bb.UCB1(), None, lambda x: x % 2),
    "counts": (visits, bb.Thompson(), {"site": 1, "hours": 2.0}, lambda x: x),
    "baskets": (baskets, bb.Thompson(), None, lambda x: {"y_bought": x % 2, "y_basket": x / 3}),
    "points": (square, bb.Uniform(), None, lambda x: x / 3),
}


@pytest.mark.parametrize("case", CASES)
@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=5),
    st.sampled_from([None, 2.5, 100]),
)
def test_an_amended_log_gives_the_posterior_of_a_correct_one(case, changes, window):
    make, policy, context, outcome = CASES[case]
    clock = Clock()
    agents = [bb.Agent(make(), policy, seed=0, clock=clock) for _ in range(2)]
    for clock.time in range(7):  # The last stays pending.
        for agent in agents:
            agent.select(context)
            if window and not clock.time:
                agent.expire(outcome(0), older_than=window)
    for id in range(6):
        agents[0].observe(id, outcome(id))
        agents[1].observe(id, outcome(dict(changes).get(id, id)))
    for id, x in changes:
        agents[0].observe(id, outcome(x), amend=True)
    for summary in ("mean", "std"):
        found, wanted = (getattr(x.posterior, summary)() for x in agents)
        for site in wanted:
            np.testing.assert_allclose(found[site], wanted[site], 1e-9, 1e-12)
    if isinstance(policy, bb.UCB1):
        assert agents[0].probabilities().equals(agents[1].probabilities())
    if case != "baskets":  # There, a masked value makes no difference.
        assert [*agents[0].history().y] == [*agents[1].history().y]


def test_a_late_conversion_and_a_refund_reach_every_process(where):
    first, second = agent_on(where), agent_on(where)
    first.select_many(3, available=["a"])
    first.observe(0, 1)
    first.expire(0, older_than=0)
    with pytest.raises(bb.DataError, match=r"has expired.*amend"):
        second.observe(1, 1)
    for _ in range(2):
        second.observe_many([0, 1, 2], [0, 1, 1], amend=True)
    with pytest.raises(bb.DataError, match="id 2"):
        first.observe_many([1, 2], [0, 7], amend=True)
    first.observe(2, 0, amend=True)
    for agent in (first, second, agent_on(where)):
        assert agent.posterior.mean()["theta"][0] == pytest.approx(2 / 5)
        assert [*agent.history().y] == [*agent.decisions().reward] == [0, 1, 0]
    assert {*first.decisions().status} == {"amended"}
    assert len(open_store(where).places("amendment")) == 4


@pytest.mark.slow
def test_processes_hold_the_same_particles_after_amendments(tmp_path):
    first, second = (bb.Agent(logistic(), bb.Thompson(), store=tmp_path / "s.db") for _ in range(2))
    for made in first.select_many(6):
        first.observe(made.id, click(made))
    for id in (1, 4):
        first.observe(id, 1 - first.history().y[id], amend=True)
        first.update(0, 1)
    np.testing.assert_array_equal(*(x.posterior.draws(8, 0)["theta"] for x in (first, second)))


def test_a_select_holds_no_lock_while_it_works_and_shares_no_randomness(where):
    clock, other = Rival(), agent_on(where, timeout=0.01)
    agent, pairs = agent_on(where, clock=clock), []
    for _ in range(60):
        clock.calls = [lambda: pairs.append([other.select()])]
        made = agent.select()
        pairs[-1].append(made)
    assert [x.id for pair in pairs for x in pair] == [*range(120)]
    assert np.mean([a.action == b.action for a, b in pairs]) < 1 / 3 + 5 * (2 / 9 / 60) ** 0.5
    assert [*other.decisions().action] == [x.action for pair in pairs for x in pair]


def test_a_decision_that_is_overtaken_logs_the_propensity_that_it_used(where):
    clock, other = Rival(), agent_on(where, bb.EpsilonGreedy(0.3))
    agent = agent_on(where, bb.EpsilonGreedy(0.3), clock=clock)
    waiting = other.select(available=["a"])
    clock.calls = [lambda: other.observe(waiting.id, 1)]
    assert agent.select().propensity == other.decisions().propensity[1] == pytest.approx(1 / 3)
    np.testing.assert_allclose(agent.probabilities(), [0.8, 0.1, 0.1])


def test_races_for_one_unit_one_outcome_or_an_arm(where):
    clock, other = Rival(), agent_on(where, bb.Uniform())
    agent = agent_on(where, clock=clock)
    agent.select()
    clock.calls = [lambda: other.select(unit="x")]
    assert agent.select(unit="x") == other.select(unit="x")
    clock.calls = [lambda: other.observe(0, 1)]
    with pytest.raises(bb.DataError, match="already settled"):
        agent.observe(0, 0)
    clock.calls = [lambda: other.observe(1, 1)]
    assert agent.expire(0, older_than=0) == []
    clock.calls = [lambda: other.retire("a", "b")]
    assert {x.action for x in agent.select_many(9)} == {"c"}
    clock.calls = [other.select]
    agent.update_from(pd.DataFrame({"arm": ["a", "a"], "y": 1}), action="arm", y="y")
    assert [*other.history().id] == [0, 1, 12, 13] and other.select().id == 14
    policy = None
    for kind, _, body in open_store(where).since(0):
        policy = body["policy"] if kind == "setup" else policy
        assert kind != "decision" or policy.startswith(body["policy"])


@pytest.mark.parametrize("wrong", [4e3, 1e18, 1e300])
def test_a_huge_outcome_leaves_no_trace_once_it_is_amended(wrong):
    def model(arm):
        level = numpyro.sample("level", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(level[arm], 1))

    problem, y = bb.Problem(model, bb.Arms(2)), np.random.default_rng(0).normal(size=40)
    clean, mended = agents = [
        bb.Agent(problem, bb.Uniform(), seed=0, holdout=0.5, clock=Clock()) for _ in range(2)
    ]
    for agent in agents:
        for place, made in enumerate(agent.select_many(40)):
            agent.observe(made.id, wrong if agent is mended and place == 3 else y[place])
    mended.observe(3, y[3], amend=True)
    np.testing.assert_allclose(*(x.posterior.mean()["level"] for x in agents), 1e-9)
    assert render(mended) == render(clean)


def test_outcomes_that_come_together_have_keys_of_their_own():
    class Counter(bb.Policy):
        """Plays 1 once two outcomes in a row have had one key."""

        def init(self, problem):
            return jnp.zeros(()), jnp.array(False)

        def update(self, state, feedback, key):
            draw = jax.random.uniform(key)
            return draw, state[1] | (draw == state[0])

        def choose(self, key, state, turn):
            return bb.Choice(state[1].astype(int))

    agent = bb.Agent(clicks(), Counter(), seed=0)
    made = agent.select_many(4)
    agent.observe_many([x.id for x in made], 1)
    assert agent.select().action == made[0].action
