"""Split a model into independent parts, and find an exact posterior for a part."""

from typing import Any

import numpyro.distributions as dist

from bayesbandit.inference.base import NotProved, Part, Posterior, need
from bayesbandit.inference.conjugate.beta import Beta
from bayesbandit.inference.conjugate.dense import DenseGaussian
from bayesbandit.inference.conjugate.diagonal import DiagonalGaussian
from bayesbandit.inference.conjugate.dirichlet import Dirichlet
from bayesbandit.inference.conjugate.gamma import Gamma
from bayesbandit.inference.conjugate.variance import UnknownVariance
from bayesbandit.inference.gaussian import prove
from bayesbandit.modeling.model import Model


def split(model: Model) -> list[Part]:
    """The independent parts that have parameters. Outcomes are data, and so tie nothing."""
    groups = model.groups(model.drawn + model.factors, model.parameters + model.per_round)
    parts = [part_of(model, group) for group in groups if group & set(model.parameters)]
    return sorted(parts, key=lambda part: model.parameters.index(part.parameters[0]))


def part_of(model: Model, names: set[str]) -> Part:
    """Sort sites by role, in the model's order."""
    roles = model.parameters, model.per_round, model.outcomes, model.factors
    return Part(*(tuple(name for name in role if name in names) for role in roles))


def exact(model: Model, part: Part) -> Posterior:
    """The exact posterior of a part, or `NotProved` with the reason."""
    for name in part.factors:
        raise NotProved(f"{name!r} is a factor or an extra observation")
    for name in part.outcomes:
        need(not model.sites[name].scaled, f"the density of {name!r} is scaled")
    first = part.parameters[0]
    family: Any = model.sites[first].family
    if model.is_gaussian(first):
        proof = prove(model, part)
        return (DenseGaussian if proof.obstacle else DiagonalGaussian)(model, part, proof)
    if family in (dist.Beta, dist.Uniform):
        return Beta(model, part)
    if family is dist.Dirichlet:
        return Dirichlet(model, part)
    others = part.parameters[1:] + part.outcomes
    if family in (dist.InverseGamma, dist.Gamma) and any(map(model.is_gaussian, others)):
        return UnknownVariance(model, part)
    need(
        family in (dist.Gamma, dist.Exponential),
        f"no rule covers the {family.__name__} of {first!r}",
    )
    return Gamma(model, part)
