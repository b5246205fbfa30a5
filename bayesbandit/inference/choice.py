"""Decide how a model's posterior is found, and keep the reason."""

from typing import Any, NamedTuple

from bayesbandit.core.errors import ModelError
from bayesbandit.inference.base import NotConjugate, Posterior
from bayesbandit.inference.conjugate.families import exact, part_of, split
from bayesbandit.inference.product import Product
from bayesbandit.inference.sampled.choice import sampled
from bayesbandit.inference.sampled.settings import NUTS, SMC
from bayesbandit.modeling.model import Model


class Inference(NamedTuple):
    """What was chosen for a problem, and why."""

    exact: bool
    name: str
    reason: str


def choose(model: Model, request: Any) -> tuple[Posterior, Inference]:
    """`request` is "auto", "exact", "mcmc", or settings, which force their sampler."""
    if not isinstance(request, SMC | NUTS) and request not in ("auto", "exact", "mcmc"):
        raise ModelError(
            "inference must be 'auto', 'exact', 'mcmc', bb.SMC(...) or bb.NUTS(...), not "
            f"{request!r}."
        )
    if not model.parameters:
        raise ModelError(
            "The model has no unknown parameter to learn. Add a prior, as in "
            "theta = numpyro.sample('theta', ...), outside bb.per_round()."
        )
    posteriors: list[Posterior] = []
    reasons: list[str] = []
    unproved: set[str] = set()
    for part in split(model):
        sites = ", ".join(map(repr, part.parameters))
        try:
            if request not in ("auto", "exact"):
                raise NotConjugate("sampling was asked for")
            posteriors.append(exact(model, part))
        except NotConjugate as cause:
            if request == "exact":
                raise ModelError(
                    f"The posterior of {sites} cannot be proved exact: {cause}. Use "
                    "inference='auto' to sample it."
                ) from None
            unproved.update(*part)
            reasons.append(f"{sites} sampled: {cause}")
        else:
            outcomes = ", ".join(map(repr, part.outcomes))
            proved = f"proved conjugate to {outcomes}" if outcomes else "used by no outcome"
            reasons.append(f"{sites} {proved}")
    if unproved:
        sampler = request if isinstance(request, SMC | NUTS) else SMC()
        posteriors.append(sampled(model, part_of(model, unproved), sampler))
        if isinstance(sampler, NUTS) and posteriors[-1].name != "NUTS":
            reasons.append("not by NUTS, which cannot weigh discrete values")
    posterior = posteriors[0] if len(posteriors) == 1 else Product(model, posteriors)
    return posterior, Inference(posterior.method == "conjugate", posterior.name, "; ".join(reasons))
