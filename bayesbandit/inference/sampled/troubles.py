"""What can go wrong in a sampler, and what to tell the user."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import IMPOSSIBLE

COLLAPSED = "collapsed_particles"
UNMIXED = "unmixed_moves"
LOW_ACCEPTANCE = "low_acceptance"
DIVERGENCES = "divergences"
NON_FINITE = "non_finite_densities"
ROUGH = "rough_integrals"

MOST_ERROR = 0.05
"""A row's log likelihood may change this much when every other node of an integral is left out."""

_COMMON = {
    IMPOSSIBLE: "No value of the parameters that was tried could give an outcome, so it was left "
    "out. Check the outcome, or widen the priors.",
    NON_FINITE: "The model's density is NaN or infinite for parameters that the posterior allows, "
    "and they were treated as impossible. Constrain or narrow the priors.",
}
_ROUGH = "The integral over a per-round site is inaccurate. Raise bb.{}(nodes=)."

SMC_ADVICE = _COMMON | {
    COLLAPSED: "Very few particles survived an update, so the posterior may be too narrow. Raise "
    "bb.SMC(particles=), or bb.SMC(max_stages=) if the data are far from the prior.",
    UNMIXED: "The particles hardly moved, so the posterior may have several modes in the wrong "
    "proportions, or a narrow ridge. Raise bb.SMC(max_moves=) or bb.SMC(particles=).",
    LOW_ACCEPTANCE: "Most HMC moves were rejected, so the posterior may be too narrow. Raise "
    "bb.SMC(max_moves=), which gives the step size longer to adapt.",
    DIVERGENCES: "Many HMC moves diverged, so part of the posterior may be missed. Raise "
    "bb.SMC(target_acceptance=), or reparametrise the model.",
    ROUGH: _ROUGH.format("SMC"),
}
NUTS_ADVICE = _COMMON | {
    UNMIXED: "The NUTS chains disagree, so the posterior may have several modes. Raise "
    "bb.NUTS(warmup=) and bb.NUTS(draws=), or use bb.SMC().",
    LOW_ACCEPTANCE: "Most NUTS proposals were rejected. Raise bb.NUTS(warmup=).",
    DIVERGENCES: "NUTS diverged, so part of the posterior may be missed. Raise "
    "bb.NUTS(target_acceptance=), or reparametrise the model.",
    ROUGH: _ROUGH.format("NUTS"),
}


def no_troubles(advice: Mapping[str, str]) -> dict[str, jax.Array]:
    """A count of 0 for each kind."""
    return {name: jnp.zeros((), jnp.int32) for name in advice}


def counted(counts: dict[str, jax.Array], met: dict[str, Any]) -> dict[str, jax.Array]:
    """The counts, with 1 added to each kind that was met."""
    return {name: n + jnp.asarray(met.get(name, False), n.dtype) for name, n in counts.items()}
