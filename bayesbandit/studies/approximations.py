"""What five kinds of inference earn on one problem, beside what each costs."""

import time

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._figures import legend, panels

ARMS, DIM = 30, 6
INFERENCE = {
    "Exact": "exact",
    "EP": bb.EP(),
    "Laplace": bb.Laplace(),
    "Ensemble": bb.Ensemble(),
    "SMC": bb.SMC(),
}


def run(setup: Setup) -> Findings:
    """Thompson sampling on a linear model, where the exact posterior is there to compare with."""
    horizon, runs = setup.size(horizon=(200, 1000), runs=(32, 256))
    model = bb.models.gaussian_linear(
        DIM, features=np.random.default_rng(0).normal(size=(ARMS, DIM)), noise=2
    )
    regrets, seconds = {}, {}
    for name, inference in INFERENCE.items():
        problem = bb.Problem(model, bb.Arms(ARMS), inference=inference)
        for _ in range(2):  # The first call compiles.
            start = time.perf_counter()
            result = setup.simulate(problem, {name: bb.Thompson()}, horizon=horizon, runs=runs)
        seconds[name], regrets[name] = time.perf_counter() - start, result["total_regret"][0]
    regret = pd.DataFrame(regrets)
    excess = regret.sub(regret["Exact"], axis=0)
    table = pd.DataFrame(
        {
            "regret": regret.mean(),
            "regret_se": regret.sem(),
            "excess": excess.mean(),
            "excess_se": excess.sem(),
            "microseconds_a_round": 1e6 * pd.Series(seconds) / (horizon * runs),
        }
    )
    summary = (
        f"{runs} runs of {horizon} rounds on a normal linear model. `excess` is regret over the "
        "exact posterior's, run by run. Times leave out compilation."
    )
    return Findings(summary, {"inference": table}, {"regret_and_cost": _figure(table)})


def _figure(table: pd.DataFrame) -> object:
    ax = panels()
    for name, row in table.iterrows():
        x, y = row.microseconds_a_round, row.regret
        ax.errorbar(x, y, 2 * row.regret_se, fmt="o", capsize=3, label=name)
    ax.set(xscale="log", xlabel="Microseconds a round", ylabel="Total regret, ±2 standard errors")
    ax.set_title(f"Thompson sampling on {ARMS} arms with {DIM} weights")
    ax.margins(x=0.15)
    legend(ax, None, loc="upper left", bbox_to_anchor=(1.01, 1))
    return ax
