"""Follow-the-leader fails against adversaries where Hedge and EXP3 do not."""

from functools import partial
from typing import Any

import bayesbandit as bb
from bayesbandit import online
from bayesbandit.studies import Findings, Setup, regret_table


def run(setup: Setup) -> Findings:
    """An oblivious adversary, and one that reads the learner's probabilities."""
    horizon, runs = setup.size(horizon=(2000, 50_000), runs=(256, 1000))
    learners = {
        "Follow-the-leader": online.FollowTheLeader(ties="first"),
        "Hedge": online.Hedge(),
        "EXP3": online.EXP3(),
    }
    bounds = {
        "Hedge": partial(bb.bounds.hedge, 2, tuned_for=horizon),
        "EXP3": partial(bb.bounds.exp3, 2, tuned_for=horizon),
    }
    adversaries: dict[str, tuple[Any, str]] = {
        "oblivious": (online.leader_trap(horizon), "Rewards (½, 0), (0, 1), (1, 0), (0, 1), …"),
        "adaptive": (online.Punisher(2), "The learner's likelier arm pays 0, and the other 1"),
    }
    tables, figures = {}, {}
    for kind, (adversary, title) in adversaries.items():
        result = online.play(adversary, learners, horizon=horizon, runs=runs, seed=setup.seed)
        tables[kind] = table = regret_table(result).round(9)
        # Against an adaptive adversary, this is what EXP3's bound covers.
        table["against_a_fixed_arm"] = result["regret_against"].mean("run").max("arm").to_pandas()
        table["bound"] = {name: bound(horizon) for name, bound in bounds.items()}
        drawn = {f"{name}'s bound": bound for name, bound in bounds.items()}
        figures[kind] = ax = bb.plots.regret(result, bounds=drawn)
        top, leader = 2.5 * bounds["EXP3"](horizon), table["cumulative_regret"].iloc[0]
        ax.set(title=title, ylim=(-0.03 * top, top))
        if leader > top:
            place = 0.9 * top * horizon / leader, 0.9 * top
            ax.annotate(f"reaches {leader:g}", place, (8, -4), textcoords="offset points")
    return Findings(f"{runs} runs of {horizon} rounds on two arms.", tables, figures)
