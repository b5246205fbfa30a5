"""Stores resume exactly, and keep users' terms."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from live.experiments import (
    POLICIES,
    click,
    clicks,
    logistic,
    play,
    roads,
    slates,
    sql,
    square,
)

import bayesbandit as bb
from bayesbandit.live.engine import Engine
from bayesbandit.store import codec
from bayesbandit.store.base import to_json
from bayesbandit.store.opening import open_store

TESTS = Path(__file__).parents[1]
slow = partial(pytest.param, marks=pytest.mark.slow)


def assert_resumes(problem, policy, path, outcome=click, table=None, rounds=(50, 30), **settings):
    unbroken = bb.Agent(problem, policy, seed=3, **settings)
    stored = bb.Agent(problem, policy, seed=3, store=path, **settings)
    for agent in (unbroken, stored):
        play(agent, 3, outcome)
        if table is not None:
            agent.update_from(pd.DataFrame(table), action="action", y="y")
        play(agent, rounds[0] - 3, outcome)
    stored.close()
    assert sql(path, "SELECT max(seq) FROM snapshots") == sql(path, "SELECT max(seq) FROM log")
    sql(bare := shutil.copy(path, path.with_name("bare.db")), "DELETE FROM snapshots")
    expected = play(unbroken, rounds[1], outcome)
    for file in (path, bare):
        with bb.Agent(problem, policy, store=file, **settings) as agent:
            np.testing.assert_equal(play(agent, rounds[1], outcome), expected)
            np.testing.assert_equal(agent.posterior.mean(), unbroken.posterior.mean())
            assert agent.history().astype(str).equals(unbroken.history().astype(str))


@pytest.mark.slow
@pytest.mark.parametrize("policy", [*POLICIES[:6], *map(slow, POLICIES[6:])], ids=repr)
def test_every_policy_resumes(policy, tmp_path):
    draws = None if policy == bb.Thompson() else 0
    assert_resumes(clicks(), policy, tmp_path / "s.db", propensity_draws=draws)


@pytest.mark.slow
def test_a_sampled_posterior_resumes(tmp_path):
    table = {"action": [0, 1, 2] * 5, "y": [1, 0, 0, 1, 1] * 3}
    assert_resumes(logistic(), bb.Thompson(), tmp_path / "s.db", table=table, propensity_draws=0)


@pytest.mark.parametrize(
    ("problem", "outcome", "table"),
    [
        (roads, lambda d: [1 + d.id / 7] * len(d.action), {"action": [["s", "t"]], "y": [[0.1]]}),
        (slates, lambda d: [d.id % 2, 1], {"action": [("d", "a")] * 2, "y": [(1, 0), (0, 0)]}),
        (square, lambda d: np.sin(d.id), {"action": [(0.1, -1.1), (0.05, 0.3)], "y": [0.3, 2]}),
    ],
    ids=["paths", "slates", "region"],
)
@pytest.mark.slow
def test_other_actions_resume(problem, outcome, table, tmp_path):
    assert_resumes(problem(), bb.Thompson(), tmp_path / "s.db", outcome, table, (8, 8))


@pytest.mark.slow
@pytest.mark.parametrize(
    "cases",
    [
        pytest.param("[(clicks(), bb.EXP3())]", id="one"),
        slow("[(clicks(), policy) for policy in POLICIES]", id="every policy"),
        slow("[(logistic(nuts), bb.Thompson()) for nuts in (False, True)]", id="sampled"),
    ],
)
@pytest.mark.filterwarnings("ignore::bayesbandit.InferenceWarning")  # The samplers are tiny.
def test_a_new_process_resumes_from_the_snapshot(cases, tmp_path):
    """The first process has no compilation cache, and so takes the other branch of `immediate`."""
    script = (
        "from live.experiments import *\n"
        f"for i, case in enumerate({cases}):\n"
        f"    store = {str(tmp_path)!r} + f'/{{i}}.db'\n"
        "    with bb.Agent(*case, seed=1, store=store, propensity_draws=0) as agent:\n"
        "        play(agent, 50)"
    )
    plain = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    subprocess.run([sys.executable, "-c", script], cwd=TESTS, env=plain, check=True)
    for i, case in enumerate(eval(cases)):
        unbroken = bb.Agent(*case, seed=1, propensity_draws=0)
        play(unbroken, 50)
        with pytest.MonkeyPatch.context() as patch:
            patch.delattr(Engine, "learn")
            agent = bb.Agent(*case, store=tmp_path / f"{i}.db", propensity_draws=0)
        np.testing.assert_equal(play(agent, 100), play(unbroken, 100))


@pytest.mark.slow
def test_writers_that_are_killed_lose_nothing(tmp_path):
    store, kills = tmp_path / "s.db", "20"
    (receipts := tmp_path / "receipts").mkdir()
    command = [sys.executable, "-m", "live.writers", store, receipts, kills]
    subprocess.run(command, cwd=TESTS, check=True)
    lines = [line.split() for file in receipts.iterdir() for line in file.read_text().splitlines()]
    decided = [(int(id), action) for kind, id, action in lines if kind == "decision"]
    settled = {(int(id), int(y)) for kind, id, y in lines if kind == "outcome"}
    with bb.Agent(clicks(), bb.Thompson(), store=store) as agent:
        history, decisions, mean = agent.history(), agent.decisions(), agent.posterior.mean()
    assert len(dict(decided)) == len(decided) >= int(kills)
    assert set(decided) <= set(zip(decisions.id, decisions.action, strict=True))
    assert history.id.is_unique
    assert settled <= set(zip(history.id, history.y, strict=True))
    counts = history.groupby("action").y.agg(["sum", "size"]).reindex([*"abc"], fill_value=0)
    np.testing.assert_allclose(mean["theta"], (1 + counts["sum"]) / (2 + counts["size"]), 1e-6)
    sql(store, "DELETE FROM snapshots")
    np.testing.assert_equal(bb.Agent(clicks(), bb.Thompson(), store=store).posterior.mean(), mean)
    assert open_store(store).verify() > len(history)


def test_threads_and_agents_share_a_store(tmp_path):
    def opened(seed):
        return bb.Agent(clicks(), bb.Thompson(), seed=seed, store=tmp_path / "s.db")

    def one_round(i):
        decision = agents[i % 2].select()
        agents[1 - i % 2].observe(decision.id, 1)
        return decision.id

    with ThreadPoolExecutor(4) as pool:
        agents = [*pool.map(opened, (0, 1))]
        assert sorted(pool.map(one_round, range(60))) == [*range(60)]
    wins = agents[0].history().action.value_counts().reindex([*"abc"], fill_value=0)
    assert wins.sum() == 60
    for agent in agents:
        np.testing.assert_allclose(agent.posterior.mean()["theta"], (1 + wins) / (2 + wins), 1e-6)


def test_a_changed_model_is_rebuilt_and_says_so_once(tmp_path):
    with bb.Agent(clicks(), bb.Thompson(), store=(path := tmp_path / "s.db")) as agent:
        agent.update("a", 1)
        agent.update_from(pd.DataFrame({"arm": ["c", "c"], "y": [0, 1]}), action="arm", y="y")
    for problem, changed, means in [
        (clicks(("c", "a", "b")), "labels", [2 / 4, 2 / 3, 1 / 2]),
        (clicks(("c", "a", "b"), 3.0), "model", [4 / 6, 4 / 5, 3 / 4]),
    ]:
        with pytest.warns(bb.BanditWarning, match=f"The {changed} changed.*rebuilt.*3 outcomes"):
            bb.Agent(problem, bb.Thompson(), store=path).close()
        with bb.Agent(problem, bb.Thompson(), store=path) as agent:
            np.testing.assert_allclose(agent.posterior.mean()["theta"], means, 1e-6)
    before = path.read_bytes()
    with pytest.raises(bb.DataError, match="'c' is not one of the arms"):
        bb.Agent(clicks(("a", "b", "d")), bb.Thompson(), store=path)
    assert path.read_bytes() == before


def test_a_policy_does_not_read_the_memos_of_another(tmp_path):
    """To EXP3, a memo is the probability of the arm. Thompson's choices have no known one."""
    with bb.Agent(clicks(), bb.Thompson(), seed=0, store=(path := tmp_path / "s.db")) as agent:
        play(agent, 20)
    agent = bb.Agent(clicks(), bb.EXP3(), store=path)
    agent.expire(0, older_than=0)
    np.testing.assert_allclose(agent.probabilities(), 1 / 3, 1e-6)
    agent.observe((own := agent.select()).id, 0)
    weight = np.exp(-3 * np.sqrt(np.log(3) / (3 * 22)))
    assert agent.probabilities()[own.action] == pytest.approx(weight / (2 + weight), 1e-5)


