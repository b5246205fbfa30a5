"""Regret over ln t on fixed Bernoulli arms, against the Lai-Robbins constant."""

import numpy as np

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table
from bayesbandit.studies._figures import band, legend, log_spaced, panels

MEANS = [0.9, 0.7, 0.5]


def run(setup: Setup) -> Findings:
    """The bound is asymptotic, so a good policy may stay below it for a long time."""
    horizon, runs = setup.size(horizon=(30_000, 1_000_000), runs=(128, 256))
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    policies = {
        "Thompson": bb.Thompson(),
        "KL-UCB": bb.KLUCB(),
        "OSSB": bb.OSSB(),
        "UCB1": bb.UCB1(),
    }
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs, params={"theta": MEANS})

    constant, table = bb.bounds.lai_robbins(MEANS), regret_table(result)
    table["over_ln_t"] = table["cumulative_regret"] / np.log(horizon)
    table["over_ln_t_se"] = table["cumulative_regret_se"] / np.log(horizon)
    table["lai_robbins"] = constant

    ax, rounds = panels(), log_spaced(10, horizon)
    for name in policies:
        curve = result.sel(policy=name, round=rounds) / np.log(result["round"].sel(round=rounds))
        band(ax, rounds, curve["cumulative_regret"], curve["cumulative_regret_se"], name)
    ax.axhline(constant, color="0.3", linestyle="--", label=f"Lai-Robbins: {constant:.2f}")
    ax.set(xscale="log", xlabel="Round t", ylabel="Cumulative regret / ln t", ylim=(0, None))
    ax.set_title(f"Bernoulli arms with means {MEANS}")
    legend(ax)
    return Findings(
        f"{runs} runs of {horizon} rounds on Bernoulli arms with means {MEANS}.",
        {"regret": table},
        {"regret_over_ln_t": ax},
    )
