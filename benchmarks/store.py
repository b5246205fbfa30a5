"""How quickly a live agent loads a log and reopens a store.

Run with `python benchmarks/store.py`. It exits with 1 if a ratio passes its limit.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.store.base import Record
from bayesbandit.store.opening import open_store

ARMS = bb.Arms(["red", "green", "blue"])
PROBLEM = bb.Problem(bb.models.beta_bernoulli(ARMS), ARMS)
MILLION = 10**6


def quickest(function, repeats=5):
    """Seconds, after a first call that compiles."""
    function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def agent(policy=None, **settings):
    return bb.Agent(PROBLEM, policy or bb.Thompson(), seed=0, **settings)


def loading(log, folder):
    log.to_csv(file := folder / "log.csv", index=False)
    ours = quickest(lambda: agent().update_from(file, action="arm", y="y"))
    return ours, quickest(lambda: pd.read_csv(file))


def reopening(log, path, singly):
    """The outcomes are one imported table, or else an entry each."""
    with agent(store=path) as first:
        if not singly:
            first.update_from(log, action="arm", y="y")
    if singly:  # In one transaction, to spare a million waits for the disk.
        bodies = (
            {"time": 0, "action": arm, "y": {"y": y}, "source": "update"}
            for arm, y in zip(log.arm, log.y.tolist(), strict=True)
        )
        with open_store(path, first=Record("note", None, {})) as database, database.writing():
            database.append(Record("outcome", id, body) for id, body in enumerate(bodies))
        start = time.perf_counter()
        agent(store=path).close()
        print(f"Replayed {len(log):,} entries in {time.perf_counter() - start:.1f} s")

    def reopen():
        with agent(store=path) as again:
            again.select()

    return quickest(reopen)


def main(folder):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"arm": rng.choice(ARMS.labels, MILLION), "y": rng.binomial(1, 0.1, MILLION)}
    )
    rows = {"load 10^6 rows / pandas.read_csv": (*loading(log, folder), 3)}
    for singly in (False, True):
        times = [reopening(log[:n], folder / f"{n}{singly}.db", singly) for n in (MILLION, 1000)]
        rows[f"reopen 10^6 / 10^3, {'single entries' if singly else 'one table'}"] = *times, 2
    table = pd.DataFrame.from_dict(rows, "index", columns=["seconds", "against", "limit"])
    table.insert(2, "ratio", table.seconds / table.against)
    print(table.to_string(float_format="{:.3g}".format))
    return int((table.ratio > table.limit).any())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
