"""Many trips on one road network: one agent for all, against an agent for each pair of ends."""

import networkx as nx
import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._figures import band, legend, panels

SIDE, PAIRS = 6, 6


def run(setup: Setup) -> Findings:
    """A grid of streets, and trips between some of its crossings."""
    horizon, runs = setup.size(horizon=(400, 2000), runs=(64, 512))
    graph, rng = nx.grid_2d_graph(SIDE, SIDE), np.random.default_rng(0)
    nx.set_edge_attributes(graph, {edge: rng.uniform(1, 2) for edge in graph.edges}, "time")
    far = [(a, b) for a in graph for b in graph if abs(a[0] - b[0]) + abs(a[1] - b[1]) >= SIDE]
    pairs = [far[i] for i in rng.choice(len(far), PAIRS, False)]
    curves, ax = compare(setup, graph, pairs, horizon, runs), panels()
    for name, curve in curves.items():
        band(ax, curve.index, curve["regret"], curve["regret_se"], name)
    ax.set(title=f"{PAIRS} kinds of trip on a grid of streets", xlabel="Trips", ylabel="Time lost")
    legend(ax)
    table = pd.DataFrame({name: curve.iloc[-1] for name, curve in curves.items()}).T
    return Findings(f"{runs} runs of {horizon} trips.", {"regret": table}, {"regret": ax})


def compare(
    setup: Setup, graph: nx.Graph, pairs: list[tuple], horizon: int, runs: int
) -> dict[str, pd.DataFrame]:
    """Thompson sampling's cumulative regret, by the trips so far. The pairs are equally common."""

    def totals(actions: bb.Paths, rounds: int) -> np.ndarray:
        times = actions.attribute("time")
        problem = bb.Problem(
            bb.models.lognormal_delays(actions, mean=times, spread=0.5, noise=0.5), actions
        )
        result = setup.simulate(
            problem, {"": bb.Thompson()}, horizon=rounds, runs=runs, trajectories=True
        )
        return result["run_regret"].to_numpy()[0].cumsum(1)

    each = max(1, horizon // len(pairs))
    trips = len(pairs) * np.arange(1, each + 1)
    found = {
        "One agent for all trips": totals(bb.Trips(graph, pairs), trips[-1])[:, trips - 1],
        "An agent for each pair": sum(totals(bb.Paths(graph, *pair), each) for pair in pairs),
    }
    frames = {name: pd.DataFrame(x, columns=trips) for name, x in found.items()}
    return {k: pd.DataFrame({"regret": x.mean(), "regret_se": x.sem()}) for k, x in frames.items()}
