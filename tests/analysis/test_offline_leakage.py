"""An agent is refused on rows that it learnt from, and accepted on others."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import sample

import bayesbandit as bb
from bayesbandit.analysis.offline import evaluate

ARMS = 10
NAMES = {"action": "arm", "y": "y"}
PROBLEM = bb.Problem(bb.models.beta_bernoulli(ARMS), bb.Arms(ARMS))


def make_log(seed, rows=3000, rate=0.1):
    rng = np.random.default_rng(seed)
    log = pd.DataFrame({"arm": rng.integers(ARMS, size=rows), "p": 1 / ARMS})
    return log.assign(y=1 * (rng.random(rows) < rate), x=rng.normal(size=rows))


def taught(*tables, problem=PROBLEM, policy=None, **more):
    agent = bb.Agent(problem, policy or bb.EpsilonGreedy(0.3), seed=0)
    for table in tables:
        agent.update_from(table, **NAMES, **more)
    return agent


def shuffled(log, seed=0, share=1.0):
    return log.sample(frac=share, random_state=seed, ignore_index=True)


def refused():
    return pytest.raises(bb.DataError, match=r"has learnt from rows of this log.*split the log")


LOG = make_log(0)
OVERLAPS = {
    "the same": ([LOG], LOG),
    "shuffled": ([shuffled(LOG)], LOG),
    "shuffled, after another table": ([make_log(1, 20_000), shuffled(LOG)], LOG),
    "in two loads": ([LOG[1000:], LOG[:1000]], LOG),
    "its start": ([LOG[:500]], LOG),
    "overlapping slices": ([LOG[:1600]], LOG[1500:].reset_index(drop=True)),
    "filtered": ([LOG[LOG.x > 0.5].reset_index(drop=True)], LOG),
    "judged on a sample": ([LOG], LOG.sample(500, random_state=0)),
    "taught a sample": ([make_log(1), LOG.sample(300, random_state=0)], LOG),
    "two samples": ([LOG.sample(600, random_state=0)], LOG.sample(2000, random_state=1)),
    "most of it, shuffled": ([shuffled(LOG, share=0.95)], LOG),
}


@pytest.mark.parametrize("name", OVERLAPS)
def test_shared_rows_are_refused(name):
    tables, log = OVERLAPS[name]
    with refused():
        evaluate(log, taught(*tables), **NAMES, propensity="p")


def test_totals_and_files_are_the_same_rows(tmp_path):
    totals = LOG.groupby(["arm", "p"]).y.agg(y="sum", n="size").reset_index()
    LOG.to_csv(tmp_path / "log.csv")
    with refused():
        evaluate(tmp_path / "log.csv", taught(totals, trials="n"), **NAMES, propensity="p")
    with refused():
        evaluate(totals, taught(tmp_path / "log.csv"), **NAMES, propensity="p", trials="n")


@pytest.mark.slow
@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EXP3()], ids=str)
def test_rows_learnt_one_at_a_time_are_refused(policy):
    agent = taught(make_log(1, 50), policy=policy)
    for row in LOG[:200].itertuples():
        agent.update(row.arm, row.y)
    with refused():
        evaluate(LOG, agent, **NAMES, propensity="p")


def test_an_agents_own_decisions_are_refused_after_reopening_too(tmp_path):
    path, policy, rng = tmp_path / "log.db", bb.EpsilonGreedy(0.5), np.random.default_rng(0)
    with bb.Agent(PROBLEM, policy, seed=0, store=path) as agent:
        agent.update_from(LOG[:100], **NAMES)
        for made in rng.permutation(agent.select_many(150)):
            agent.observe(made.id, rng.random() < 0.2)
        with refused():
            evaluate(agent, agent)
    with bb.Agent(PROBLEM, policy, store=path) as agent:
        with refused():
            evaluate(path, agent)
        with refused():
            evaluate(agent.decisions()[50:], agent, action="action", y="y", propensity="propensity")


def test_a_store_remembers_which_rows_of_a_frame_it_was_given(tmp_path):
    part = LOG.sample(300, random_state=0)
    with bb.Agent(PROBLEM, bb.EpsilonGreedy(0.3), store=tmp_path / "log.db") as agent:
        agent.update_from(part, **NAMES)
    with bb.Agent(PROBLEM, bb.EpsilonGreedy(0.3), store=tmp_path / "log.db") as agent:
        evaluate(LOG.drop(part.index), agent, **NAMES, propensity="p")
        with refused():
            evaluate(LOG, agent, **NAMES, propensity="p")


def test_contexts_show_a_few_shared_rows():
    def model(arm, x):
        sample("y", dist.Normal(sample("w", dist.Normal(jnp.zeros(ARMS)))[arm] * x, 1))

    problem = bb.Problem(model, bb.Arms(ARMS), contexts=[0.0, 1.0])
    log = make_log(0, 600).assign(y=np.random.default_rng(1).normal(size=600))
    agent = taught(shuffled(log[:300]), problem=problem, policy=bb.EpsilonGreedy(0.8), context="x")
    evaluate(log[300:], agent, **NAMES, propensity="p", context="x")
    with refused():
        evaluate(shuffled(log[280:]), agent, **NAMES, propensity="p", context="x")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Poor overlap")
@pytest.mark.parametrize("design", ["random", "one seed", "in turn", "sorted", "rare clicks"])
def test_separate_samples_are_accepted_and_give_the_true_value(design):
    rate, values = 0.003 if design == "rare clicks" else 0.1, []
    for seed in range(10):
        one, other = make_log([seed, 0], rate=rate), make_log([seed, 1], rate=rate)
        if design == "in turn":
            one["arm"] = one.index % ARMS
        if design == "sorted":
            one, other = (x.sort_values(["arm", "y"], ignore_index=True) for x in (one, other))
        elif design != "random":
            other["arm"] = one.arm
        values.append(evaluate(other, taught(one), **NAMES, propensity="p").value["snipw"])
    # The weights' mean square is 5.41.
    assert abs(np.mean(values) - rate) < 4 * np.sqrt(5.41 * rate / 30_000)


def test_a_policy_that_does_not_learn_is_accepted():
    result = evaluate(LOG, taught(LOG, policy=bb.Uniform()), **NAMES, propensity="p")
    assert result.value["ipw"] == pytest.approx(LOG.y.mean())
