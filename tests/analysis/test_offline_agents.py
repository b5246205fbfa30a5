"""Stores as logs, agents as targets, and replay."""

import numpy as np
import pandas as pd
import pytest
from live.experiments import ODD_LABELS, campaign, clicks

import bayesbandit as bb
from bayesbandit.analysis.offline import decisions, evaluate, replay

RATES = {"a": 0.2, "b": 0.6, "c": 0.3}
NAMES = {"action": "arm", "y": "y"}


def uniform_log(rows, seed=0):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"arm": rng.choice([*RATES], rows), "p": 1 / 3})
    return log.assign(y=rng.binomial(1, log.arm.map(RATES)))


def test_a_store_is_a_log_of_rewards(tmp_path):
    rng, rows = np.random.default_rng(0), []
    with bb.Agent(campaign(), bb.Uniform(), seed=0, store=(path := tmp_path / "log")) as agent:
        for price, available in [(1.0, ODD_LABELS[:2]), (2.5, ODD_LABELS[:4])]:
            for made in agent.select_many(250, {"shown": 5, "price": price}, available=available):
                agent.observe(made.id, sold := rng.binomial(5, 0.5))
                rows.append((made.action == "1") * len(available) * sold * price)
        with pytest.warns(bb.BanditWarning, match="in 50.0% of decisions .* not on offer"):
            evaluate(path, {ODD_LABELS[2]: 1})
        result = evaluate(path, {"1": 1})
        assert result.value["ipw"] == pytest.approx(np.mean(rows))
        assert result.equals(evaluate(agent, {"1": 1}))
        # The logger as the target, among the arms of each row, has weights of 1.
        own = evaluate(path, agent)
        assert own.value["ipw"] == pytest.approx(decisions(path).reward.mean())
        assert own.ess["ipw"] == pytest.approx(500)


def test_successes_that_are_reported_first_do_not_raise_the_value():
    def serve(count):
        for made in agent.select_many(count):
            if made.id % 5 == 4:
                agent.observe(made.id, 1)

    agent = bb.Agent(clicks(), bb.Uniform(), seed=0)
    serve(600)
    with pytest.raises(bb.DataError, match="480 of 600 decisions are pending"):
        evaluate(agent, dict.fromkeys("abc", 1 / 3))
    agent.expire(0, older_than=0)
    serve(400)
    with pytest.warns(bb.BanditWarning, match="320 of 1,000 .* only the first 607 were used"):
        value = evaluate(agent, dict.fromkeys("abc", 1 / 3)).value["ipw"]
    assert 0.2 <= value <= 0.2 / 0.99


@pytest.mark.slow
@pytest.mark.parametrize("store", [None, "log.db"])
def test_an_arm_that_was_not_always_on_offer_gives_a_warning(store, tmp_path):
    def problem(*labels):
        return bb.Problem(bb.models.beta_bernoulli(len(labels)), bb.Arms(labels))

    def serve(count):
        for made in agent.select_many(count):
            agent.observe(made.id, made.id % 2)

    with bb.Agent(
        problem("a", "b"), bb.Uniform(), seed=0, store=store and tmp_path / store
    ) as agent:
        serve(30)
        agent.rebuild(problem("a", "b", "c"))
        serve(550)
        agent.retire("b")
        serve(20)
        evaluate(agent, {"a": 1})
        for arm, share in [("c", "5.0%"), ("b", "3.3%")]:
            with pytest.warns(bb.BanditWarning, match=f"in {share} of decisions .* takes '{arm}'"):
                evaluate(agent, {arm: 1})
        for target, advice in [("a", "give {'a': 1}"), (bb.Uniform(), "bb.Agent")]:
            with pytest.raises(bb.DataError, match=advice):
                evaluate(agent, target)


def test_a_store_without_what_is_needed_says_why():
    agent = bb.Agent(clicks(), bb.Thompson(), propensity_draws=0)
    agent.observe(agent.select().id, 1)
    with pytest.raises(bb.DataError, match="Decision 0 has no propensity"):
        evaluate(agent, {"a": 1})
    agent = bb.Agent(campaign(), bb.Uniform())
    agent.observe(agent.select({"shown": 5, "price": 1}).id, 7, context={"shown": 9, "price": 1})
    assert agent.decisions().corrected_context.tolist() == [{"shown": 9, "price": 1}]
    with pytest.raises(bb.DataError, match="contexts were corrected"):
        replay(agent, campaign(), bb.Thompson())


def test_an_agent_is_a_target_and_does_not_change():
    log, agent = uniform_log(3000), bb.Agent(clicks(), bb.EpsilonGreedy(0.3))
    agent.update("b", 1)
    expected = evaluate(log, {"a": 0.1, "b": 0.8, "c": 0.1}, **NAMES, propensity="p")
    np.testing.assert_allclose(evaluate(log, agent, **NAMES, propensity="p"), expected, 1e-5)
    assert (len(agent.history()), agent.pending()) == (1, [])


def test_a_target_agent_sees_each_rows_context():
    agent, rng = bb.Agent(campaign(), bb.Greedy()), np.random.default_rng(0)
    agent.update("1", 9, {"shown": 9, "price": 1})
    agent.update(1, 0, {"shown": 9, "price": 1})
    log = pd.DataFrame({"price": rng.choice([-1, 1], 900), "y": rng.random(900), "shown": 3})
    log = log.assign(arm=[ODD_LABELS[i] for i in rng.integers(2, size=900)], p=0.5)
    agrees = np.where(log.price > 0, log.arm == "1", log.arm == 1)
    result = evaluate(log, agent, **NAMES, propensity="p")
    assert result.value["ipw"] == pytest.approx(2 * (agrees * log.y).mean())


@pytest.mark.slow
def test_replay_agrees_with_simulation():
    policies = {"ts": bb.Thompson(), "even": bb.Uniform()}
    found = replay(uniform_log(900), clicks(), policies, **NAMES)
    truth = {"theta": [*RATES.values()]}
    played = bb.simulate(clicks(), bb.Thompson(), horizon=300, runs=128, params=truth)
    expected = [0.6 - played.total_regret.mean().item() / 300, np.mean(truth["theta"])]
    assert (abs(found.value - expected) < 4 * found.se).all()
    assert found.se.max() < 0.03
    assert (abs(found.rounds - 300) < 4 * 200**0.5).all()


@pytest.mark.slow
def test_replay_of_a_store_and_of_uneven_logs(tmp_path):
    agent = bb.Agent(clicks(), bb.Uniform(), seed=0, store=tmp_path / "s.db")
    agent.select_many(300)
    agent.expire(lambda decision: decision.action == "b", older_than=0)
    assert replay(tmp_path / "s.db", clicks(), bb.Thompson()).value.item() > 0.9
    agent.observe(agent.select(available=["a"]).id, 0)
    with pytest.raises(bb.DataError, match="made by bb"):
        replay(agent, clicks(), bb.Thompson())
    with pytest.raises(bb.DataError, match="'c' 0 times"):
        replay(uniform_log(300).query("arm != 'c'"), clicks(), bb.Thompson(), **NAMES)
