"""Which five of thirty products to show, when they take sales from each other."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup, regret_table

PRODUCTS, SHOWN, VISITORS = 30, 5, 20
PRICES = np.linspace(2, 10, PRODUCTS)


def choice(shown: jax.Array) -> None:
    """Multinomial logit: each visitor buys one of the products shown, or the last outcome, none."""
    appeal = jnp.asarray(numpyro.sample("appeal", dist.Normal(-PRICES / 4, 1)))
    sold = numpyro.sample("y", dist.Multinomial(VISITORS, logits=jnp.append(appeal[shown], 0)))
    numpyro.deterministic("reward", sold[:SHOWN] @ jnp.asarray(PRICES)[shown])


def run(setup: Setup) -> Findings:
    """No ranking of the products gives the best shelf, so the policies search for it."""
    horizon, runs = setup.size(horizon=(60, 500), runs=(8, 128))
    problem = bb.Problem(choice, bb.Slates(PRODUCTS, SHOWN), inference=bb.Laplace())
    policies = {"Thompson": bb.Thompson(), "Greedy": bb.Greedy(), "Uniform": bb.Uniform()}
    result = setup.simulate(problem, policies, horizon=horizon, runs=runs)
    ax = bb.plots.regret(result)
    ax.set_title(f"{SHOWN} of {PRODUCTS} products")
    summary = (
        f"{runs} runs of {horizon} days, with {VISITORS} visitors a day and Laplace's "
        "approximation. Regret is revenue lost."
    )
    return Findings(summary, {"regret": regret_table(result)}, {"regret": ax})
