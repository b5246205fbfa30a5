"""A neural network that explores with an ensemble, against one that explores at random."""

import numpy as np

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table

ARMS, INPUTS, HIDDEN = 100, 9, 20


def problem_with(inference: object) -> bb.Problem:
    """Arms with random features, whose rewards come from a network of 221 weights."""
    features = np.random.default_rng(0).normal(size=(ARMS, INPUTS))
    model = bb.models.neural_network(ARMS, features=features, hidden=HIDDEN, noise=1.0)
    return bb.Problem(model, bb.Arms(ARMS), inference=inference)


def run(setup: Setup) -> Findings:
    """Every policy has the same ensemble. The greedy ones act on its mean."""
    horizon, runs = setup.size(horizon=(300, 1000), runs=(8, 64))
    policies = {
        "Thompson": bb.Thompson(),
        **{f"ε = {epsilon}": bb.EpsilonGreedy(epsilon) for epsilon in (0.02, 0.1)},
    }
    result = setup.simulate(problem_with(bb.Ensemble()), policies, horizon=horizon, runs=runs)
    ax = bb.plots.regret(result)
    ax.set_title(f"{ARMS} arms, and a network with {HIDDEN} hidden units")
    summary = f"{runs} runs of {horizon} rounds, each on a network that is drawn from the prior."
    return Findings(summary, {"regret": regret_table(result)}, {"regret": ax})
