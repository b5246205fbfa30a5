"""A continuous price, learnt from how many visitors buy."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table

LOW, HIGH, VISITORS = 1.0, 30.0, 10


def demand(price: jax.Array) -> None:
    """The chance of a purchase falls with the price, and is even at the `worth`."""
    worth = numpyro.sample("worth", dist.LogNormal(np.log(10), 0.5))
    steepness = numpyro.sample("steepness", dist.LogNormal(np.log(4), 0.3))
    sold = numpyro.sample("y", dist.Binomial(VISITORS, logits=steepness * (1 - price[0] / worth)))
    numpyro.deterministic("reward", price[0] * sold)


def run(setup: Setup) -> Findings:
    """Each policy searches the whole interval in every round."""
    horizon, runs = setup.size(horizon=(100, 500), runs=(32, 256))
    problem = bb.Problem(demand, bb.Polytope([[-1], [1]], [-LOW, HIGH]))
    policies = {"Thompson": bb.Thompson(), "The lowest or the highest price": bb.Uniform()}
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs)
    ax = bb.plots.regret(result)
    ax.set(title=f"A price from {LOW:g} to {HIGH:g}", yscale="log")
    summary = (
        f"{runs} runs of {horizon} days, with {VISITORS} visitors a day. Regret is revenue lost."
    )
    return Findings(summary, {"regret": regret_table(result)}, {"regret": ax})
