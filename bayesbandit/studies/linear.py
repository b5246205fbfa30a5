"""Linear bandits: a polytope, and three arms on which optimism misses the Graves-Lai rate."""

import numpy as np

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table

DIM, NOISE = 5, 2.0
ARMS, THETA, VARIANCE = np.array([[1, 0], [0, 1], [0.98, 0.04]]), [1, 0], 0.25
"""The third arm is nearly the best. The second is far the worst, but tells them apart cheaply."""


def run(setup: Setup) -> Findings:
    """Both experiments."""
    first, second = _polytope(setup), _three_arms(setup)
    return Findings(
        f"{first.summary} {second.summary}",
        {**first.tables, **second.tables},
        {**first.figures, **second.figures},
    )


def _polytope(setup: Setup) -> Findings:
    horizon, runs = setup.size(horizon=(300, 1000), runs=(256, 2000))
    cuts = np.random.default_rng(0).normal(size=(6, DIM))
    faces = np.r_[np.eye(DIM), -np.eye(DIM), cuts / np.linalg.norm(cuts, axis=1)[:, None]]
    region = bb.Polytope(faces, np.ones(len(faces)))
    problem = bb.Problem(bb.models.gaussian_linear(DIM, noise=NOISE), region)
    policies = {
        "Thompson": bb.Thompson(),
        "Greedy": bb.Greedy(),
        **{f"Ellipsoid UCB, β = {beta}": bb.LevelSetUCB(beta) for beta in (0.5, 2)},
    }
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs)
    ax = bb.plots.regret(result)
    ax.set_title(f"A cube in {DIM} dimensions, with six random cuts")
    summary = f"{runs} runs of {horizon} rounds on a polytope."
    return Findings(summary, {"polytope": regret_table(result)}, {"polytope": ax})


def _three_arms(setup: Setup) -> Findings:
    horizon, runs = setup.size(horizon=(100_000, 1_000_000), runs=(128, 256))
    model = bb.models.gaussian_linear(2, features=ARMS, noise=VARIANCE**0.5)
    problem, earlier = bb.Problem(model, bb.Arms(3)), max(1, horizon // 10)
    policies = {
        "Thompson": bb.Thompson(),
        "OSSB, given the features": bb.OSSB(features=ARMS, variance=VARIANCE),
        "Ellipsoid UCB, β = 2": bb.LevelSetUCB(2),
    }
    # The shorter runs are the beginnings of the longer ones.
    start, result = (
        setup.simulate(problem, policies, horizon=rounds, runs=runs, params={"theta": THETA})
        for rounds in (earlier, horizon)
    )
    rate, without = (
        bb.bounds.graves_lai_linear(arms, theta=THETA, variance=VARIANCE).constant
        for arms in (ARMS, ARMS[::2])
    )
    later = (result["total_regret"] - start["total_regret"]).to_pandas() / np.log(horizon / earlier)
    table = regret_table(result).assign(
        slope=later.mean(axis=1), slope_se=later.sem(axis=1), graves_lai=rate
    )
    bounds = {f"Graves-Lai: {rate:.3g} ln t": lambda t: rate * np.log(t)}
    ax = bb.plots.regret(result, bounds=bounds, log_rounds=True)
    ax.set_title(f"Arms {ARMS.tolist()}, θ = {THETA}")
    summary = (
        f"{runs} runs of {horizon} rounds on three arms, where the Graves-Lai constant is "
        f"{rate:.3g}, or {without:.3g} without the second arm. `slope` is the regret per unit of "
        f"ln t after round {earlier}."
    )
    return Findings(summary, {"three_arms": table}, {"three_arms": ax})
