"""The stores in version_1/ must never be made again: every release has to read them as they are."""

import json
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from live.experiments import (
    ODD_LABELS,
    baskets,
    campaign,
    clicks,
    roads,
    slates,
    sql,
    square,
    visits,
)

import bayesbandit as bb
from bayesbandit.store import codec
from bayesbandit.store.opening import open_store

STORES = Path(__file__).parent / "version_1"
MANUAL = (Path(__file__).parents[2] / "docs/store-format.md").read_text("utf-8")
PROBLEMS = [baskets, campaign, clicks, roads, slates, square]

# A model traces differently under another JAX, and its store then says that it was rebuilt.
pytestmark = pytest.mark.filterwarnings("ignore:.*a new JAX can cause this")


def documented(kind):
    """The fields that the manual's table for a kind of entry has: the required, and all."""
    section = MANUAL.split(f"### `{kind}`")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    fields = [pair for row in rows for pair in re.findall(r"`(\w+)`(\??)", row)]
    return {"time", *(name for name, mark in fields if not mark)}, {"time", *dict(fields)}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(problem.__name__ for problem in PROBLEMS), "new"])
def test_a_store_is_as_the_manual_says(name, tmp_path):
    if name == "new":
        with bb.Agent(
            clicks(), bb.Thompson(), store=(path := tmp_path / "s.db"), holdout=0.1
        ) as agent:
            agent.observe(agent.select(available=["a"], unit="x").id, 1)
            agent.observe(0, 0, amend=True)
            agent.expire(0, older_than=60)
            table = pd.DataFrame({"arm": ["a"], "y": [1], "day": ["2024-01-01"]})
            agent.update_from(table, action="arm", y="y", time="day", key="first")
    else:
        path = shutil.copy(STORES / f"{name}.db", tmp_path)
    header = [sql(path, f"PRAGMA {x}") for x in ("application_id", "user_version", "journal_mode")]
    version, journal = (2, "delete") if name == "new" else (1, "wal")
    assert header == [[(0x42426E64,)], [(version,)], [(journal,)]]
    schema = "".join(x + ";" for (x,) in sql(path, "SELECT sql FROM sqlite_master WHERE sql > ''"))
    stated = "".join(MANUAL.split("```sql")[1].split("```")[0].split())
    if name != "new":
        index = "CREATEUNIQUEINDEXlog_by_idONlog(kind,id);"
        stated = stated.partition("CREATEUNIQUE")[0].replace(";", f";{index}", 1)
    assert "".join(schema.split()) == stated
    for place, (seq, kind, id, crc, body) in enumerate(sql(path, "SELECT * FROM log"), 1):
        checked = f"{seq},{kind},{'' if id is None else id},{body}".encode("ascii")
        assert (seq, crc) == (place, zlib.crc32(checked))
        required, known = documented(kind)
        assert required <= set(json.loads(body)) <= known


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.__name__)
@pytest.mark.usefixtures("float64")
def test_entries_are_still_written_as_they_were(problem, tmp_path):
    with open_store(shutil.copy(STORES / f"{problem.__name__}.db", tmp_path)) as database:
        for record in database.since(0):
            again = codec.dump(problem(), codec.load(problem(), record))
            assert (*again[:2], json.loads(json.dumps(again.body))) == record


@pytest.mark.slow
def test_arms(tmp_path):
    path = shutil.copy(STORES / "campaign.db", tmp_path)
    agent, (text, one, pair, hostile, umlaut) = (
        bb.Agent(campaign(), bb.Thompson(), store=path),
        ODD_LABELS,
    )
    history, decisions = agent.history(), agent.decisions()
    assert history.id.tolist() == [1, 0, 4, 5, 6, 2]
    assert history.action.tolist() == [one, text, umlaut, hostile, one, pair]
    assert history.y.tolist() == [4, 2, 7, 1, 3, 0]
    assert [x["shown"] for x in history.context] == [10, 8, 7, 6, 5, 10]
    assert decisions.status.tolist() == ["observed", "observed", "expired", "pending"]
    assert decisions.reward.tolist()[:3] == [5, 10, 0]
    assert decisions.propensity.tolist() == [1, 1, 1, 1]
    assert decisions.available.tolist() == [(text,), (one,), (pair,), (hostile,)]
    assert (agent.seed, agent.retired) == (2**70, (pair,))
    means = [3 / 10, 8 / 17, 1 / 12, 2 / 8, 8 / 9]
    np.testing.assert_allclose(agent.posterior.mean()["theta"], means, 1e-6)
    [waiting] = agent.pending()
    assert (waiting.id, waiting.action, waiting.context["price"]) == (3, hostile, 2.5)
    agent.observe(3, 10)
    assert agent.select({"shown": 1, "price": 1}).id == 7


