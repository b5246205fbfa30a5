"""Find the parameters that are conjugate once a few others are given."""

import copy
from contextlib import suppress
from typing import Any

import numpyro.distributions as dist

from bayesbandit.inference.base import NotProved, Part, Posterior
from bayesbandit.inference.conjugate.counting import Counting
from bayesbandit.inference.conjugate.dense import DenseGaussian
from bayesbandit.inference.conjugate.diagonal import DiagonalGaussian
from bayesbandit.inference.conjugate.families import exact
from bayesbandit.inference.conjugate.gram import GramGaussian
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values

MOST_SAMPLED = 10
"""Moves that use no gradient serve only so many continuous parameters."""
_MOST_DENSE, _FEW_DENSE, _MOST_ENTRIES = 300, 32, 64
_COUNTED = (dist.Beta, dist.Gamma, dist.Exponential, dist.Dirichlet)


def conjugate_part(model: Model, part: Part) -> Posterior | None:
    """An exact posterior for all but a few of a part's parameters, with states that add up."""
    discrete = any(model.inspect(name, lambda law: law.discrete) for name in part.parameters)
    if discrete or part.factors or model.size(part.outcomes) > _MOST_ENTRIES:
        return None
    found: Posterior | None = None

    def left(inner: Posterior) -> int:
        return model.size(part.parameters) - model.size(inner.part.parameters)

    for name in sorted(part.parameters, key=lambda name: -model.size([name])):
        taken = found.part.parameters if found else ()
        if (more := _proved(model, part, {*taken, name})) is None:
            continue
        # One more sampled number costs less than a large covariance.
        costly = isinstance(found, DiagonalGaussian) and isinstance(more, GramGaussian)
        if not (found and costly and more.size > _FEW_DENSE and left(found) <= MOST_SAMPLED):  # type: ignore[attr-defined]
            found = more
    return found if found and 0 < left(found) <= MOST_SAMPLED else None


def given(inner: Posterior, known: Values) -> Any:
    """The conjugate posterior at some values of the sampled parameters."""
    twin, model = copy.copy(inner), object.__new__(_Conditioned)
    vars(model).update(vars(inner.model), known=known)
    twin.model = model
    return twin


class _Conditioned(Model):
    known: Values

    def law(self, name: str, values: Values, given: Given | None = None) -> Law:
        return super().law(name, {**values, **self.known}, given)


def _proved(model: Model, part: Part, names: set[str]) -> Posterior | None:
    """The proofs take the other parameters for unknown constants, so they hold for any values."""
    inner = tuple(name for name in part.parameters if name in names)
    if any(model.parents[name] & names for name in part.parameters if name not in names):
        return None
    counted = len(inner) == 1 and model.sites[inner[0]].family in _COUNTED
    if not (counted or all(map(model.is_gaussian, inner))):
        return None
    users = tuple(x for x in part.outcomes if part.per_round or model.parents[x] & names)
    with suppress(NotProved):
        found = exact(model, Part(inner, part.per_round, users, ()))
        if isinstance(found, DenseGaussian) and found.size <= _MOST_DENSE:
            return GramGaussian(model, found.part, found.proof)
        if isinstance(found, DiagonalGaussian | Counting):
            return found
    return None
