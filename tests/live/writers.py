"""`python -m live.writers STORE RECEIPTS KILLS`: three writers on a store, killed at random."""

import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

from live.experiments import click, clicks

import bayesbandit as bb


def write(store, receipts):
    agent = bb.Agent(clicks(), bb.Thompson(), store=store, propensity_draws=0)
    file = os.open(receipts / str(os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    while True:
        decision = agent.select()
        os.write(file, f"decision {decision.id} {decision.action}\n".encode())
        # Now and then, race the other writers to settle their decisions, and those of the dead.
        for due in agent.pending() if decision.id % 5 == 0 else [decision]:
            agent.observe(due.id, click(due))
            os.write(file, f"outcome {due.id} {click(due)}\n".encode())
        time.sleep(random.random() * 0.02)


def forked(work, *arguments):
    """JAX has not started in this process, so a fork is safe, and saves the imports."""
    if pid := os.fork():
        return pid
    try:
        work(*arguments)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main(store, receipts, kills):
    def working(pid):
        if os.waitpid(pid, os.WNOHANG)[0]:
            alive.remove(pid)
            sys.exit("A writer stopped by itself.")
        return (file := receipts / str(pid)).exists() and "outcome" in file.read_text()

    alive = [forked(write, store, receipts) for _ in range(3)]
    try:
        for left in reversed(range(kills)):
            while not all(map(working, alive)):
                time.sleep(0.05)
                if left >= 3 and any(map(working, alive)):
                    break
            time.sleep(random.random() * 0.3)
            victim = random.choice([pid for pid in alive if working(pid)])
            alive.remove(victim)
            os.kill(victim, signal.SIGKILL)
            os.waitpid(victim, 0)
            if left >= 3:
                alive.append(forked(write, store, receipts))
    finally:
        for pid in alive:
            os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
