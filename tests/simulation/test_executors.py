"""Other threads and processes give exactly the numbers of one process."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import cvxpy as cp
import networkx as nx
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr

import bayesbandit as bb
from bayesbandit.simulation import remote
from bayesbandit.simulation.job import Job

SETTINGS = {"horizon": 20, "runs": 700, "seed": 3}

SCRIPT = """
import multiprocessing, os, signal, sys, threading, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpyro, numpyro.distributions as dist, xarray as xr
import bayesbandit as bb

ARMS = 3

def clicks(arm):
    theta = numpyro.sample("theta", dist.Beta(1, 2).expand([ARMS]))
    numpyro.sample("y", dist.Bernoulli(theta[arm]))

def study(**extra):
    return bb.simulate(problem, bb.Thompson(), horizon=300, runs=4000, seed=5, **extra)

def finished():
    return len(list(folder.glob("block-*.npz")))

def kill(worker):
    while finished() < 2:
        time.sleep(0.002)
    os.kill(worker, signal.SIGKILL)
    killed_after.append(finished())

if __name__ == "__main__":
    problem, folder, killed_after = bb.Problem(clicks, bb.Arms(ARMS)), Path(sys.argv[2]), []
    alone = study()
    if sys.argv[1] == "fork":
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            shared = study(executor=pool)
    else:
        from distributed import Client, LocalCluster

        options = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
            scheduler_kwargs=options, local_directory=folder.parent,
        ) as cluster, Client(cluster) as client:
            worker = min(client.run(os.getpid).values())
            threading.Thread(target=kill, args=[worker], daemon=True).start()
            shared = study(executor=client, checkpoint=folder)
        assert killed_after[0] < finished()
    xr.testing.assert_identical(alone, shared)
    print("identical")
"""


@pytest.fixture(scope="module")
def problem():
    return bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))


@pytest.fixture(scope="module")
def alone(problem):
    return bb.simulate(problem, bb.Thompson(), **SETTINGS)


class Unsteady(Executor):
    """Works in this process, on unpacked copies, and loses the tasks in `lost`."""

    def __init__(self, lost=()):
        self.lost, self.tasks = lost, 0

    def submit(self, function, *arguments):
        future = Future()
        if self.tasks in self.lost:
            future.set_exception(BrokenProcessPool("killed"))
        else:
            future.set_result(function(*arguments))
        self.tasks += 1
        return future


def run_script(tmp_path, kind):
    (script := tmp_path / "study.py").write_text(SCRIPT)
    command = [sys.executable, script, kind, tmp_path / "saved"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            return process.communicate(timeout=240)[0].decode().strip()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise


@pytest.mark.slow
def test_a_script_on_a_cluster_that_loses_a_worker(tmp_path):
    pytest.importorskip("distributed")
    assert run_script(tmp_path, "dask") == "identical"


@pytest.mark.slow
def test_a_script_on_forked_workers(tmp_path):
    assert run_script(tmp_path, "fork") == "identical"


@pytest.mark.parametrize("threads", [1, 5])
def test_any_number_of_threads(problem, alone, threads):
    with ThreadPoolExecutor(threads) as pool:
        shared = bb.simulate(problem, bb.Thompson(), **SETTINGS, executor=pool)
        assert pool.submit(int).result() == 0
    xr.testing.assert_identical(shared, alone)


def test_the_runs_of_a_broken_pool_are_done_here(problem, alone):
    with pytest.warns(RuntimeWarning, match="executor broke"):
        shared = bb.simulate(problem, bb.Thompson(), **SETTINGS, executor=Unsteady({1, 4}))
    xr.testing.assert_identical(shared, alone)


def test_a_worker_keeps_its_problem_between_jobs(problem):
    first, second = (
        remote.unpack(remote.pack(Job(problem, {"ts": bb.Thompson()}, 5, 5, seed)))
        for seed in (0, 1)
    )
    assert first.problem is second.problem is not problem
    assert (first.seed, second.seed) == (0, 1)


def test_routes_and_regions_travel():
    x = cp.Variable(2)
    paths, region = bb.Paths(nx.cycle_graph(4), 0, 2), bb.Region(x, [cp.norm(x, 3) <= 1])
    for model, actions in [
        (bb.models.lognormal_delays(paths), paths),
        (bb.models.gaussian_linear(2), region),
    ]:
        problem = bb.Problem(model, actions)
        copy = remote.unpack(remote.pack(Job(problem, {"ts": bb.Thompson()}, 5, 5, 0))).problem
        assert (copy.actions.examples() == actions.examples()).all()


def test_what_cannot_travel_is_named():
    lock = threading.Lock()

    def model(arm):
        with lock:
            mean = numpyro.sample("mean", dist.Normal().expand([2]))
        numpyro.sample("y", dist.Normal(mean[arm]))

    with pytest.raises(bb.ModelError, match=r"cannot be sent.*lock"):
        bb.simulate(bb.Problem(model, bb.Arms(2)), bb.Thompson(), **SETTINGS, executor=Unsteady())


@pytest.mark.parametrize("executor", [4, "tcp://127.0.0.1:1", ThreadPoolExecutor])
def test_what_is_not_an_executor_is_refused(problem, executor):
    with pytest.raises(bb.ModelError, match="executor must be"):
        bb.simulate(problem, bb.Thompson(), **SETTINGS, executor=executor)


@pytest.fixture
def interruptible():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_the_threads(problem, alone, monkeypatch, interruptible):
    run, calls = Job.run, []

    def interrupting(job, name, first, report):
        def counted(rounds):
            calls.append(rounds)
            if len(calls) == 3:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            report(rounds)

        return run(job, name, first, counted)

    monkeypatch.setattr(Job, "run", interrupting)
    with pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        bb.simulate(problem, bb.Thompson(), horizon=10**6, runs=1000, executor=pool)
    assert sum(calls) < 128 * 10**5
