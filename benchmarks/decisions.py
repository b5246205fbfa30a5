"""Searches, Gaussian processes, ensembles and trips, each beside its target.

python -m benchmarks.decisions branin | ensemble | regret | trips NETWORK.tntp

It exits with 1 if the target is missed.
"""

import sys
import time
import warnings
from itertools import permutations

import numpy as np

import bayesbandit as bb
from bayesbandit.studies import Setup, city, network


def branin(runs=20, rounds=60):
    """The median, over runs, of how far the best value seen is above the minimum."""
    box, gaps = bb.Polytope(np.r_[-np.eye(2), np.eye(2)], [5, 0, 10, 15]), []
    problem = bb.Problem(bb.models.gaussian_process(box), box)
    for seed in range(int(runs)):
        agent, values = bb.Agent(problem, bb.Thompson(), seed=seed), []
        for _ in range(rounds):
            a, b = (made := agent.select()).action
            valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
            values.append(valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10)
            agent.observe(made.id, -values[-1])
        gaps.append(min(values) - 0.397887)
        print(f"Run {seed}: {gaps[-1]:.4f}", flush=True)
    print(f"Median {np.median(gaps):.4f}; the target is 0.05")
    return np.median(gaps) <= 0.05


def ensemble():
    """CPU seconds for 100 live rounds of the network: at first, and once compiled."""
    seconds = {}
    for inference in (bb.Ensemble(), bb.SMC()):
        problem, rng = network.problem_with(inference), np.random.default_rng(0)
        means = rng.normal(size=network.ARMS)
        for attempt in ("cold", "warm"):
            start, agent = time.process_time(), bb.Agent(problem, bb.Thompson(), seed=0)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", bb.InferenceWarning)
                for _ in range(100):
                    agent.observe((made := agent.select()).id, rng.normal(means[made.action]))
            seconds[problem.inference.name] = time.process_time() - start
            print(
                f"{problem.inference.name}, {attempt}: {time.process_time() - start:.2f} s",
                flush=True,
            )
    print(f"SMC takes {seconds['SMC'] / seconds['ensemble']:.0f} times as long; the target is 50")
    return seconds["SMC"] >= 50 * seconds["ensemble"]


def regret(runs=16):
    """The network's regret over 1,000 rounds."""
    table = network.run(Setup(horizon=1000, runs=int(runs))).tables["regret"]
    print(table)
    return table["cumulative_regret"].idxmin() == "Thompson"


def trips(path):
    """One agent for 20 pairs of a network's zones, against an agent for each."""
    every = [*permutations((graph := bb.read_network(path)).graph["zones"], 2)]
    pairs = [every[i] for i in np.random.default_rng(0).choice(len(every), 20, False)]
    together, apart = (x.iloc[-1] for x in city.compare(Setup(), graph, pairs, 1000, 64).values())
    for name, row in (("Together", together), ("Apart", apart)):
        print(f"{name}: {row.regret:.0f} ± {row.regret_se:.0f}")
    return together.regret < apart.regret


if __name__ == "__main__":
    measures = {x.__name__: x for x in (branin, ensemble, regret, trips)}
    if len(sys.argv) < 2 or sys.argv[1] not in measures:
        sys.exit(__doc__)
    sys.exit(not measures[sys.argv[1]](*sys.argv[2:]))
