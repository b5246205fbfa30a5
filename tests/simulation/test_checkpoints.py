"""An interrupted simulation goes on from its finished blocks."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.digests import digest
from bayesbandit.simulation.checkpoints import settings_of
from bayesbandit.simulation.job import Job

POLICIES = {"ts/../x": bb.Thompson(), "again": bb.Thompson()}
SETTINGS = {"horizon": 12, "runs": 300, "seed": 1, "trajectories": True}


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))


@pytest.fixture
def saved(problem, tmp_path):
    bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=tmp_path / "a" / "b")
    return tmp_path / "a" / "b"


@pytest.mark.slow
def test_only_unfinished_blocks_are_run(problem, tmp_path, monkeypatch):
    whole, run, ran = bb.simulate(problem, POLICIES, **SETTINGS), Job.run, []

    def interrupted(job, name, first, report):
        if first > 0:
            raise KeyboardInterrupt
        return run(job, name, first, report)

    monkeypatch.setattr(Job, "run", interrupted)
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=tmp_path, executor=pool)
    assert sorted(os.listdir(tmp_path)) == ["block-0-0.npz", "block-1-0.npz", "settings.json"]

    monkeypatch.setattr(Job, "run", lambda job, *task: ran.append(task[1]) or run(job, *task))
    for _ in range(2):
        resumed = bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=tmp_path)
        xr.testing.assert_identical(resumed, whole)
        assert sorted(ran) == [128, 128, 256, 256]


def test_format_1_opens(problem, tmp_path):
    """Written as the format is documented, with another block size than today's."""
    job = Job(problem, {"ts": bb.Thompson()}, 2, 3, 0)
    header = {"format": 1, "block": 2, "jax": "0.10.2", "settings": settings_of(job)}
    header["precision"] = "float64"
    (tmp_path / "settings.json").write_text(json.dumps(header))
    regret = np.array([[1.0, 0.0], [3.0, 1.0], [2.0, 5.0]])
    for first in (0, 2):
        part = regret[first : first + 2]
        arrays = {"runs": len(part), "run.total_regret": part.sum(1), "run.clipped": part[:, 0] < 0}
        for name, x in {"regret": part, "cumulative_regret": part.cumsum(1)}.items():
            arrays |= {f"mean.{name}": x.mean(0), f"squares.{name}": x.var(0) * len(x)}
        np.savez(tmp_path / f"block-0-{first}.npz", **arrays)
    result = bb.simulate(problem, job.policies, horizon=2, runs=3, checkpoint=tmp_path)
    np.testing.assert_allclose(result.regret[0], regret.mean(0))
    np.testing.assert_allclose(result.regret_se[0], regret.std(0, ddof=1) / 3**0.5)
    np.testing.assert_array_equal(result.total_regret[0], regret.sum(1))


@pytest.mark.slow
def test_other_settings_are_refused(problem, saved):
    before = {path: path.read_bytes() for path in saved.iterdir()}
    changes = {
        "seed": 2,
        "runs": 301,
        "horizon": 13,
        "delay": 1,
        "batch_size": 2,
        "trajectories": False,
        "params": {"theta": 0.5},
        "truth": bb.models.beta_bernoulli(3, a=2),
        "policies": dict(reversed(POLICIES.items())),
    }
    call = SETTINGS | {"policies": POLICIES, "checkpoint": saved}
    for name, value in changes.items():
        with pytest.raises(bb.DataError, match=f"other settings: {name}"):
            bb.simulate(problem, **call | {name: value})
    with pytest.raises(bb.DataError, match="other settings: model"):
        bb.simulate(bb.Problem(changes["truth"], bb.Arms(3)), **call)
    assert {path: path.read_bytes() for path in saved.iterdir()} == before


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("block-1-128.npz", b"PK\x03\x04 cut short", "block-1-128.npz cannot be read"),
        ("block-1-128.npz", b"", "cannot be read"),
        ("block-1-128.npz", b"\x80\x04K\x01.", "cannot be read"),
        ("settings.json", b"[]", "does not describe a checkpoint"),
        ("settings.json", b'{"format": 2}', "format 2: upgrade"),
        ("settings.json", None, "lost its settings"),
    ],
)
def test_damage_is_named(problem, saved, file, content, message):
    (saved / file).unlink()
    if content is not None:
        (saved / file).write_bytes(content)
    with pytest.raises(bb.DataError, match=message):
        bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=saved)


def test_a_checkpoint_must_be_a_folder(problem, saved):
    for wrong in (saved / "settings.json", True):
        with pytest.raises(bb.DataError, match="folder"):
            bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=wrong)


def test_a_failed_write_leaves_no_block(problem, tmp_path, monkeypatch):
    def full(file, **arrays):
        file.write(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(bb.DataError, match="No space"):
        bb.simulate(problem, POLICIES, **SETTINGS, checkpoint=tmp_path)
    assert os.listdir(tmp_path) == ["settings.json"]


def variants():
    def schedule(c):
        return bb.EpsilonGreedy(lambda t: min(1, c / t))

    def fixed(arm):
        @dataclass(frozen=True)
        class Fixed(bb.Policy):
            def choose(self, key, state, turn):
                return arm

        return Fixed()

    zoned = nx.cycle_graph(4)
    zoned.nodes[1]["through"] = False
    return [
        *(bb.EpsilonGreedy(e) for e in (0.1, 0.2, lambda t: 1 / t, lambda t: 2 / t)),
        *map(schedule, (1, 2)),
        *map(fixed, (0, 1)),
        *(bb.Paths(graph, 0, 2) for graph in (nx.cycle_graph(4), zoned)),
        *(bb.Polytope([[1], [-1]], [top, 0]) for top in (1, 2)),
        *map(Contexts, (dist.Normal(0, 1), dist.Normal(0, 2), np.eye(2), np.eye(2)[::-1])),
        *(bb.SMC(particles=count) for count in (64, 128)),
        *map(bb.Arms, (2, ["a", "b"])),
    ]


@pytest.mark.slow
def test_digests_tell_settings_apart_and_agree_between_processes():
    ours = [digest(value) for value in variants()]
    assert len(set(ours)) == len(ours)
    code = f"""import runpy
names = runpy.run_path({__file__!r}, run_name="__main__")
print(*map(names["digest"], names["variants"]()))"""
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [
        text.encode() for text in ours
    ]


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@given(VALUES, VALUES)
def test_digests_are_equal_only_for_equal_values(first, second):
    assert (digest(first) == digest(second)) == (first == second)
