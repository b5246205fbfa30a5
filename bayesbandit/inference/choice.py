"""Decide how a model's posterior is found, and keep the reason."""

import copy
from typing import Any, NamedTuple

import jax

from bayesbandit.core.errors import ModelError
from bayesbandit.inference.approximate.ensemble import Ensemble, Members
from bayesbandit.inference.approximate.ep import EP, Propagation
from bayesbandit.inference.approximate.laplace import AtMode, Laplace
from bayesbandit.inference.base import Cost, NotProved, Part, Posterior, need
from bayesbandit.inference.collapsed.proof import conjugate_part
from bayesbandit.inference.collapsed.smc import Collapsed
from bayesbandit.inference.conjugate.families import exact, part_of, split
from bayesbandit.inference.density import Density
from bayesbandit.inference.gaussian import Gaussian
from bayesbandit.inference.product import Product
from bayesbandit.inference.sampled.choice import sampled
from bayesbandit.inference.sampled.settings import NUTS, SMC
from bayesbandit.modeling.model import Model
from bayesbandit.numerics.keys import as_key, seed_words

MOST_SAMPLED_WEIGHTS = 32
"""A generalised linear model with more gets EP by default."""
MOST_SPARSE_NUMBERS = 2**22


class Inference(NamedTuple):
    """What was chosen for a problem, and why."""

    exact: bool
    name: str
    reason: str


def choose(model: Model, request: Any, forgets: bool = False) -> tuple[Posterior, Inference]:
    """`request` is "auto", "exact", "mcmc", or settings, which force their method.

    `forgets` says whether updates will fade the earlier rows.
    """
    if isinstance(request, type) and issubclass(request, Posterior):
        request = request()
    settings = SMC | NUTS | EP | Laplace | Ensemble | Posterior
    if not isinstance(request, settings) and request not in ("auto", "exact", "mcmc"):
        raise ModelError(
            "inference must be 'auto', 'exact', 'mcmc', bb.EP(), bb.Laplace(), bb.Ensemble(), "
            f"bb.SMC(...), bb.NUTS(...) or a bb.Posterior, not {request!r}."
        )
    if not model.parameters:
        raise ModelError(
            "The model has no unknown parameter to learn. Add a prior, as in "
            "theta = numpyro.sample('theta', ...), outside bb.per_round()."
        )
    if isinstance(request, Laplace | Ensemble | Posterior):
        whole = _asked_for(model, request)
        return whole, Inference(whole.method == "conjugate", whole.name, "it was asked for")
    posteriors: list[Posterior] = []
    reasons: list[str] = []
    unproved: set[str] = set()
    for part in split(model):
        posterior, reason = _unsampled(model, part, request, forgets)
        inner = conjugate_part(model, part) if posterior is None and request == "auto" else None
        if inner is not None:
            posterior = Collapsed(model, part, inner)
            names = ", ".join(map(repr, inner.part.parameters))
            reason += f"; {names} proved conjugate given the others, and integrated out"
        reasons.append(f"{', '.join(map(repr, part.parameters))} {reason}")
        if posterior is None:
            unproved.update(*part)
        else:
            posteriors.append(posterior)
    if unproved:
        sampler = request if isinstance(request, SMC | NUTS) else SMC()
        posteriors.append(sampled(model, part_of(model, unproved), sampler))
        if isinstance(sampler, NUTS) and posteriors[-1].cost != Cost.REFIT:
            reasons.append("not by NUTS, which cannot weigh discrete values")
    posterior = posteriors[0] if len(posteriors) == 1 else Product(model, posteriors)
    return posterior, Inference(posterior.method == "conjugate", posterior.name, "; ".join(reasons))


def _asked_for(model: Model, request: Laplace | Ensemble | Posterior) -> Posterior:
    """One posterior for the whole model. A user's is copied, so that problems may share it."""
    part = part_of(model, {*model.sites})
    if isinstance(request, Laplace):
        return AtMode(model, part)
    if isinstance(request, Ensemble):
        return Members(model, part, request)
    own, name = copy.copy(request), getattr(request, "name", type(request).__name__)
    vars(own).update(model=model, part=part, density=Density(model, part), name=name)
    key = as_key(seed_words(0))
    drawn = jax.eval_shape(lambda: own.sample(key, own.init(key, 0)))
    shapes = {site: model.sites[site].shape for site in model.parameters}
    if (found := jax.tree.map(lambda x: x.shape, drawn)) != shapes:
        raise ModelError(f"{name}.sample must give a dict with the shapes {shapes}, not {found}.")
    return own


def _unsampled(
    model: Model, part: Part, request: Any, forgets: bool
) -> tuple[Posterior | None, str]:
    """A part's posterior, or None if it is to be sampled; and why."""
    if request == "mcmc" or isinstance(request, SMC | NUTS):
        return None, "sampled: sampling was asked for"
    sites, outcomes = (", ".join(map(repr, x)) for x in (part.parameters, part.outcomes))
    forced = isinstance(request, EP) and bool(part.outcomes)
    try:
        posterior = exact(model, part)
        sparse = model.contexts.sparse and posterior.footprint(1) > MOST_SPARSE_NUMBERS
        need(not sparse, "an exact covariance would be too large for sparse contexts")
        if not (forced and isinstance(posterior, Gaussian)):
            return (
                posterior,
                f"proved conjugate to {outcomes}" if outcomes else "used by no outcome",
            )
    except NotProved as cause:
        if request == "exact":
            raise ModelError(
                f"The posterior of {sites} cannot be proved exact: {cause}. Use "
                "inference='auto' to sample it."
            ) from None
        reason = f"sampled: {cause}"
    if not forced and model.size(part.parameters) <= MOST_SAMPLED_WEIGHTS:
        return None, reason
    try:
        found = Propagation(model, part, forgets)
    except NotProved as cause:
        if forced or model.contexts.sparse:
            why = "was asked for" if forced else "sparse contexts need"
            raise ModelError(
                f"Expectation propagation, which {why}, does not suit {sites}: {cause}. It needs "
                "Gaussian priors, and one outcome that is log-concave in one affine predictor."
            ) from None
        return None, reason
    glm = f"proved a log-concave generalised linear model of {outcomes}"
    return found, f"{glm}; {found.covariance.description}"
