"""What only a server can do to a store: break, restart, and ask for a password."""

import subprocess
import sys
import traceback
from pathlib import Path

import pytest
from live.experiments import clicks, play
from store.server import PASSWORD, Cable, sql

import bayesbandit as bb
from bayesbandit.store.base import Record
from bayesbandit.store.opening import copy_store, open_store

FIRST = Record("setup", None, {"time": 0})


def agent_on(where, **settings):
    return bb.Agent(clicks(), bb.Thompson(), store=where, seed=1, **settings)


def test_experiments_share_a_database_and_decide_as_on_a_file(postgres, tmp_path):
    url, expected = postgres.database(), play(agent_on(tmp_path / "s.db"), 12)
    for name in ("one", "two"):
        with agent_on(url, name=name) as agent:
            first = play(agent, 6)
        assert first + play(agent_on(url, name=name), 6) == expected
    assert len(bb.offline.decisions(url, "two")) == 12
    with pytest.raises(bb.StoreError, match=r"no such store.*\['one', 'two'\]"):
        agent_on(url, read_only=True)
    with pytest.raises(bb.StoreError, match="read_only"):
        agent_on(url, name="one", read_only=True).select()


@pytest.mark.parametrize("delivered", [False, True])
def test_a_write_whose_answer_is_lost_counts_once(postgres, delivered):
    cable = Cable(postgres, postgres.database())
    agent, cable.delivers = agent_on(cable.url), delivered
    for _ in range(8):  # Enough for the statement to be prepared.
        cable.words = b"propensity"
        made = agent.select()
        assert cable.words is None
        cable.words = b"source"
        agent.observe(made.id, 1)
        assert cable.words is None
    assert [*agent.history().id] == [*agent.decisions().id] == [*range(8)]


@pytest.mark.parametrize("delivered", [False, True])
def test_a_commit_whose_answer_is_lost_says_what_happened(postgres, delivered):
    cable = Cable(postgres, postgres.database())
    store = open_store(cable.url, first=FIRST)
    cable.words, cable.delivers = b"COMMIT", delivered
    try:
        with store.writing():
            store.append([Record("decision", 0, {"time": 0})])
    except bb.StoreError as error:
        assert not delivered and "Nothing was changed" in str(error)
    else:
        assert delivered
    assert store.verify() == 1 + delivered


def test_an_agent_outlasts_a_restart_but_not_a_loss_of_entries(postgres):
    agent = agent_on(url := postgres.database())
    made = agent.select()
    postgres.stop()
    try:
        with pytest.raises(bb.StoreError, match="cannot be reached"):
            agent.observe(made.id, 1)
    finally:
        postgres.start()
    agent.observe(made.id, 1)
    assert len(agent.history()) == 1
    sql(
        url,
        "DELETE FROM bayesbandit_log WHERE seq = 3; UPDATE bayesbandit_experiments SET length = 2",
    )
    with pytest.raises(bb.StoreError, match="lost entries"):
        agent.select()


def test_a_lock_is_waited_for_only_so_long(postgres):
    agent = agent_on(url := postgres.database(), timeout=0.05)
    with open_store(url, first=FIRST).writing(), pytest.raises(bb.StoreError, match="locked"):
        agent.select()
    assert agent.select().id == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda url: url.replace(PASSWORD, f"{PASSWORD}x"),
        lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"),
        lambda url: url.replace(PASSWORD, f"1/{PASSWORD}"),
        lambda url: url.replace(PASSWORD, f"%zz{PASSWORD}"),
        lambda url: f"{url}x",
        lambda url: f"{url}?pasword={PASSWORD}",
        lambda url: url.replace("postgresql", "mysql"),
        lambda url: f"host=127.0.0.1 password={PASSWORD}",
        Path,
    ],
)
def test_no_error_shows_the_password(postgres, spoil, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (agent_on, bb.offline.decisions, lambda where: bb.offline.evaluate(where, {"a": 1})):
        with pytest.raises(bb.StoreError) as caught:
            use(spoil(postgres.url()))
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert not [*tmp_path.iterdir()]


def test_nothing_that_an_agent_shows_has_the_password(postgres):
    agent = agent_on(postgres.database())
    assert "postgresql://127.0.0.1" in agent._repr_html_()
    assert PASSWORD not in repr(agent) + agent._repr_html_()


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE bayesbandit_log SET body = replace(body, '1', '2') WHERE seq = 3", "checksum"),
        ("DELETE FROM bayesbandit_log WHERE seq = 2", "missing"),
        ("DELETE FROM bayesbandit_log WHERE seq = 4", "3 of its 4"),
        ("DELETE FROM bayesbandit_pending", "pending"),
        ("UPDATE bayesbandit_experiments SET version = 3", "newer"),
    ],
)
def test_damage_is_found(postgres, statement, cause):
    play(agent_on(url := postgres.database()), 2)
    sql(url, statement)
    with pytest.raises(bb.StoreError, match=cause):
        open_store(url).verify()


def test_a_released_store_is_copied_there_and_back(postgres, tmp_path):
    url = postgres.database()
    for file in (Path(__file__).parents[1] / "live/version_1").glob("*.db"):
        (own := tmp_path / file.name).write_bytes(file.read_bytes())
        copy_store(source := open_store(own), url, file.stem)
        copy_store(there := open_store(url, name=file.stem), back := f"{own}.back", None)
        assert [*open_store(back).since(0)] == [*source.since(0)]
        assert there.pending() == source.pending() and there.verify() == source.length()


def test_a_copy_is_brought_up_to_date_and_never_overwritten(where, tmp_path):
    play(agent := agent_on(path := tmp_path / "from.db"), 3)
    copy_store(open_store(path), where, None)
    play(agent, 3)
    assert copy_store(open_store(path), where, None) == 12
    assert play(agent_on(where), 2) == play(agent, 2)  # At other times, so the logs now differ.
    with pytest.raises(bb.StoreError, match="holds entries"):
        copy_store(open_store(path), where, None)


@pytest.mark.slow
def test_killed_writers_and_a_crashing_server_lose_nothing(postgres):
    """`python -m store.chaos 100` is the same, for longer."""
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-m", "store.chaos", "6"], cwd=tests, check=True, timeout=600)
