"""Contextual bandits on labelled tables, beside Vowpal Wabbit and bayesianbandits.

python -m benchmarks.contextual [--speed] TABLE.csv ...

Each row is a round, each value of `label` an arm, and the right label pays 1. Rewards are means
over four orders of the rows, and times are warm CPU times. `--speed` leaves out the tuned rewards.
The peers need `make .venv-peers/installed`. It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)

import numpy as np
import pandas as pd

import bayesbandit as bb
from benchmarks.contextual_peers import SEEDS, order

SCALE = 0.5


def one_by_one(agent, rows, labels, places):
    """The mean reward, and seconds a round."""
    wins, start = 0, time.process_time()
    for i in places:
        made = agent.select(rows[i])
        agent.observe(made.id, won := made.action == labels[i])
        wins += won
    return wins / len(places), (time.process_time() - start) / len(places)


def in_batches(agent, users, labels, size):
    start = time.process_time()
    for first in range(0, len(users), size):
        made = agent.select_for(users[first : first + size])
        agent.observe_many(made.id, made.action == labels[first : first + size])
    return (time.process_time() - start) / len(users)


def many_in_a_store(problem, users, labels):
    """Deciding for 100,000 users and learning their outcomes, over reading them."""
    places = np.random.default_rng(0).integers(len(users), size=100_000)
    with tempfile.TemporaryDirectory() as folder:
        users.iloc[places].to_csv(file := Path(folder, "users.csv"), index=False)
        start = time.perf_counter()
        many = pd.read_csv(file)
        read = time.perf_counter()
        with bb.Agent(problem, bb.Thompson(), seed=0, store=Path(folder, "store.db")) as agent:
            in_batches(agent, many, labels[places], len(many))
            return (time.perf_counter() - read) / (read - start)


def measure(path, peers, tune):
    command = [peers, "-m", "benchmarks.contextual_peers", path, *["--tune"] * tune]
    theirs = json.loads(subprocess.check_output(command).splitlines()[-1])
    users = pd.read_csv(path)
    labels, rows = users.pop("label").to_numpy(), users.to_dict("records")
    arms, features = bb.Arms(np.unique(labels)), bb.Features(users)
    problem = bb.Problem(bb.models.glm(arms, features), arms, contexts=features)

    def runs(scale):
        def agent(seed):
            return bb.Agent(problem, bb.Thompson(scale), seed=seed)

        one_by_one(agent(0), rows, labels, range(50))
        return np.mean([one_by_one(agent(x), rows, labels, order(len(rows), x)) for x in SEEDS], 0)

    (reward, seconds), (their_reward, their_seconds) = runs(1), theirs["vw"]
    yield "Reward, defaults", reward, their_reward, reward > their_reward
    if tune:
        narrow = runs(SCALE)[0]
        yield (
            f"Reward, scale={SCALE}, beside its best",
            narrow,
            theirs["tuned"],
            narrow >= theirs["tuned"],
        )
        yield "Reward, beside bayesianbandits", reward, theirs["bayesianbandits"][0], None
        yield (
            "µs a round, beside bayesianbandits",
            seconds * 1e6,
            theirs["bayesianbandits"][1] * 1e6,
            None,
        )
    yield "µs a round", seconds * 1e6, their_seconds * 1e6, seconds <= 2 * their_seconds
    seconds = [
        in_batches(bb.Agent(problem, bb.Thompson(), seed=x), users, labels, 1000) for x in (0, 1)
    ][1]
    yield "µs a row, in batches", seconds * 1e6, their_seconds * 1e6, seconds <= their_seconds / 5
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    places = np.split(
        np.random.default_rng(0).integers(len(rows), size=50_000), [1000, 6000, 45_000]
    )
    _, early, _, late = (one_by_one(agent, rows, labels, some)[1] for some in places)
    yield "µs a round, late beside early", late * 1e6, early * 1e6, late <= 1.5 * early
    ratio = many_in_a_store(problem, users, labels)
    yield "100,000 in a store, over read_csv", ratio, 40, ratio <= 40


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--speed", action="store_true")
    parser.add_argument("--peers", default=".venv-peers/bin/python")
    given, missed = parser.parse_args(), False
    print("| Table | Measure | Ours | Beside | Met |\n|---|---|---|---|---|")
    for table in given.tables:
        for name, ours, beside, met in measure(table, given.peers, not given.speed):
            verdict = "" if met is None else "yes" if met else "no"
            print(f"| {table.stem} | {name} | {ours:.3g} | {beside:.3g} | {verdict} |", flush=True)
            missed |= verdict == "no"
    sys.exit(int(missed))
