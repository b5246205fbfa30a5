"""What a flat, an informed and an overconfident prior cost, when the click rates surprise them."""

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._robustness import settings, table


def run(setup: Setup) -> Findings:
    """Three priors meet rates as the informed one expects, higher, and more widely spread."""
    size = settings(setup, horizon=(1000, 2000), runs=(512, 10_000))
    arms = bb.Arms(10)
    informed = bb.models.beta_bernoulli(arms, a=2, b=18)
    problems = {
        "informed": bb.Problem(informed, arms),
        "flat": bb.Problem(bb.models.beta_bernoulli(arms), arms),
        "overconfident": bb.Problem(bb.worlds.rescale_prior(informed, 0.25), arms),
    }
    truths = {
        "as expected": informed,
        "higher": bb.worlds.shift_prior(informed, 1.5),
        "wider": bb.worlds.rescale_prior(informed, 2),
    }
    result = bb.robustness(problems, truths, bb.Thompson(), **size)
    return Findings(
        f"{size['runs']} runs of {size['horizon']} rounds of Thompson sampling on 10 arms. The "
        "informed prior is Beta(2, 18), the flat Beta(1, 1) and the overconfident Beta(32, 288). "
        "Differences are from the informed prior.",
        {"regret": table(result)},
        {
            "heat_map": bb.plots.heat_map(result),
            "coverage": bb.plots.heat_map(result, "coverage"),
            "regret": bb.plots.regret_grid(result),
        },
    )
