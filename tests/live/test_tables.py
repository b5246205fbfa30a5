"""Agents on tables of users: features, batches, sparse words and candidates."""

import copy
import pickle
import shutil
import sqlite3
from contextlib import closing
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandit as bb
from bayesbandit.numerics.versioned import Versioned

ARMS = bb.Arms(["coupon", "gift", "nothing"])


def visitors(count, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"country": rng.choice([*"ABCDEFGH"], count), "age": rng.integers(18, 80, count)}
    return pd.DataFrame(columns, [f"u{i}" for i in range(count)])


def bought(users, actions, seed=0):
    liked = np.where(users.age < 50, "coupon", "gift") == np.asarray(actions)
    return pd.Series(
        np.random.default_rng(seed).random(len(users)) < 0.1 + 0.7 * liked, users.index
    )


@cache
def offers(formula=None, family="bernoulli"):
    features = bb.Features(visitors(200), formula)
    return bb.Problem(bb.models.glm(ARMS, features, family=family), ARMS, contexts=features)


def played(agent, sizes=(300, 300)):
    for seed, size in enumerate(sizes):
        made = agent.select_for(users := visitors(size, seed))
        agent.observe_many(made.id, bought(users, made.action, seed))
    return agent


def same_posterior(first, second):
    np.testing.assert_equal(first.posterior.mean(), second.posterior.mean())


def test_a_batch_decides_as_single_calls_do():
    agent, users = played(bb.Agent(offers(), bb.Thompson(), seed=0), [40]), visitors(300, 5)
    twin, made = copy.copy(agent), agent.select_for(users)
    singly = [twin.select(row) for row in users.to_dict("records")]
    assert made.index.equals(users.index) and singly[0].context == users.iloc[0].to_dict()
    assert [(x.id, x.action) for x in singly] == [*zip(made.id, made.action, strict=True)]
    chances = [twin.probabilities(x.context)[x.action] for x in singly[:20]]
    assert np.abs(made.propensity[:20] - chances).max() < 4 * 0.05


def test_it_learns_who_likes_what():
    agent, users = played(bb.Agent(offers(), bb.Thompson(), seed=0), [300] * 4), visitors(300, 9)
    predicted = agent.posterior.predict(users)
    assert (predicted.idxmax(axis=1) == np.where(users.age < 50, "coupon", "gift")).mean() > 0.85
    np.testing.assert_allclose(predicted.iloc[3], agent.posterior.rewards(users.iloc[3])["mean"])
    each = [agent.posterior.probability_best(row) for _, row in users[:4].iterrows()]
    np.testing.assert_allclose(
        agent.posterior.probability_best(users[:4]), np.mean(each, 0), atol=0.01
    )


def test_one_bad_row_is_named_and_nothing_is_applied():
    agent, users = bb.Agent(offers(), bb.Thompson(), seed=0), visitors(30)
    with pytest.raises(bb.DataError, match=r"row 'u7'.*'age' holds 'old'"):
        agent.select_for(users.assign(age=[*users.age[:7], "old", *users.age[8:]]))
    made = agent.select_for(users)
    y = bought(users, made.action).astype(float)
    for wrong, cause in [(2, "id 7"), (np.nan, "id 7.*missing")]:
        with pytest.raises(bb.DataError, match=cause):
            agent.observe_many(made.id, y.where(y.index != "u7", wrong))
    with pytest.raises(bb.DataError, match="No decision has the id 99"):
        agent.observe_many([0, 99], 1)
    with pytest.raises(bb.DataError, match="listed twice"):
        agent.observe_many([0, 0], [0, 1])
    with pytest.raises(bb.DataError, match="different indexes"):
        agent.observe_many(made.id, y.reset_index(drop=True))
    assert len(agent.pending()) == 30 and agent.history().empty
    for _ in range(2):
        agent.observe_many(made.id, y[::-1])
        assert agent.history().y.tolist() == y.tolist()


