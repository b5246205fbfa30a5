"""Nothing is lost or doubled: by a retry, a copy, a fork, an interrupt or an upgrade."""

import copy
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from live.experiments import Clock, clicks, load, play, sql

import bayesbandit as bb

TESTS = Path(__file__).parents[1]
# A model traces differently under another JAX, and an old store then says that it was rebuilt.
pytestmark = pytest.mark.filterwarnings("ignore:.*a new JAX can cause this")
TABLE = pd.DataFrame({"arm": [*"abca"], "y": [1, 0, 1, 1]})


def loaded(agent, table=TABLE, **settings):
    agent.update_from(table, action="arm", y="y", **settings)
    return len(agent.history())


@pytest.fixture
def old_store(tmp_path):
    return Path(shutil.copy(TESTS / "live/version_1/clicks.db", tmp_path))


def test_a_load_counts_once(tmp_path):
    def opened(labels=("a", "b", "c")):
        return bb.Agent(clicks(labels), bb.Thompson(), store=tmp_path / "s.db")

    assert loaded(opened(), key="monday") == loaded(opened(), key="monday") == 4
    assert loaded(opened(), TABLE[::-1], key="monday") == 4
    with pytest.raises(bb.DataError, match="different table was loaded under the key 'monday'"):
        loaded(opened(), TABLE[1:], key="monday")
    TABLE.rename(columns=str.upper).to_csv(tmp_path / "t.csv", sep=";")
    with pytest.warns(bb.BanditWarning, match="rebuilt"):
        agent = opened(("c", "b", "a"))
    with pytest.raises(bb.DataError, match="key="):
        loaded(agent, tmp_path / "t.csv")
    assert loaded(agent, key="tuesday") == 8
    assert loaded(agent, TABLE[::-1]) == 12


def test_a_table_in_an_old_store_is_known_again(old_store):
    with pytest.raises(bb.DataError, match="already loaded"):
        load(bb.Agent(clicks(), bb.Thompson(), store=old_store), a=(12, 100), b=(18, 100))


@pytest.mark.parametrize("stored", [False, True])
def test_a_load_that_is_interrupted_anywhere_counts_once(stored, tmp_path):
    """The interrupt comes at each line in turn of the code that records and saves a load."""
    files = "journal.py", "log.py", "sqlite.py", "snapshots.py"

    def trace(frame, event, _):
        nonlocal lines
        if not frame.f_code.co_filename.endswith(files):
            return None
        if event == "line" and (lines := lines - 1) == 0:
            raise KeyboardInterrupt
        return trace

    store = tmp_path / "s.db" if stored else None
    agent, tracer = bb.Agent(clicks(), bb.Thompson(), store=store), sys.gettrace()
    for loads in range(1, 1000):
        lines = loads
        sys.settrace(trace)
        try:
            agent.update_from(TABLE, action="arm", y="y", key=loads)
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(tracer)
        agent.update_from(TABLE, action="arm", y="y", key=loads)
        if lines > 0:
            break
    assert 10 < loads < 999
    assert len(agent.history()) == 4 * loads
    assert agent.posterior.mean()["theta"][0] == pytest.approx((1 + 2 * loads) / (2 + 2 * loads))


@pytest.mark.slow
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_as_the_agent_does_and_apart_from_it(clone):
    agent = bb.Agent(clicks(half_life=20), bb.Thompson(), seed=0, floor=0.1, clock=Clock())
    agent.expire(0, older_than=5)
    play(agent, 8)
    agent.observe(agent.select().id, 1)
    twin = clone(agent)
    assert play(twin, 10) == play(agent, 10)
    assert twin.decisions().equals(agent.decisions())
    twin.update("a", 1)
    assert len(twin.history()) == len(agent.history()) + 1


def test_an_agent_with_a_store_is_not_copied(tmp_path):
    with pytest.raises(bb.StoreError, match="open it again"):
        copy.deepcopy(bb.Agent(clicks(), bb.Thompson(), store=tmp_path / "s.db"))


def test_a_forked_agent_refuses_to_repeat_its_parent(monkeypatch):
    agent = bb.Agent(clicks(), bb.Thompson())
    monkeypatch.setattr(os, "getpid", lambda: -1)
    with pytest.raises(bb.DataError, match="before a fork"):
        agent.select()


@pytest.mark.parametrize("users", [0, 1, 2], ids=["new", "upgraded", "old and shared"])
def test_a_plain_copy_of_an_idle_store_is_whole(users, old_store, tmp_path):
    path = old_store if users else tmp_path / "new.db"
    agents = [bb.Agent(clicks(), bb.Thompson(), store=path) for _ in range(1 + (users == 2))]
    play(agents[0], 5)
    twin = bb.Agent(clicks(), bb.Thompson(), store=shutil.copy(path, tmp_path / "copy.db"))
    assert twin.decisions().equals(agents[-1].decisions())
    assert twin.history().equals(agents[-1].history())


