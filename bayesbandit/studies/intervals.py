"""Three arms' posteriors: where greedy sticks, and what each policy would play."""

import numpy as np
import pandas as pd
from scipy import stats

import bayesbandit as bb
from bayesbandit.analysis.plots.style import COLOURS
from bayesbandit.studies import Findings, Setup, regret_table
from bayesbandit.studies._figures import legend, panels

HISTORY = {"A": (600, 400), "B": (400, 600), "C": (1, 2)}
"""Each arm's successes and failures, on top of a uniform prior."""


def run(setup: Setup) -> Findings:
    """Start from one history, ask each policy for its choice, and then play on."""
    horizon, runs = setup.size(horizon=(1000, 1000), runs=(1024, 20_000))
    arms, (a, b) = bb.Arms(list(HISTORY)), 1.0 + np.array(list(HISTORY.values())).T
    policies = {
        "Greedy": bb.Greedy(),
        "ε = 0.1": bb.EpsilonGreedy(0.1),
        "Thompson": bb.Thompson(),
        "Posterior UCB, β = 1": bb.PosteriorUCB(1),
        "Bayes-UCB": bb.BayesUCB(),
    }
    rows = [(arm, y) for arm, counts in HISTORY.items() for y in np.repeat([1, 0], counts)]
    fresh, shares = bb.Problem(bb.models.beta_bernoulli(arms), arms), {}
    for name, policy in policies.items():
        agent = bb.Agent(fresh, policy, seed=setup.seed)
        agent.update_from(pd.DataFrame(rows, columns=["arm", "y"]), action="arm", y="y")
        plays = [decision.action for decision in agent.select_many(min(runs, 2000))]
        shares[name] = {arm: plays.count(arm) / len(plays) for arm in HISTORY}

    t, posterior = len(rows) + 1, stats.beta(a, b)
    indices = {
        "mean": posterior.mean(),
        "posterior_ucb": posterior.mean() + posterior.std() * np.sqrt(np.log(t)),
        "bayes_ucb": posterior.isf(1 / t),
    }
    table = pd.DataFrame(indices, list(HISTORY))
    table["probability_best"] = agent.posterior.probability_best()

    # The history is now the prior, so each run draws rates that it leaves plausible.
    onward = bb.Problem(bb.models.beta_bernoulli(arms, a=a, b=b), arms)
    result = setup.simulate(onward, policies, horizon=horizon, runs=runs)
    regret = bb.plots.regret(result)
    regret.set_title("Playing on from these posteriors: greedy never returns to C")
    return Findings(
        f"Successes and failures so far: {HISTORY}. `plays` has each policy's shares of its next "
        f"{len(plays)} choices, made before any further outcome. `regret` is from {runs} runs of "
        f"{horizon} more rounds, with these posteriors as priors and t counted from 1.",
        {"arms": table, "plays": pd.DataFrame(shares).T, "regret": regret_table(result)},
        {"posteriors": _densities(a, b, table), "regret": regret},
    )


def _densities(a: np.ndarray, b: np.ndarray, table: pd.DataFrame) -> object:
    left, right = panels(2, 11.0, sharex=True)
    rate = np.linspace(0, 1, 801)
    for k, (arm, (wins, losses)) in enumerate(HISTORY.items()):
        density = stats.beta.pdf(rate, a[k], b[k])
        left.plot(rate, density, label=f"{arm}: {wins} of {wins + losses}")
        left.fill_between(rate, density, color=COLOURS[k], alpha=0.18, linewidth=0)
        right.hlines(k, *stats.beta.interval(0.9, a[k], b[k]), color=COLOURS[k], lw=9, alpha=0.4)
    names = {"mean": "Mean (greedy)", "posterior_ucb": "Posterior UCB", "bayes_ucb": "Bayes-UCB"}
    for (column, name), marker, shift in zip(names.items(), "ov^", (0, -0.07, 0.07), strict=True):
        label = f"{name}: plays {table[column].idxmax()}"
        right.scatter(
            table[column], np.arange(3) + shift, c="k", marker=marker, label=label, zorder=3
        )
    left.set(xlabel="Success rate", ylabel="Posterior density", title="Posteriors")
    right.set(xlabel="Success rate", ylabel="Arm", ylim=(2.5, -0.5), title="Indices")
    right.set_yticks(range(3), list(HISTORY))
    legend(left, None)
    legend(right, "Bars: 90% intervals", loc="upper left")
    return left