def test_a_store_replays_batches_and_takes_a_new_encoding(tmp_path):
    agent = played(bb.Agent(offers(), bb.Thompson(), seed=0, store=(path := tmp_path / "s.db")))
    agent.observe(agent.select({"country": "new", "age": None, "email": "a@b.c"}).id, 1)
    agent.update_from(visitors(20).assign(a="gift", y=1), action="a", y="y")
    same_posterior(agent, bb.Agent(offers(), bb.Thompson(), store=path))
    with closing(sqlite3.connect(shutil.copy(path, tmp_path / "t.db"))) as bare, bare:
        bare.execute("DELETE FROM snapshots")
    same_posterior(agent, bb.Agent(offers(), bb.Thompson(), store=tmp_path / "t.db"))
    assert b"a@b.c" not in path.read_bytes()

    wider = bb.Features(visitors(200, 1).assign(device=["phone", "tv"] * 100))
    agent.rebuild(bb.Problem(bb.models.glm(ARMS, wider), ARMS, contexts=wider))
    assert agent.history().context[600] == {"country": "new", "age": None}
    assert agent.select({"country": "A", "age": 18, "device": "tv"}).action == "coupon"
    with pytest.raises(bb.DataError, match="already loaded"):
        agent.update_from(visitors(20).assign(a="gift", y=1, device=None), action="a", y="y")


@pytest.mark.slow
def test_late_outcomes_and_evaluation_take_batches():
    now = [0.0]
    agent = bb.Agent(offers(), bb.Uniform(), seed=0, clock=lambda: now[0])
    agent.expire(0, older_than=10)
    made = agent.select_for(users := visitors(2000))
    y = bought(users, made.action)
    agent.observe_many(made.id[y], 1)
    assert not agent.posterior.mean()["weights"].any()
    now[0] = 11.0
    agent.expire(0, older_than=10)
    assert agent.posterior.predict(users).to_numpy().mean() == pytest.approx(y.mean(), abs=0.02)

    target = played(bb.Agent(offers(), bb.Greedy(), seed=1), [301, 299, 400])
    truth = bought(users, target.posterior.predict(users).idxmax(axis=1), 3).mean()
    for log, names in [
        (agent, {}),
        (users.assign(**made, y=y), {"action": "action", "y": "y", "propensity": "propensity"}),
    ]:
        found = bb.offline.evaluate(log, target, **names, level=0.999).loc["dr"]
        assert found.lower < truth < found.upper
    assert bb.offline.replay(agent, offers(), bb.Thompson(), runs=2).value.item() > 0.6


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EpsilonGreedy(0.3)], ids=repr)
def test_batches_need_no_features(policy):
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    agent = bb.Agent(problem, policy, seed=0, floor=0.1)
    agent.update(0, 1)
    chances, made = (
        agent.probabilities(available=[0, 2]),
        agent.select_for(range(2000), available=[0, 2]),
    )
    assert abs((made.action == 0).mean() - chances[0]) < 4 * 0.5 / 2000**0.5
    assert abs(made.propensity[made.action == 0].mean() - chances[0]) < 4 * 0.05 / 8**0.5
    agent.observe_many(made.id, made.action == 2)
    wins = (made.action == 2).sum()
    assert agent.posterior.mean()["theta"][2] == pytest.approx((1 + wins) / (2 + wins))


def test_scale_narrows_thompsons_draws():
    model = bb.models.gaussian_linear(2, mean=[0, 1], features=np.eye(2))
    agent = bb.Agent(bb.Problem(model, bb.Arms(2)), bb.Thompson(scale=0.5))
    assert abs(agent.probabilities()[1] - stats.norm.cdf(1 / (0.5 * 2**0.5))) < 4 * 0.003


