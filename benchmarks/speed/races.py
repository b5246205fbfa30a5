"""The rows that set bayesbandit beside something else."""

import json
import subprocess
import time
from functools import cache, partial
from typing import Any

import numpy as np

import bayesbandit as bb
from benchmarks.speed import by_hand, loops, peers, problems
from benchmarks.speed.timing import Race, Setup, Timing, Unavailable, timed

THOMPSON = bb.Thompson()


def simulated(
    setup: Setup,
    problem: bb.Problem,
    runs: int,
    horizon: int,
    policy: Any = THOMPSON,
    **extra: Any,
) -> tuple[Timing, float]:
    """Warm timings of `simulate`, and the seconds by which its first call was slower."""

    def play(runs: int, horizon: int, seed: int) -> np.ndarray:
        settings = {"horizon": horizon, "runs": runs, "seed": seed, "progress": False}
        return bb.simulate(problem, policy, **settings, **extra).total_regret.values[0]

    short = 1 if problem.inference.exact else horizon  # A sampler's table depends on the horizon.
    first, second = (short * seconds for seconds in timed(play, 1, short, 2).wall)
    return timed(play, runs, horizon, setup.repeats), first - second


@cache
def _clicks(setup: Setup) -> tuple[Timing, float]:
    return simulated(setup, problems.clicks(10), 2000, 1000)


@cache
def _peer(setup: Setup, name: str) -> Timing:
    if not setup.peers.exists():
        raise Unavailable(f"{setup.peers} does not exist; `make bench` installs the peers.")
    command = [setup.peers, "-m", peers.__name__, name, str(setup.repeats)]
    return Timing(*json.loads(subprocess.check_output(command).splitlines()[-1]))


def bernoulli(setup: Setup) -> list[Race]:
    theirs = timed(by_hand.bernoulli, 2000, 1000, setup.repeats)
    return [Race("Thompson, 10 Bernoulli arms", "NumPy", 3, *_clicks(setup), theirs)]


def bridge(setup: Setup) -> list[Race]:
    ours = simulated(setup, problems.bridge(20), 1000, 500)
    theirs = timed(by_hand.bridge, 1000, 500, setup.repeats)
    return [Race("Thompson, 20-stage bridge", "NumPy", 6, *ours, theirs)]


def weather(setup: Setup) -> list[Race]:
    ours = simulated(setup, problems.weather(20), 64, 500)
    theirs = timed(by_hand.weather, 64, 500, setup.repeats)
    return [Race("Thompson, weather model", "NumPy", 6, *ours, theirs)]


def ucb(setup: Setup) -> list[Race]:
    ours = simulated(setup, problems.clicks(10), 500, 1000, bb.BayesUCB())
    theirs = timed(partial(by_hand.bernoulli, ucb=True), 500, 1000, setup.repeats)
    return [Race("Bayes-UCB, 10 Bernoulli arms", "NumPy", 2, *ours, theirs)]


def libraries(setup: Setup) -> list[Race]:
    theirs = {name: _peer(setup, name) for name in peers.PEERS}
    work = "Thompson, 10 Bernoulli arms"
    return [Race(work, name, 50, *_clicks(setup), timing) for name, timing in theirs.items()]


def chicago(setup: Setup) -> list[Race]:
    problem, trip = problems.roads(setup.road("ChicagoSketch"), 1, 928), (1, 928)
    loop = loops.roads(problem.actions.graph, *trip, problems.ROAD_SPREAD, problems.ROAD_NOISE)
    ours, theirs = simulated(setup, problem, 512, 100), timed(loop, 10, 100, setup.repeats)
    return [Race("Thompson, Chicago-Sketch", "NumPy and networkx", 20, *ours, theirs)]


def polytope(setup: Setup) -> list[Race]:
    ours = simulated(setup, problems.polytope(*problems.cut_cube()), 512, 200)
    theirs = timed(loops.polytope(*problems.cut_cube()), 8, 200, setup.repeats)
    return [Race("Thompson, polytope of 10 dimensions and 30 rows", "cvxpy", 30, *ours, theirs)]


def logistic(setup: Setup) -> list[Race]:
    """The truth is fixed, since the refits are too slow for many runs."""
    rng = np.random.default_rng(0)
    features, theta = rng.normal(size=(20, 5)) / 5**0.5, rng.normal(size=5)
    ours = simulated(setup, problems.logistic(features), 16, 1000, params={"theta": theta})
    theirs = timed(loops.logistic(features, theta, 1000), 1, 1000, setup.repeats)
    return [
        Race("Logistic Thompson, 20 arms, 5 weights", "a NUTS refit a round", 30, *ours, theirs)
    ]


def live(setup: Setup) -> list[Race]:
    theirs, problem = _peer(setup, "MABWiser"), problems.clicks(peers.ARMS)

    def start(seed: int) -> peers.Agent:
        agent, open_ids = bb.Agent(problem, THOMPSON, seed=seed), []

        def select() -> Any:
            decision = agent.select()
            open_ids.append(decision.id)
            return decision.action

        return select, lambda arm, y: agent.observe(open_ids.pop(), y)

    began = time.perf_counter()
    peers.play(start, 1, 200, 0)
    compilation = time.perf_counter() - began
    ours = timed(partial(peers.play, start), 8, peers.HORIZON, setup.repeats)
    return [Race("Live `select` and `observe`, 10 arms", "MABWiser", 3, ours, compilation, theirs)]


ROWS = {
    row.__name__: row
    for row in (bernoulli, bridge, weather, ucb, libraries, chicago, polytope, logistic, live)
}