def test_a_reader_leaves_a_store_as_it_is(old_store):
    before = old_store.read_bytes()
    with bb.Agent(clicks(), bb.EXP3(), store=old_store, read_only=True) as agent:
        assert agent.posterior.mean()["theta"][0] == pytest.approx(13 / 102)
        with pytest.raises(bb.StoreError, match="read_only=True"):
            agent.select()
    assert old_store.read_bytes() == before
    bb.Agent(clicks(), bb.EXP3(), store=old_store).close()
    assert [*old_store.parent.iterdir()] == [old_store]
    assert sql(old_store, "PRAGMA user_version") == [(1,)]


def run(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=TESTS, capture_output=True, text=True, check=False)


READ_ONLY = """
import os, shutil, sqlite3, sys, tempfile
from bayesbandit import StoreError
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

def write(path):
    with (store := open_store(path, first=note)).writing():
        store.append([note])
    store.close()

data, note = open(sys.argv[1], "rb").read(), Record("note", None, {})
if os.getuid() == 0:  # Root may write to anything.
    os.setuid(65534)
with tempfile.TemporaryDirectory() as folder:
    for reader in ("ours", "ours", "sqlite"):
        if reader == "sqlite" or not os.path.exists(path := folder + "/s.db"):
            with open(path, "wb") as file:
                file.write(data)
        os.chmod(path, 0o444)
        if reader == "sqlite":
            sqlite3.connect(path).execute("SELECT * FROM log").connection.close()
        else:
            open_store(path).verify()
            try:
                write(path)
            except StoreError as error:
                print("read-only" in str(error), os.listdir(folder))
        os.chmod(path, 0o644)
        write(path)
"""


def test_a_store_that_was_read_only_can_be_written_again(old_store):
    done = run(READ_ONLY, old_store)
    assert (done.stdout, done.stderr) == ("True ['s.db']\n" * 2, "")


KILLED = """
import os, signal, sqlite3, sys
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

path, last = sys.argv[1], int(sys.argv[2])
connect, connections = sqlite3.connect, []
sqlite3.connect = lambda *a, **k: connections.append(connect(*a, **k)) or connections[-1]
store, seen = open_store(path, first=Record("note", None, {})), []
connections[-1].set_trace_callback(
    lambda sql: (seen.append(sql), len(seen) == last and os.kill(os.getpid(), signal.SIGKILL))
)
with store.writing():
    store.append([Record("window", None, {"time": 0, "seconds": 60, "y": {"y": 0}})])
store.close()
"""


@pytest.mark.slow
def test_an_upgrade_that_is_killed_at_any_statement_is_whole_or_undone(old_store, tmp_path):
    before = sql(old_store, "SELECT * FROM log")
    for last in range(1, 30):
        path = shutil.copy(old_store, tmp_path / f"{last}.db")
        status = run(KILLED, path, last).returncode
        assert status in (0, -signal.SIGKILL)
        [(version,)], log = sql(path, "PRAGMA user_version"), sql(path, "SELECT * FROM log")
        assert (version, len(log) - len(before)) == ((1, 0) if status else (2, 1))
        assert log[: len(before)] == before
        with bb.Agent(clicks(), bb.Thompson(), store=path) as agent:
            np.testing.assert_allclose(agent.posterior.mean()["theta"][:2], [13 / 102, 19 / 102])
        if not status:
            break
    assert 5 < last < 29


def test_tables_that_agree_in_their_low_bytes_are_different_loads():
    problem = bb.Problem(bb.models.gaussian_linear(2, features=np.eye(2)), bb.Arms(["a", "b"]))
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    for loads, y in enumerate((1, 257, 1.5, -255), 1):
        assert loaded(agent, pd.DataFrame({"arm": ["a", "b"], "y": [0, y]})) == 2 * loads
    with pytest.raises(bb.DataError, match="already loaded"):
        loaded(agent, pd.DataFrame({"arm": ["a", "b"], "y": [-0.0, 1.0]}))


def test_a_long_table_is_learnt_whole():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"arm": rng.choice([*"abc"], 140_001), "y": rng.integers(2, size=140_001)})
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms([*"abc"]))
    (agent := bb.Agent(problem, bb.Thompson(), seed=0)).update_from(log, action="arm", y="y")
    y = log.groupby("arm").y
    np.testing.assert_allclose(agent.posterior.rewards()["mean"], (y.sum() + 1) / (y.size() + 2))