@pytest.mark.slow
@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_amounts_and_counts_are_learnt(family):
    users, rng = visitors(3000), np.random.default_rng(0)
    made = (agent := bb.Agent(offers(None, family), bb.Uniform(), seed=0)).select_for(users)
    mean = np.where(made.action == "gift", 60.0, 40.0)
    agent.observe_many(made.id, rng.poisson(mean) if family == "poisson" else rng.normal(mean, 7))
    np.testing.assert_allclose(agent.posterior.predict(users).mean(), [40, 60, 40], atol=4 * 0.25)


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 4), st.floats(-9, 9)), max_size=20))
def test_every_version_of_an_array_stays_as_it_was(changes):
    versions, arrays = [Versioned(np.zeros(5))], [np.zeros(5)]
    for source, place, value in changes:
        versions.append(
            versions[source := source % len(arrays)].with_rows(np.array([place]), value)
        )
        arrays.append(np.where(np.arange(5) == place, value, arrays[source]))
        np.testing.assert_array_equal(versions[source].array, arrays[source])
    assert all((x.array == y).all() for x, y in zip(versions, arrays, strict=True))


@pytest.mark.slow
def test_hashed_words_are_learnt_and_logged_as_text(tmp_path):
    rng = np.random.default_rng(0)
    words = rng.choice([f"w{i}" for i in range(3000)], (900, 4)).astype(object)
    words[:, 0] = rng.choice(["coupon", "gift", "nothing"], 900)
    users = pd.DataFrame({"query": [*map(" ".join, words)], "age": rng.normal(size=900)})
    features = bb.Features(users, text=["query"])
    problem = bb.Problem(bb.models.glm(ARMS, features), ARMS, contexts=features)
    assert features.size == 2**18 + 1 and "leaves out every covariance" in str(problem)
    agent = bb.Agent(problem, bb.Thompson(), seed=0, store=(path := tmp_path / "s.db"))
    for row, liked in zip(users[:300].to_dict("records"), words[:300, 0], strict=True):
        agent.observe((made := agent.select(row)).id, made.action == liked)
    made = agent.select_for(users[300:600])
    agent.observe_many(made.id, made.action == words[300:600, 0])
    predicted = agent.posterior.predict(users[600:])
    assert (predicted.idxmax(axis=1) == words[600:, 0]).mean() > 0.98
    weights, x = agent.posterior.mean(), features.encode(users.iloc[600])
    assert weights["weights"].shape == (3, features.size)
    logits = weights["arm_intercept"] + (weights["weights"][:, x.indices] @ x.values)
    assert logits.argmax() == predicted.iloc[0].argmax()
    with closing(sqlite3.connect(path)) as bare:
        assert bare.execute("SELECT max(length(body)) FROM log WHERE id > 0").fetchone()[0] < 400
    same_posterior(agent, bb.Agent(problem, bb.Thompson(), store=path))


def articles(ids):
    rng = [np.random.default_rng(id) for id in ids]
    rows = [
        {"topic": x.choice(["sport", "food", "news"]).item(), "length": x.normal()} for x in rng
    ]
    return pd.DataFrame(rows, [f"a{id}" for id in ids])


@cache
def news():
    items, features = bb.Candidates(articles(range(20))), bb.Features(visitors(200))
    return bb.Problem(bb.models.glm(items, features), items, contexts=features)


def test_new_items_are_chosen_by_their_features(tmp_path):
    agent, rng = (
        bb.Agent(news(), bb.Thompson(), seed=0, store=tmp_path / "s.db"),
        np.random.default_rng(0),
    )
    hits, catalogue = [], articles(range(100, 400))
    for t, row in enumerate(visitors(250).to_dict("records")):
        items = catalogue.iloc[t : t + rng.integers(5, 30)]
        made = agent.select(row, available=items)
        hits.append(items.topic[made.action] == ("sport" if row["age"] < 50 else "food"))
        agent.observe(made.id, hits[-1])
    assert np.mean(hits[-100:]) > 0.65
    log, listed = agent.decisions(), bb.offline.items(agent)
    assert log.action[249] == made.action and log.available[249] == tuple(items.index)
    assert listed.index.is_unique and listed.drop(columns="since").equals(
        catalogue.loc[listed.index].rename_axis("item")
    )
    assert agent.history().action[249] == made.action and (log.propensity > 0).all()
    same_posterior(agent, bb.Agent(news(), bb.Thompson(), store=tmp_path / "s.db"))


