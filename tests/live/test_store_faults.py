"""Files that are refused, and writes that fail."""

import resource
import signal
import sqlite3
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest
from live.experiments import clicks, play, sql

import bayesbandit as bb
from bayesbandit import StoreError
from bayesbandit.store import sqlite
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store


def opened(path, **settings):
    return bb.Agent(clicks(), bb.Thompson(), seed=0, store=path, propensity_draws=0, **settings)


@pytest.fixture
def store(tmp_path):
    with opened(path := tmp_path / "an #odd? name.db") as agent:
        play(agent, 30)
    return path


def overwrite(path, start, data):
    old = path.read_bytes()
    path.write_bytes(old[:start] + data + old[start + len(data) :])


def strange(path):
    record = Record("future", None, {})
    with open_store(path, first=record) as file, file.writing():
        file.append([record])


def foreign(path):
    path.unlink()
    sql(path, "CREATE TABLE log (x)")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: sql(path, "PRAGMA user_version = 3"), "version 3, newer"),
        (lambda path: path.write_text("arm,y\n" * 500), "not a bayesbandit store"),
        (lambda path: path.write_text("x"), "not a bayesbandit store"),
        (foreign, "SQLite database, but not"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4096]), "damaged"),
        (lambda path: overwrite(path, 4096, bytes(4096)), "damaged"),
        (lambda path: overwrite(path, 150, b"\xff" * 3900), "damaged"),
        (lambda path: overwrite(path, path.read_bytes().rfind(b'"y":0'), b'"y":1'), "checksum"),
        (lambda path: sql(path, "DELETE FROM log WHERE seq = 9"), "entry 9 is missing"),
        (lambda path: sql(path, "DELETE FROM pending"), "disagree"),
        (strange, "unknown kind 'future'"),
        (lambda path: sql(path, "DROP TABLE log"), "damaged"),
    ],
)
def test_a_bad_file_is_refused_and_untouched(store, spoil, message):
    spoil(store)
    before = store.read_bytes()
    with pytest.raises(StoreError, match=message):
        opened(store)
    assert store.read_bytes() == before
    assert [*store.parent.iterdir()] == [store]


def test_a_large_store_is_checked_as_it_is_read(store, monkeypatch):
    monkeypatch.setattr(sqlite, "CHECKED_BYTES", 0)
    sql(store, "UPDATE log SET body = replace(body, 'time', 'tame') WHERE seq = 5")
    agent = opened(store)
    for read in (agent.history, open_store(store).verify):
        with pytest.raises(StoreError, match="entry 5 fails its checksum"):
            read()


def test_a_spoilt_snapshot_is_ignored(store):
    with opened(store) as agent:
        expected = agent.posterior.mean()
    sql(store, "UPDATE snapshots SET arrays = substr(arrays, 9)")
    np.testing.assert_equal(opened(store).posterior.mean(), expected)


@pytest.mark.parametrize("path", ["", ":memory:", 3, "no/such/folder.db", "."])
def test_a_bad_path_is_refused(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=r"path of a file|cannot be opened"):
        opened(path)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def no_room(path):
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("window", [0, 10**6])
@pytest.mark.parametrize(("trouble", "message"), [(locked, "is locked"), (no_room, "may be full")])
def test_a_failed_write_changes_nothing(tmp_path, trouble, message, window):
    agent = opened(path := tmp_path / "s.db", timeout=0.01)
    twin, table = opened(None), pd.DataFrame({"arm": ["a", "b"], "y": [1, 0]})
    for one in (agent, twin):
        one.update_from(table, action="arm", y="y")
        one.expire(0, older_than=window)
        play(one, 3)
    for call in (
        agent.select,
        lambda: agent.observe(4, 1),
        lambda: agent.update("a", 1),
        lambda: agent.update_from(table, action="arm", y="y", key="again"),
        lambda: agent.expire(0, older_than=0),
        lambda: agent.expire(0, older_than=1000),
        lambda: agent.retire("a"),
    ):
        with pytest.raises(StoreError, match=message), trouble(path):
            call()
    np.testing.assert_equal(play(agent, 10), play(twin, 10))
    assert opened(path).history().equals(twin.history())
    np.testing.assert_equal(agent.posterior.mean(), twin.posterior.mean())


def test_a_full_disk_is_named(store, monkeypatch):
    connect, made = sqlite3.connect, []
    monkeypatch.setattr(
        sqlite3, "connect", lambda *a, **k: made.append(connect(*a, **k)) or made[-1]
    )
    agent = opened(store)
    made[-1].execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk.
    with pytest.raises(StoreError, match="disk is full"):
        agent.select_many(200)
    assert len(agent.pending()) == len(opened(store).pending()) == 1


def test_a_closed_agent_says_so(store):
    with opened(store) as agent:
        agent.select()
        agent.close()
    with pytest.raises(StoreError, match="is closed"):
        agent.select()