def test_routes(tmp_path):
    path = shutil.copy(STORES / "roads.db", tmp_path)
    agent = bb.Agent(roads(), bb.Thompson(), store=path)
    direct, around = (("s", "t", 0),), (("s", 1, 1), (1, "t", 0))
    assert agent.history().action.tolist() == [around, direct, around]
    assert agent.history().y.tolist() == [(0.1, 2.0), (4.0,), (0.5, 1.0)]
    rates = agent.posterior.mean()["theta"][[*map(roads().actions.index, around + direct)]]
    np.testing.assert_allclose(rates, [5 / 3.6, 5 / 6, 4 / 7], 1e-6)


def test_counts(tmp_path):
    path = shutil.copy(STORES / "clicks.db", tmp_path)
    agent = bb.Agent(clicks(), bb.Thompson(), store=path)
    assert agent.history()["count"].tolist() == [12, 88, 18, 82]
    means = [13 / 102, 19 / 102, 1 / 2]
    np.testing.assert_allclose(agent.posterior.mean()["theta"], means, 1e-6)
    assert agent.pending()[0].propensity_method == "estimated from 1000 repeated choices"


def test_several_outcomes_and_a_change_of_policy(tmp_path):
    agent = bb.Agent(baskets(), bb.Uniform(), store=shutil.copy(STORES / "baskets.db", tmp_path))
    assert agent.history().y_bought.tolist() == [0, 1, 1, 0]
    np.testing.assert_equal(agent.history().y_basket.tolist(), [np.nan, 3.0, 1.5, np.nan])
    assert agent.decisions().reward.tolist() == [0, 3]
    np.testing.assert_allclose(agent.posterior.mean()["rate"], [2 / 4, 2 / 4], 1e-6)
    np.testing.assert_allclose(agent.posterior.mean()["size"], [1.5 / 2, 3 / 2], 1e-6)
    assert agent.seed == 2


def test_slates(tmp_path):
    agent = bb.Agent(slates(), bb.Thompson(), store=shutil.copy(STORES / "slates.db", tmp_path))
    assert agent.history().action.tolist() == [("d", "a"), ("a", "b")]
    np.testing.assert_allclose(agent.posterior.mean()["theta"], [1 / 4, 2 / 3, 1 / 2, 2 / 3], 1e-6)
    assert set(agent.pending()[0].action) == {"b", "c"}


def test_points(tmp_path):
    agent = bb.Agent(square(), bb.Thompson(), store=shutil.copy(STORES / "square.db", tmp_path))
    x, y = np.array([[0.1, -1.1], [0.05, 0.3]]), np.array([0.3, 2])
    np.testing.assert_allclose(np.stack(agent.history().action), x, 1e-6)
    exact = np.linalg.solve(np.eye(2) + x.T @ x, x.T @ y)
    np.testing.assert_allclose(agent.posterior.mean()["theta"], exact, 1e-5)
    assert np.isnan(agent.pending()[0].propensity)


@pytest.mark.slow
def test_outcomes_that_are_now_refused_stay_in_the_log_and_teach_nothing(tmp_path):
    """Two single outcomes and two of a table have the site -1, or events in no hours."""
    with pytest.warns(bb.BanditWarning, match="out of the posterior"):
        agent = bb.Agent(visits(), bb.Thompson(), store=shutil.copy(STORES / "visits.db", tmp_path))
    assert agent.history().y.tolist() == [3, 9, 7, 9, 1, 7]
    np.testing.assert_allclose(agent.posterior.mean()["rate"], [[5 / 3, 2], [2, 3 / 2]])
    assert agent.posterior.to_arviz(draws=5, pointwise=False).observed_data["y"].size == 2
    with pytest.raises(bb.DataError, match="out of range"):
        agent.update(0, 1, {"site": -1, "hours": 1})