@pytest.mark.slow
def test_candidates_work_with_the_rest():
    agent, user = bb.Agent(news(), bb.EpsilonGreedy(0.2), seed=0), {"country": "A", "age": 20}
    many, twins = articles(range(1000)), articles([1, 1]).set_axis(["x", "y"])
    assert agent.select(user, available=many[:1]).propensity == pytest.approx(1)
    assert agent.probabilities(user, available=twins).tolist() == pytest.approx([0.5, 0.5])
    made = agent.select_for(visitors(200), available=many)
    agent.observe_many(made.id, many.topic[made.action].to_numpy() == "food")
    agent.update(many.loc["a3"], 1, user)
    table = visitors(5).assign(item=[*"pqrst"], topic="food", length=0.0, y=1)
    agent.update_from(table, action="item", y="y")
    assert agent.history().action[-6:].tolist() == ["a3", *"pqrst"]
    twin = pickle.loads(pickle.dumps(agent))
    twin.rebuild(news())
    best = twin.posterior.rewards(user, available=many)["mean"].idxmax()
    assert (
        many.topic[best]
        == "food"
        == many.topic[agent.posterior.predict(visitors(1), available=many).iloc[0].idxmax()]
    )
    assert agent.posterior.probability_best(user, available=many[:9]).sum() == pytest.approx(1)
    for items, cause in [
        (None, "available="),
        (many[:0], "1 to 1,000"),
        (articles([1, 1]), "'a1'"),
    ]:
        with pytest.raises(bb.DataError, match=cause):
            agent.select(user, available=items)
    regret = bb.simulate(news(), bb.Thompson(), horizon=300, runs=8).regret[0]
    assert 0 <= regret[-50:].mean() < regret[:20].mean() / 2


def test_a_context_that_would_overflow_is_refused():
    problem = bb.Problem(
        bb.models.logistic(np.eye(2)), bb.Arms(2), contexts=np.eye(2), inference=bb.EP()
    )
    agent, wild = bb.Agent(problem, bb.Thompson()), pd.DataFrame({"arm": [0], "y": 1, "a": 1e200})
    with pytest.raises(bb.DataError, match="overflow"):
        agent.update(0, 1, [1e200, 0])
    with pytest.raises(bb.DataError, match="overflow"):
        agent.update_from(wild.assign(b=0), action="arm", y="y", context=["a", "b"])
    assert not any(x.any() for x in agent.posterior.mean().values())


@pytest.mark.slow
@pytest.mark.parametrize("rates", [(0.2, 0.5, 0.35), (0.03, 0.06, 0.09)])
def test_hashed_words_do_not_lean_to_the_decisions_that_expired_last(rates):
    """Each arm's rate is within its own standard error of the share of clicks in the log."""
    rng, size = np.random.default_rng(0), 600
    users = pd.DataFrame({"query": rng.choice(["red hat", "blue shoe", "green sock"], size)})
    features = bb.Features(users, text=["query"], bits=10)
    problem = bb.Problem(bb.models.glm(3, features), bb.Arms(3), contexts=features)
    agent = bb.Agent(problem, bb.Uniform(), seed=0)
    for _ in range(8):
        made = agent.select_for(users)
        agent.observe_many(made.id[rng.random(size) < np.take(rates, [*made.action])], 1)
        agent.expire(0, older_than=0)
        seen = agent.history().groupby("action").y
        assert (abs(agent.posterior.predict(users).mean() - seen.mean()) < seen.sem()).all()
