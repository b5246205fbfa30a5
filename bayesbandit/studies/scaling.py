"""How regret grows with the horizon, fitted, beside the orders that theory gives."""

from typing import Any

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit import online
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._figures import band, legend, panels

MEANS = [0.8, 0.4, 0.3]
THEORY = {
    "Thompson": ("c ln T", "c ln T"),
    "KL-UCB": ("c ln T", "c ln T"),
    "OSSB": ("c ln T", "c ln T"),
    "UCB1": ("ln T", "c ln T"),
    "Decaying ε": ("ln T", "c ln T"),
    "ε = 0.1": ("T", "c ln T"),
    "Greedy": ("T", "c ln T"),
    "Hedge": ("(T ln K)^(1/2)", "(T ln K)^(1/2)"),
    "EXP3": ("(T K ln K)^(1/2)", "(T K)^(1/2)"),
    "Gradient descent": ("T^(1/2)", "T^(1/2)"),
    "Bandit gradients": ("T^(5/6)", "T^(1/2), up to logs"),
    "Bandit gradients, Lipschitz": ("T^(3/4)", "T^(1/2), up to logs"),
}
"""Each method's order of regret, and the best possible in its setting."""


def run(setup: Setup) -> Findings:
    """Fit regret = a T^p to five horizons. Growth as ln T shows as a small p, about 1 / ln T."""
    longest, runs = setup.size(horizon=(16_000, 256_000), runs=(128, 512))
    horizons = max(longest, 160) // 2 ** np.arange(4, -1, -1)
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    policies = {
        "Thompson": bb.Thompson(),
        "KL-UCB": bb.KLUCB(),
        "OSSB": bb.OSSB(),
        "UCB1": bb.UCB1(),
        "Decaying ε": bb.DecayingEpsilon(0.4),
        "ε = 0.1": bb.EpsilonGreedy(0.1),
        "Greedy": bb.Greedy(),
    }
    size = {"horizon": int(horizons[-1]), "runs": runs}
    stochastic = setup.simulate(problem, policies, params={"theta": MEANS}, **size)
    # The other methods are tuned to their horizon, so each horizon needs runs of its own.
    settings = {
        f"Bernoulli arms {MEANS}": [stochastic.sel(round=T) for T in horizons],
        "Adversary": [_experts(int(T), runs, setup.seed) for T in horizons],
        "Convex costs": [_convex(int(T), runs, setup.seed) for T in horizons],
    }

    axes, rows, x = panels(3, 13.0), {}, np.log(horizons) - np.log(horizons).mean()
    for ax, (title, ends) in zip(axes, settings.items(), strict=True):
        means = np.transpose([end["cumulative_regret"] for end in ends])
        errors = np.nan_to_num(np.transpose([end["cumulative_regret_se"] for end in ends]))
        for name, mean, error in zip(ends[0]["policy"].values, means, errors, strict=True):
            power = x @ np.log(mean) / (x @ x) if (mean > 0).all() else np.nan
            rows[name] = mean[-1], error[-1], power, *THEORY[name]
            band(ax, horizons, mean, error, f"{name}: p = {power:.2f}", marker="o", markersize=3)
        ax.set(xscale="log", yscale="log", xlabel="Horizon T", ylabel="Regret", title=title)
        legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=1 + (len(means) > 3))
    axes[0].figure.set_figheight(5.6)
    columns = ["regret", "regret_se", "fitted_power", "theory", "best_possible"]
    return Findings(
        f"{runs} runs at the horizons {horizons.tolist()}. Growth as ln T would give a power of "
        f"about {1 / np.log(horizons).mean():.2f}. The orders are those of upper bounds as T "
        "grows, and bandit gradients near theirs slowly, from above.",
        {"growth": pd.DataFrame.from_dict(rows, "index", columns=columns).round(9)},
        {"growth": axes[0]},
    )


def _experts(horizon: int, runs: int, seed: int) -> Any:
    """Coins whose gap shrinks as 1 / sqrt(T), which is the hard case."""
    coins = online.Coins([0.5 + 1.5 / horizon**0.5, 0.5, 0.5])
    learners = {"Hedge": online.Hedge(), "EXP3": online.EXP3()}
    return online.play(coins, learners, horizon=horizon, runs=runs, seed=seed).isel(round=-1)


def _convex(horizon: int, runs: int, seed: int) -> Any:
    """One linear cost on the unit disc."""
    learners: dict[str, online.GradientDescent | online.BanditGradientDescent] = {
        "Gradient descent": online.GradientDescent(1),
        "Bandit gradients": online.BanditGradientDescent(1),
        "Bandit gradients, Lipschitz": online.BanditGradientDescent(1, lipschitz=1),
    }
    costs = online.LinearCosts(np.tile([1.0, 0.0], (horizon, 1)))
    return online.minimize(costs, online.Ball(2), learners, runs=runs, seed=seed).isel(round=-1)
