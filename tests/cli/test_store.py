"""`bayesbandit store`, through the real entry point."""

import json
import shutil
import sys
import warnings
from datetime import timedelta

import pytest
from live.experiments import clicks, sql
from store.server import PASSWORD

import bayesbandit as bb
from bayesbandit.cli import main

SHOP = """
import numpy as np, numpyro, numpyro.distributions as dist
import bayesbandit as bb

def model(arm, x):
    theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(theta[arm] * x, 1))

problem = bb.Problem(model, bb.Arms(2), contexts=np.ones(3))
"""
MINE = """
import bayesbandit as bb

class Second(bb.Policy):
    def choose(self, key, state, turn):
        return bb.Choice(1)

policy = Second()
open('ran', 'w').close()
"""


@pytest.fixture
def store(tmp_path, monkeypatch, capsys):
    """Run a store command in an empty folder; gives its JSON or text, or else its error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line, status=0):
        words = line.split() if isinstance(line, str) else line
        monkeypatch.setattr(sys, "argv", ["bayesbandit", "store", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        out, error = capsys.readouterr()
        assert stopped.value.code == status, error
        return error if status else json.loads(out) if "--json" in line else out

    return run


@pytest.mark.slow
def test_an_experiment(store):
    store("create s.db --arms 007,=1+1 --policy Greedy --floor 0.1 --seed 0")
    first = store("select s.db --available 007 --json")
    assert (first["id"], first["action"], first["propensity"]) == (0, "007", 1)
    store("observe s.db 0 TRUE")
    assert store("select s.db --available =1+1") == "1\t=1+1\n"
    assert "already settled" in store("observe s.db 0 0", 1)
    assert [x["id"] for x in store("pending s.db --json")["decisions"]] == [1]
    assert store("expire s.db 0 --older-than 0 --json") == {"expired": [1]}
    with pytest.warns(bb.BanditWarning, match="rebuilt"):
        store("configure s.db --arms 007,=1+1,new")
    store("retire s.db new")
    status = store("status s.db --json")
    assert [status[x] for x in ("outcomes", "pending", "retired", "floor")] == [2, 0, ["new"], 0.1]
    assert [x["mean"] for x in status["arms"]] == pytest.approx([2 / 3, 1 / 3, 1 / 2])
    assert status["arms"][0]["probability_best"] == pytest.approx(5 / 6, abs=4 * 0.0014)
    assert "sound" in store("check s.db")


@pytest.mark.slow
def test_a_users_problem_moves_with_its_store(store, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/shop.py").write_text(SHOP)
    store("create old/s.db --problem old/shop.py:problem --policy Uniform")
    shutil.move("old", "new")
    own = "new/s.db --problem new/shop.py:problem"
    assert own.split(" ", 1)[1] in store("select new/s.db --context 2", 1)
    assert store(f"select {own} --context 2 --available 1 --json")["action"] == 1
    store(f"observe {own} 0 -1.5")
    assert "Give --context" in store(f"status {own}")
    assert store(f"status {own} --context 1 --json")["arms"][1]["mean"] == pytest.approx(-3 / 5)


@pytest.mark.slow
def test_no_command_runs_a_file_that_it_is_not_given(store, tmp_path):
    (tmp_path / "shop.py").write_text(f"{SHOP}\nopen('ran', 'w').close()")
    (tmp_path / "mine.py").write_text(MINE)
    store("create problem.db --problem shop.py:problem")
    store("create policy.db --arms a,b --policy mine.py:policy")
    (tmp_path / "ran").unlink()
    for file, flag in (("problem.db", "--problem"), ("policy.db", "--policy")):
        before = (tmp_path / file).read_bytes()
        for line in ("select", "retire {} a", "expire {} 0 --older-than 0", "configure"):
            assert flag in store((line if "{}" in line else line + " {}").format(file), 1)
        for line in ("pending", "check", "status"):
            store(f"{line} {file}")
        assert (tmp_path / file).read_bytes() == before
    assert not (tmp_path / "ran").exists()
    assert store("select policy.db --policy mine.py:policy") == "0\tb\n"


@pytest.mark.slow
def test_commands_keep_what_python_set_and_reading_writes_nothing(store, tmp_path):
    store("create s.db --arms a,b")
    problem = clicks(("a", "b", "c"), half_life=timedelta(days=7))
    with pytest.warns(bb.BanditWarning, match="rebuilt"):
        agent = bb.Agent(problem, bb.EpsilonGreedy(0.3), store="s.db", floor=0.1, seed=5)
    agent.select()
    before = (tmp_path / "s.db").read_bytes()
    for line in ("status", "pending", "check"):
        store(f"{line} s.db")
    assert (tmp_path / "s.db").read_bytes() == before
    setups = sql("s.db", "SELECT * FROM log WHERE kind = 'setup'")
    for line in (
        "select s.db",
        "observe s.db 0 1",
        "expire s.db 0 --older-than 0",
        "retire s.db c",
    ):
        store(line)
    assert sql("s.db", "SELECT * FROM log WHERE kind = 'setup'") == setups
    store("configure s.db --policy Greedy")
    assert bb.Agent(problem, bb.Greedy(), store="s.db").floor == 0.1  # With no warning of change.


def test_a_prior_of_ones_own_is_never_replaced(store):
    store("create s.db --arms a,b")
    with pytest.warns(bb.BanditWarning, match="rebuilt"):
        bb.Agent(clicks(("a", "b"), 3.0), bb.Thompson(), store="s.db").close()
    assert "a model of its own" in store("select s.db", 1)


def test_awkward_labels(store):
    store(["create", "s.db", "--arms", '"a,b", two\nlines,"say ""c"""'])
    labels = [row["action"] for row in store("status s.db --json")["arms"]]
    assert labels == ["a,b", "two\nlines", 'say "c"']
    assert store(["select", "s.db", "--available", '"a,b"']) == "0\ta,b\n"
    assert store(["select", "s.db", "--available", "two\nlines"]) == '1\t"two\\nlines"\n'
    assert len(store("pending s.db").splitlines()) == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("select none.db", "no such store"),
        ("status notes.txt", "not a bayesbandit store"),
        ("create notes.txt --arms a,b", "already exists"),
        ("create s.db", "either --arms"),
        ("create s.db --arms a,,b", "empty label"),
        ("create s.db --arms a,b --policy best", "not a policy"),
        ("observe s.db 0 yes", "number or JSON"),
    ],
)
def test_bad_input_makes_no_file(store, tmp_path, line, message):
    (tmp_path / "notes.txt").write_text("hello")
    assert message in store(line, 1)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_commands_take_a_url_and_read_what_python_made(store, postgres, tmp_path):
    with bb.Agent(clicks(a=3.0), bb.Thompson(), store="s.db") as agent:
        agent.observe(agent.select(available=["b"]).id, 1)
    own = f"{(url := postgres.database())} --name own"
    said = [store(f"copy s.db {own}"), store(f"status {own}"), store(f"check {own}")]
    assert [x["outcomes"] for x in store(f"status {own} --json")["arms"]] == [0, 1, 0]
    with pytest.warns(UserWarning, match="no posterior"):
        said.append(store(f"report {own}"))
    said += [store(f"select {own}", 1), store(f"create {own} --arms a,b", 1)]
    said.append(store(f"create {url} --arms a,b --holdout 0.2"))
    assert store(f"select {url} --unit x") == store(f"select {url} --unit x")
    made = store(f"select {url} --unit x --json")
    assert made["unit"] == "x" and store(f"pending {url} --json")["decisions"] == [made]
    store(f"observe {url} 0 1")
    store(f"observe {url} 0 0 --amend")
    store(f"copy {url} back.db")
    assert store("status back.db --json")["holdout"] == 0.2
    assert [*bb.offline.decisions("back.db").y] == [0]
    assert PASSWORD not in "".join(said) + (tmp_path / "report.html").read_text("utf-8")
