"""Stored decisions beside bare commits, the service beside an empty route, and a large store.

PYTHONPATH=tests python -m benchmarks.serving [rates] [latency] [million]

It starts a PostgreSQL server of its own, and exits with 1 if decisions are under half as quick as
bare commits.
"""

import json
import os
import resource
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psycopg
from store.server import Server

import bayesbandit as bb
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

EMPTY = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()
app.post("/select")(lambda: {})
app.get("/health")(lambda: {})
uvicorn.run(app, port=int(sys.argv[-1]), log_level="warning")
"""


def agent(arms, policy, where, **settings):
    problem = bb.Problem(bb.models.beta_bernoulli(arms), bb.Arms(arms))
    return bb.Agent(problem, policy, store=where, **settings)


def rate(step, count=200):
    """Steps a second, in the quickest of five tries."""
    times = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(count):
            step()
        times.append(time.perf_counter() - start)
    return count / min(times)


def rates(folder, server):
    file = sqlite3.connect(folder / "bare.db", isolation_level=None)
    file.execute("PRAGMA synchronous = EXTRA")
    places = {"SQLite": lambda: tempfile.mktemp(dir=folder), "PostgreSQL": server.database}
    shares = []
    for name, bare in zip(
        places, (file, psycopg.connect(server.url(), autocommit=True)), strict=True
    ):
        bare.execute("CREATE TABLE bare (x text)")
        commits = rate(lambda bare=bare: bare.execute("INSERT INTO bare VALUES ('red')"))
        print(f"{name}: {commits:,.0f} bare commits a second")
        for policy in (bb.EpsilonGreedy(0.1), bb.Thompson()):
            for arms in (3, 50):
                with agent(arms, policy, places[name]()) as stored:
                    shares.append((found := rate(stored.select)) / commits)
                print(f"  {policy}, {arms} arms: {found:,.0f}, or {shares[-1]:.2f}", flush=True)
    return min(shares) >= 0.5


def latency(folder, server):
    commands = {"An empty route": ["-c", EMPTY]}
    for name, where in (("SQLite", str(folder / "served.db")), ("PostgreSQL", server.database())):
        agent(3, bb.Thompson(), where).close()
        commands[f"/select on {name}"] = ["-m", "bayesbandit", "serve", where, "--port"]
    for name, command in commands.items():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        options = {"env": os.environ | {"BAYESBANDIT_TOKEN": "x"}, "stdout": subprocess.DEVNULL}
        process, times = subprocess.Popen([sys.executable, *command, str(port)], **options), []
        with process, closing(HTTPConnection("127.0.0.1", port)) as client:
            while process.poll() is None and len(times) < 2000:
                try:
                    start = time.perf_counter()
                    client.request("POST", "/select", "{}", {"Authorization": "Bearer x"})
                    assert "detail" not in json.load(client.getresponse())
                    times.append(1000 * (time.perf_counter() - start))
                except ConnectionRefusedError:
                    client.close()
                    time.sleep(0.2)
            process.terminate()
        print(f"{name}: median {np.median(times):.2f} ms, 99% {np.quantile(times, 0.99):.2f} ms")
    return True


def million(folder, server):
    """The peak memory of a process that opens a store and reports, at two sizes."""

    def records(count):
        rng = np.random.default_rng(0)
        for id in range(count):
            made = {"time": id, "action": int(rng.integers(3)), "policy": "Uniform"}
            yield Record("decision", id, made | {"method": "exact", "propensity": 1 / 3})
            y = int(rng.random() < 0.1)
            yield Record(
                "outcome",
                id,
                made | {"y": {"y": y}, "reward": y, "source": "observe", "decided": id},
            )

    for count in (50_000, 10**6):
        agent(3, bb.Uniform(), path := folder / f"{count}.db").close()
        with open_store(path, first=Record("note", None, {})) as log, log.writing():
            log.append(records(count))
        subprocess.run([sys.executable, "-m", "benchmarks.serving", "--report", path], check=True)
    return True


def report(path):
    times = [time.perf_counter()]
    for step in (lambda x: x.close(), lambda x: x.close(), lambda x: x.report(f"{path}.html")):
        step(agent(3, bb.Uniform(), path))
        times.append(time.perf_counter())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    spent = "replay {:.1f} s, reopen {:.1f} s, report {:.1f} s".format(*np.diff(times))
    print(f"{int(Path(path).stem):,} settled decisions: {spent}, at most {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--report"]:
        sys.exit(report(sys.argv[2]))
    measures = {x.__name__: x for x in (rates, latency, million)}
    with tempfile.TemporaryDirectory() as scratch, Server(durable=True) as postgres:
        met = [measures[name](Path(scratch), postgres) for name in sys.argv[1:] or measures]
    sys.exit(not all(met))
