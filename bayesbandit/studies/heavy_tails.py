"""What heavy tails and outliers cost an agent that expects normal noise of a known size."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import bayesbandit as bb
from bayesbandit.studies import Findings, Setup
from bayesbandit.studies._robustness import settings, table

ARMS = 10


def known_noise(arm: jax.Array) -> None:
    """Normal rewards of variance 1."""
    mean = jnp.asarray(numpyro.sample("mean", dist.Normal(np.zeros(ARMS), 1)))
    numpyro.sample("y", dist.Normal(mean[arm], 1))


def learnt_noise(arm: jax.Array) -> None:
    """Normal rewards, whose variance is expected to be 1 and is learnt for each arm."""
    variance = jnp.asarray(numpyro.sample("variance", dist.InverseGamma(2, 1).expand([ARMS])))
    mean = jnp.asarray(numpyro.sample("mean", dist.Normal(0, jnp.sqrt(variance))))
    numpyro.sample("y", dist.Normal(mean[arm], jnp.sqrt(variance[arm])))


def run(setup: Setup) -> Findings:
    """The means are the same under every truth; only the noise about them differs."""
    size = settings(setup, horizon=(1000, 2000), runs=(512, 10_000))
    problems = {
        "known noise": bb.Problem(known_noise, bb.Arms(ARMS)),
        "learnt noise": bb.Problem(learnt_noise, bb.Arms(ARMS)),
    }
    truths = {
        "normal": known_noise,
        "Student's t, 3": bb.worlds.heavy_tails(known_noise, 3),
        "Student's t, 1.5": bb.worlds.heavy_tails(known_noise, 1.5),
        "5% outliers": bb.worlds.outliers(known_noise, 0.05, 10),
    }
    result = bb.robustness(problems, truths, bb.Thompson(), **size)
    return Findings(
        f"{size['runs']} runs of {size['horizon']} rounds of Thompson sampling on {ARMS} arms. "
        "Student's t has 3 or 1.5 degrees of freedom, and an outlier has ten times the usual "
        "noise. Differences are from the agent that takes the noise as known.",
        {"regret": table(result)},
        {
            "heat_map": bb.plots.heat_map(result),
            "tail": bb.plots.heat_map(result, "worst_5"),
            "regret": bb.plots.regret_grid(result),
        },
    )
