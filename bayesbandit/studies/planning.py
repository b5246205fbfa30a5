"""How far each policy falls short of Bayes-optimal, over a horizon and under discounting."""

import math
from typing import Any

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.analysis.plots.style import COLOURS
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._figures import panels

PRIORS = [(1, 1)] * 3
BEST_RATE = 3 / 4
"""The expected best of three uniform rates. Each round's reward is this, less its regret."""
DISCOUNT = 0.9


def run(setup: Setup) -> Findings:
    """Simulated rewards beside the computed optimum, with shortfalls paired run by run."""
    horizon, runs = setup.size(horizon=(30, 50), runs=(16_384, 100_000))
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    rivals = {
        f"Gittins({DISCOUNT})": bb.Gittins(DISCOUNT),
        "Greedy": bb.Greedy(),
        "Bayes-UCB": bb.BayesUCB(),
        "Thompson": bb.Thompson(),
        "UCB1": bb.UCB1(),
    }
    policies = {"Bayes-optimal": bb.BayesOptimal(horizon), **rivals}
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs, trajectories=True)
    finite = _shortfalls(result, np.ones(horizon), bb.bayes_optimal_value(PRIORS, horizon=horizon))

    rounds = math.ceil(math.log(1e-4) / math.log(DISCOUNT))
    result = setup.simulate(problem, rivals, horizon=rounds, runs=runs, trajectories=True)
    optimum = bb.bayes_optimal_value(PRIORS, discount=DISCOUNT)
    discounted = _shortfalls(result, DISCOUNT ** np.arange(rounds), optimum)

    axes = panels(2, 11.0)
    titles = f"Three arms, {horizon} rounds", f"Three arms, discount {DISCOUNT}"
    for ax, table, title in zip(axes, (finite, discounted), titles, strict=True):
        errors = 2 * table["shortfall_se"]
        bars = ax.barh(table.index, table["shortfall"], xerr=errors, color=COLOURS[5], capsize=3)
        ax.bar_label(bars, fmt="%.3f", padding=4)
        ax.set_title(f"{title}: the optimum is {table['optimum'].iloc[0]:.3f}")
        ax.set_xlabel(f"Reward lost against {table.index[0]}, ±2 standard errors")
        ax.margins(x=0.15)
        ax.invert_yaxis()
    return Findings(
        f"{runs} runs on three Bernoulli arms with uniform priors: over {horizon} rounds, and with "
        f"discount {DISCOUNT} over {rounds} rounds, which hold 99.99% of the weight.",
        {"finite": finite, "discounted": discounted},
        {"shortfall": axes[0]},
    )


def _shortfalls(result: Any, weights: np.ndarray, optimum: float) -> pd.DataFrame:
    """The first policy is the optimal one."""
    regret = pd.DataFrame(
        (result["run_regret"].values @ weights).T, columns=result["policy"].values
    )
    reward, lost = BEST_RATE * weights.sum() - regret, regret.sub(regret.iloc[:, 0], axis=0)
    columns = {"reward": reward.mean(), "reward_se": reward.sem(), "optimum": optimum}
    return pd.DataFrame(columns | {"shortfall": lost.mean(), "shortfall_se": lost.sem()})
