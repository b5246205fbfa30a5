"""`python -m store.chaos KILLS`, from tests/: four writers on PostgreSQL, killed at random.

The server crashes twice. Then every answer that a writer got must be in the log, once.
"""

import json
import os
import random
import signal
import sys
import time
from contextlib import suppress

import numpy as np
from live.experiments import click, clicks
from live.writers import forked
from store.server import Server

import bayesbandit as bb


def write(url, folder):
    file, agent = os.open(folder / f"{os.getpid()}.said", os.O_WRONLY | os.O_CREAT), None
    random.seed()
    while True:
        with suppress(bb.StoreError):
            agent = agent or bb.Agent(clicks(), bb.Thompson(), store=url, holdout=0.1)
            if (folder / "stop").exists():
                while len([*folder.glob("*.idle")]) < 4:
                    (folder / f"{os.getpid()}.idle").touch()
                    time.sleep(0.05)
                np.save(folder / f"{os.getpid()}.npy", agent.posterior.mean()["theta"])
                return
            # The writers meet the same units at about the same time.
            made = agent.select(unit=int(time.time() * 100) + random.randrange(3))
            os.write(file, f"{json.dumps([made.unit, made.id, made.action, None])}\n".encode())
            agent.observe(made.id, y := click(made))
            os.write(file, f"{json.dumps([made.unit, made.id, made.action, y])}\n".encode())
        time.sleep(random.random() * 0.03)


def harass(server, url, kills):
    def working(pid):
        assert not os.waitpid(pid, os.WNOHANG)[0], "A writer stopped by itself."
        return (file := server.folder / f"{pid}.said").exists() and file.stat().st_size > 500

    alive = [forked(write, url, server.folder) for _ in range(4)]
    try:
        for kill in range(kills):
            while len(busy := [*filter(working, alive)]) < 2:
                time.sleep(0.05)
            time.sleep(random.random() * 0.1)
            if kill in (kills // 3, 2 * kills // 3):
                server.stop()
                server.start()
            alive.remove(victim := random.choice(busy))
            os.kill(victim, signal.SIGKILL)
            os.waitpid(victim, 0)
            alive.append(forked(write, url, server.folder))
        (server.folder / "stop").touch()
        while alive:
            assert os.waitpid(alive.pop(), 0)[1] == 0
    finally:
        for pid in alive:
            os.kill(pid, signal.SIGKILL)


def main(kills):
    assert bb.Agent and bb.models  # Imported once, for all the writers.
    with Server(durable=True) as server:
        harass(server, url := server.database(), kills)
        agent = bb.Agent(clicks(), bb.Thompson(), store=url, read_only=True)
        made, history = agent.decisions(), agent.history()
        lines = [x for file in server.folder.glob("*.said") for x in file.read_text().splitlines()]
        means = [np.load(file) for file in server.folder.glob("*.npy")]
    assert [*made.id] == [*range(len(made))] and made.unit.is_unique and history.id.is_unique
    rows = made.to_dict("records")
    for unit, id, action, y in map(json.loads, lines):
        assert (rows[id]["unit"], rows[id]["action"]) == (unit, action)
        assert y is None or rows[id]["y"] == y
    counts = history.groupby("action").y.agg(["sum", "size"]).reindex([*"abc"], fill_value=0)
    np.testing.assert_allclose(means, [(1 + counts["sum"]) / (2 + counts["size"])] * 4, 1e-12)
    print(f"{kills} kills, {len(made):,} decisions, {len(lines):,} answers: all are as logged.")


if __name__ == "__main__":
    main(int(sys.argv[1]))