def test_a_policy_whose_code_changed_does_not_use_the_snapshot(tmp_path):
    def counting(step):
        @dataclass(frozen=True)
        class Counting(bb.Policy):
            def init(self, problem):
                return jnp.zeros((), int)

            def update(self, state, feedback):
                return state + step

            def choose(self, key, state, turn):
                return bb.Choice(state % 3)

        return bb.Agent(clicks(), Counting(), store=tmp_path / "s.db", propensity_draws=0)

    with counting(1) as agent:
        agent.update("a", 1)
    assert (counting(1).select().action, counting(2).select().action) == ("b", "c")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
        lambda parts: st.lists(parts, max_size=3).map(tuple),
    )
)
def test_a_label_keeps_its_type(label):
    assert repr(codec.frozen(json.loads(to_json(label)))) == repr(label)


def test_a_label_that_cannot_be_kept_is_refused(tmp_path):
    with pytest.raises(bb.DataError, match="cannot keep the label b'raw'"):
        bb.Agent(clicks(("a", b"raw", "c")), bb.Thompson(), store=tmp_path / "s.db")
    assert not [*tmp_path.iterdir()]


def test_the_floor_is_remembered_until_another_is_given(tmp_path):
    problem, store = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2)), tmp_path / "log.db"
    for floor, kept in [(0.2, 0.2), (None, 0.2), (0, 0), (None, 0)]:
        with bb.Agent(problem, bb.Greedy(), store=store, floor=floor) as agent:
            agent.update(0, 1)
            assert agent.probabilities()[1] == pytest.approx(kept)
