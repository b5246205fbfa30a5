"""A factory learns its product mix under resource limits, from gradients or from profit alone."""

import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit import online
from bayesbandit.studies import Findings, Setup, regret_table
from bayesbandit.studies._figures import legend, panels

PRODUCTS = ["chairs", "tables"]
PRICE, UNIT_COST = np.array([3.0, 4.0]), np.array([1.0, 1.5])
USES, STOCK = np.array([[1.0, 2.0], [2.0, 1.0]]), np.array([7.0, 8.0])
"""The wood and the labour that each product takes, and how much of each there is in a day."""


def loss(made: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Minus a day's profit. What is made beyond the demand is wasted."""
    return made @ UNIT_COST - np.minimum(made, demand) @ PRICE


def slope(made: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """A subgradient of `loss`."""
    return UNIT_COST - PRICE * (made < demand)


def run(setup: Setup) -> Findings:
    """Regret is against the best fixed mix in hindsight."""
    horizon, runs = setup.size(horizon=(40_000, 400_000), runs=(32, 32))
    demand = np.random.default_rng(setup.seed).integers([1, 1], [6, 5], (horizon, 2))
    limits = bb.Polytope(np.r_[USES, -np.eye(2)], np.r_[STOCK, 0, 0])
    steepest = float(np.linalg.norm(np.maximum(UNIT_COST, PRICE - UNIT_COST)))
    largest = float(max((PRICE - UNIT_COST) @ corner for corner in limits.candidates()))  # type: ignore[union-attr]
    learners: dict[str, online.GradientDescent | online.BanditGradientDescent] = {
        "With gradients": online.GradientDescent(steepest),
        "From profit alone": online.BanditGradientDescent(largest, lipschitz=steepest),
    }
    costs = online.Costs(loss, demand, gradient=slope, vectorized=True)
    result = online.minimize(costs, limits, learners, runs=runs, seed=setup.seed, trajectories=True)

    shape, table = (result.dim, result.inner_radius, result.outer_radius), regret_table(result)
    table["bound"] = [
        bb.bounds.gradient_descent(result.diameter, steepest, horizon),
        bb.bounds.bandit_gradient_descent(*shape, largest, horizon, lipschitz=steepest),
    ]
    late = result["action"].isel(round=slice(horizon * 9 // 10, None)).mean("round")
    mix = pd.DataFrame(late.mean("run"), list(learners), PRODUCTS)
    mix.loc["Best in hindsight"] = result["comparator"].values

    regret, plan = bb.plots.regret(result), panels()
    regret.set(title="Profit lost against the best fixed mix", xlabel="Day")
    corners = np.array(limits.candidates())
    order = np.arctan2(*(corners - corners.mean(axis=0)).T).argsort()
    plan.fill(*corners[order].T, color="0.92", label="Within the limits on wood and labour")
    for name in learners:
        plan.plot(*late.sel(policy=name).values.T, "o", markersize=5, alpha=0.7, label=name)
    plan.plot(*result["comparator"].values, "k+", markersize=14, label="Best in hindsight")
    plan.set(xlabel="Chairs a day", ylabel="Tables a day")
    plan.set_title("Each run's mean mix over the last tenth of the days")
    legend(plan, None)
    return Findings(
        f"{runs} runs of {horizon} days, with one random sequence of demands.",
        {"regret": table, "mix": mix},
        {"regret": regret, "mix": plan},
    )
