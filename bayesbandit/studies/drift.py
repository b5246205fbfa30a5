"""How much forgetting helps when click rates change, and what it costs when they do not."""

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._robustness import settings, table


def run(setup: Setup) -> Findings:
    """Half-lives of 25, 100 and 400 rounds against none."""
    size = settings(setup, horizon=(2000, 2000), runs=(512, 10_000))
    arms, quarter = bb.Arms(5), max(1, size["horizon"] // 4)
    model = bb.models.beta_bernoulli(arms)
    problems = {"never forgets": bb.Problem(model, arms)}
    for half_life in (400, 100, 25):
        problems[f"half-life {half_life}"] = bb.Problem(model, arms, half_life=half_life)
    truths = {
        "steady": None,
        "drift": bb.worlds.drift(model, quarter, legs=4),
        "abrupt change": bb.worlds.abrupt_change(model, [quarter, 2 * quarter, 3 * quarter]),
    }
    result = bb.robustness(problems, truths, bb.Thompson(), **size)
    return Findings(
        f"{size['runs']} runs of {size['horizon']} rounds of Thompson sampling on 5 arms, whose "
        f"rates stay, drift to new ones over each {quarter} rounds, or jump to new ones after "
        "them. Differences are from the agent that never forgets.",
        {"regret": table(result)},
        {
            "heat_map": bb.plots.heat_map(result),
            "regret": bb.plots.regret_grid(result, cumulative=False),
        },
    )
