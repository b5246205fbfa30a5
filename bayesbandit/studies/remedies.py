"""Three remedies for a model that ignores the weather: a power, the richer model, and a mixture."""

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._robustness import settings, table

STAGES, POWERS = 8, (0.25, 0.5, 0.75, 1)


def run(setup: Setup) -> Findings:
    """Thompson sampling on a bridge, where delays are independent and where they are not."""
    size = settings(setup, horizon=(300, 500), runs=(256, 2000))
    bridge = bb.models.binomial_bridge(STAGES)
    simple, weather = bb.models.lognormal_delays(bridge), bb.models.weather(bridge)
    truths = {"independent": simple, "shared weather": weather}
    tuned = bb.tune(
        lambda power: bb.Problem(simple, bridge, power=power),
        bb.Thompson(),
        POWERS,
        truths=truths,
        by="worst",
        **size | {"seed": size["seed"] + 1},
    )
    problems = {
        "simple": bb.Problem(simple, bridge),
        f"simple, power {tuned.best}": tuned.problem,
        "weather": bb.Problem(weather, bridge),
        "mixture": bb.Problem(bb.mixture({"simple": simple, "weather": weather}), bridge),
    }
    result = bb.robustness(problems, truths, bb.Thompson(), **size)
    return Findings(
        f"{size['runs']} runs of {size['horizon']} trips by Thompson sampling across a bridge of "
        f"{STAGES} stages. The power is the one of {POWERS} with the least regret under the worse "
        "truth, on other runs. Differences are from the simple model.",
        {"regret": table(result)},
        {"regret": bb.plots.heat_map(result)},
    )
