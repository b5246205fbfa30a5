"""What it costs to treat edges as independent, when their delays share the weather."""

import bayesbandit as bb
from bayesbandit.analysis.robustness import sweep
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._robustness import settings, table


def run(setup: Setup) -> Findings:
    """Thompson sampling with each model on the bridge, and on a small one as the weather grows."""
    size = settings(setup, horizon=(500, 500), runs=(64, 2000))
    bridge, small = bb.models.binomial_bridge(20), bb.models.binomial_bridge(8)
    weather = bb.models.weather(bridge)
    problems = {
        "coherent": bb.Problem(weather, bridge),
        "independent": bb.Problem(bb.models.lognormal_delays(bridge), bridge),
    }
    result = bb.robustness(problems, {"weather": weather}, bb.Thompson(), **size)
    swept = sweep(
        {
            "coherent": lambda share: bb.Problem(bb.models.weather(small, shared=share), small),
            "independent": bb.Problem(bb.models.lognormal_delays(small), small),
        },
        lambda share: bb.models.weather(small, shared=share),
        bb.Thompson(),
        values=(0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9) if setup.full else (0, 0.45, 0.9),
        setting="Share of the noise that is weather",
        **size | {"runs": 4 * size["runs"]},
    )

    cost = bb.plots.sweep(swept)
    cost.set_title("Thompson sampling on a bridge of 8 stages")
    return Findings(
        f"{size['runs']} runs of {size['horizon']} trips by Thompson sampling across a bridge of "
        "20 stages, where two thirds of the noise is weather. The sweep varies that share on a "
        f"bridge of 8 stages, with {swept.sizes['run']} runs. Differences are from the coherent "
        "agent, which models the weather.",
        {"regret": table(result), "sweep": table(swept)},
        {"regret": bb.plots.regret_grid(result), "sweep": cost},
    )
