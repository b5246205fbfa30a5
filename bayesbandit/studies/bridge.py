"""Greedy, ε-greedy and Thompson learn the fastest route across the binomial bridge."""

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table


def run(setup: Setup) -> Findings:
    """Regret per round, and travel time relative to the best route's."""
    horizon, runs = setup.size(horizon=(500, 500), runs=(512, 5000))
    bridge = bb.models.binomial_bridge(20)
    problem = bb.Problem(bb.models.lognormal_delays(bridge), bridge)
    policies = {
        "Greedy": bb.Greedy(),
        **{f"ε = {epsilon}": bb.EpsilonGreedy(epsilon) for epsilon in (0.01, 0.05, 0.1)},
        "Thompson": bb.Thompson(),
    }
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs)

    regret, ratio = bb.plots.regret(result, cumulative=False), bb.plots.ratio_to_optimal(result)
    for ax in (regret, ratio):
        ax.set_title("Binomial bridge of 20 stages, log-normal delays")
    return Findings(
        f"{runs} runs of {horizon} trips across a bridge with 184,756 routes.",
        {"regret": regret_table(result)},
        {"regret": regret, "travel_time": ratio},
    )
