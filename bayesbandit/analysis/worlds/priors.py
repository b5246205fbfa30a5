"""Worlds whose parameters come from another prior."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike
from numpyro.distributions import constraints, transforms
from numpyro.primitives import Messenger

from bayesbandit.analysis.worlds import editing
from bayesbandit.analysis.worlds.editing import ChosenSites, Model, Sites, Source, Unsuited
from bayesbandit.core.casting import as_numbers
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.modeling.laws import GaussianLaw, Law

_SYMMETRIC = (dist.Cauchy, dist.Laplace, dist.Logistic)


def shift_prior(model: Source, by: ArrayLike, *, sites: Sites = None) -> Model:
    """Move the priors of continuous parameters: of `sites`, or of all that can be moved.

    A real parameter gains `by`, and a positive one is multiplied by `exp(by)`. A probability's
    odds are multiplied by `exp(by)`; under a Beta or Dirichlet prior, the odds of its mean are.
    `by` may be an array, to move some arms or edges and not others.
    """
    try:
        shift = np.array(as_numbers(by, "by"))
    except DataError as error:
        raise ModelError(str(error)) from None
    if not np.isfinite(shift).all():
        raise ModelError(f"by must be finite, not {by!r}.")
    return _world("shift_prior", model, sites, lambda law: _shifted(law, shift))


def rescale_prior(model: Source, by: float, *, sites: Sites = None) -> Model:
    """Make the priors of continuous parameters `by` times as wide, about the same mean.

    A normal's scale is multiplied by `by`, as is that of a log-normal's logarithm. The
    concentration of a Beta, Gamma or Dirichlet is divided by `by**2`. Other priors are stretched
    about their old mean on the unconstrained scale, which may move the mean.
    """
    factor = editing.number("by", by, lambda x: 0 < x < math.inf, "above 0")
    return _world("rescale_prior", model, sites, lambda law: _rescaled(law, factor))


class _Priors(Messenger):
    def __init__(self, selection: ChosenSites, change: Callable[[Law], Any]) -> None:
        super().__init__()
        self.selection, self.change = selection, change

    def process_message(self, msg: Any) -> None:
        if (prior := self.selection.attempt(msg, self.change)) is not None:
            editing.replace(msg, prior)


def _world(name: str, model: Source, sites: Sites, change: Callable[[Law], Any]) -> Model:
    function, names = editing.function_of(model), editing.site_names(sites)

    def world(*args: Any, **kwargs: Any) -> None:
        selection = ChosenSites(name, "parameter", names)
        with _Priors(selection, change):
            function(*args, **kwargs)
        selection.check()

    return editing.dressed(world, name, model)


def _shifted(law: Law, shift: np.ndarray) -> dist.Distribution:
    """In the same family where possible, which keeps conjugacy and common random numbers."""
    _check_continuous(law)
    try:
        by = np.broadcast_to(shift, law.shape)
    except ValueError:
        raise Unsuited(f"its shape is {law.shape}, and that of `by` is {shift.shape}") from None
    base, family = law.base, law.family
    if gaussian := law.gaussian():
        return _from_gaussian(gaussian._replace(loc=gaussian.loc + by))
    if family is dist.Beta:
        a, b = base.concentration1, base.concentration0
        odds = jnp.log(a / b) + by
        return dist.Beta((a + b) * jax.nn.sigmoid(odds), (a + b) * jax.nn.sigmoid(-odds))
    if family is dist.Dirichlet:
        if by.any() and not np.ptp(by, axis=-1).any():
            raise Unsuited("its shares sum to 1, so `by` must differ from share to share")
        shares = jax.nn.softmax(jnp.log(base.concentration) + by)
        return dist.Dirichlet(base.concentration.sum(-1, keepdims=True) * shares)
    if family is dist.Gamma:
        return dist.Gamma(base.concentration, base.rate * np.exp(-by))
    if family is dist.InverseGamma:
        return dist.InverseGamma(base.concentration, base.rate * np.exp(by))
    if family is dist.Exponential:
        return dist.Exponential(base.rate * np.exp(-by))
    if family in (dist.HalfNormal, dist.HalfCauchy):
        return family(base.scale * np.exp(by))
    if family is dist.StudentT:
        return dist.StudentT(base.df, base.loc + by, base.scale)
    if family in _SYMMETRIC:
        return family(base.loc + by, base.scale)
    return _transformed(law, by, 1.0)


def _rescaled(law: Law, by: float) -> dist.Distribution:
    _check_continuous(law)
    base, family = law.base, law.family
    if gaussian := law.gaussian():
        loc = gaussian.loc - gaussian.log * (by**2 - 1) * gaussian.variance / 2
        return _from_gaussian(gaussian._replace(loc=loc, scale=by * gaussian.scale))
    if family is dist.Beta:
        return dist.Beta(base.concentration1 / by**2, base.concentration0 / by**2)
    if family is dist.Dirichlet:
        return dist.Dirichlet(base.concentration / by**2)
    if family is dist.Gamma:
        return dist.Gamma(base.concentration / by**2, base.rate / by**2)
    if family is dist.Exponential:
        return dist.Gamma(1 / by**2, base.rate / by**2)
    if family is dist.StudentT:
        return dist.StudentT(base.df, base.loc, by * base.scale)
    if family in _SYMMETRIC:
        return family(base.loc, by * base.scale)
    mean = law.mean()
    centre = 0.0 if mean is None else _link(law).inv(mean)
    return _transformed(law, (1 - by) * jnp.where(jnp.isfinite(centre), centre, 0), by)


def _check_continuous(law: Law) -> None:
    if law.discrete:
        raise Unsuited("it is discrete")


def _from_gaussian(gaussian: GaussianLaw) -> dist.Distribution:
    if not gaussian.joint:
        return (dist.LogNormal if gaussian.log else dist.Normal)(gaussian.loc, gaussian.scale)
    normal = dist.MultivariateNormal(gaussian.loc, scale_tril=gaussian.scale)
    if gaussian.log:
        return dist.TransformedDistribution(normal, transforms.ExpTransform())
    return normal


def _link(law: Law) -> transforms.Transform:
    """From the reals to each element's range."""
    support = law.base.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if support.event_dim:
        raise Unsuited("its elements constrain each other")
    return transforms.biject_to(support)


def _transformed(law: Law, shift: Any, scale: float) -> dist.Distribution:
    link = _link(law)
    steps = [link.inv, transforms.AffineTransform(shift, scale), link]
    return dist.TransformedDistribution(law.base.expand(law.entries), steps)
