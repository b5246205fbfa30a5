"""Average a function of one round over its outcomes and per-round sites, given the parameters.

Sites are integrated out one by one, last first, each by the best method that a proof allows.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from bayesbandit.modeling.forms import Form, tracked
from bayesbandit.modeling.frozen import take_apart
from bayesbandit.modeling.laws import BINARY, Law
from bayesbandit.modeling.model import GIVEN, Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.averages import Function, monte_carlo, quadrature
from bayesbandit.modeling.rewards.nodes import CATEGORICAL

METHODS = ("closed form", "enumeration", "quadrature", "Monte Carlo")
MOST_CASES = 1024
MOST_CASES_ROUND_QUADRATURE = 8


class Step(NamedTuple):
    """Some sites that are averaged out of `function`; with no function, replaced by their means."""

    names: tuple[str, ...]
    function: Function | None = None


class Expectation(NamedTuple):
    """A function of the parameters and of what is given, and the roughest method behind it."""

    function: Function
    method: str
    integrand: Function
    """For proofs: `function` is its mean over the noise sites, if those hold noise that is
    independent of all else. So any linear property that it has for all noise, `function` has."""
    steps: tuple[Step, ...] = ()
    """What must be checked for the expectation to exist."""


def expect_outcome(model: Model, name: str) -> Expectation:
    """The expectation of each element of an outcome, with masked elements as 0."""
    if not model.inspect(name, lambda law: law.mean() is not None):
        return expect(model, lambda values, given: values[name].astype(float))
    if model.depends(lambda values, given: model.law(name, values, given).seen) - GIVEN:
        found = expect(model, lambda values, given: _mean(model, name, values, given))
        return found._replace(steps=(Step((name,)), *found.steps))

    # With the mask outside, proofs can see that each element depends on its own edge alone.
    def masked(mean: Function) -> Function:
        def function(values: Values, given: Given) -> jax.Array:
            mask = model.law(name, values, given).mask
            return mean(values, given) if mask is True else jnp.where(mask, mean(values, given), 0)

        return function

    def unmasked(values: Values, given: Given) -> Any:
        return model.law(name, values, given).mean()

    mean, method, integrand, steps = expect(model, unmasked)
    return Expectation(masked(mean), method, masked(integrand), (Step((name,)), *steps))


def expect(model: Model, function: Function) -> Expectation:
    """The expectation of `function`, whose result is a float array."""
    remaining, method = list(model.noise), METHODS[0]
    # Nested rules would multiply their points, so a second sends both sites to Monte Carlo.
    before_rule: tuple[Function, list[str]] | None = None
    integrand: Function | None = None
    steps: list[Step] = []
    while remaining:
        name = remaining[-1]
        form = model.forms(function, {name: tracked(name)})
        gaussians = [*itertools.takewhile(model.is_gaussian, reversed(remaining))]
        if not form.deps:
            remaining.pop()
            continue
        site = model.sites[name]
        two_valued = site.family in BINARY and site.shape == ()
        if (form.affine or two_valued) and model.inspect(name, lambda law: law.mean() is not None):
            steps.append(Step((name,)))
            function = _at_mean(model, function, remaining.pop(), form)
        elif shortcut := _exponential_of_gaussians(model, function, gaussians):
            integrand = integrand or _of_noise(model, function, [*remaining])
            function, remaining = shortcut[0], remaining[: -shortcut[1]]
        elif (cases := model.inspect(name, _cases)) is not None and (
            not before_rule or len(cases) <= MOST_CASES_ROUND_QUADRATURE
        ):
            function = _enumerated(model, function, remaining.pop(), cases)
            method = max(method, METHODS[1], key=METHODS.index)
        elif not before_rule and (averaged := quadrature(model, function, name, form)):
            integrand = integrand or _of_noise(model, function, [*remaining])
            steps.append(Step(tuple(remaining), function))
            before_rule, function, method = (function, [*remaining]), averaged, METHODS[2]
            remaining.pop()
        else:
            function, remaining = before_rule or (function, remaining)
            integrand = integrand or _of_noise(model, function, remaining)
            steps += [] if before_rule else [Step(tuple(remaining), function)]
            average = monte_carlo(model, function, remaining)
            return Expectation(average, METHODS[3], integrand, tuple(steps))
    return Expectation(function, method, integrand or function, tuple(steps))


def _of_noise(model: Model, function: Function, names: Sequence[str]) -> Function:
    """`function`, with each of some sites made from its law's arguments and the noise in its place.

    How it is made is known for a Gaussian site. For any other, `tan` stands for the unknown
    function: proofs know only that equal arguments give it equal values.
    """

    def integrand(values: Values, given: Given) -> jax.Array:
        values = dict(values)
        for name in names:
            law, value = model.law(name, values, given), jnp.asarray(values[name], float)
            if gaussian := law.gaussian():
                value = gaussian.link(gaussian.coordinate(value))
            else:
                arrays: list[Any] = []
                take_apart(law.base, arrays)
                for array in arrays:
                    apart = not law.base.event_dim and array.shape in ((), law.shape)
                    value = jnp.tan(value + (array if apart else jnp.tan(array).sum()))
            values[name] = jnp.where(law.mask, value, 0)
        return function(values, given)

    return integrand


def affine_at(function: Function, name: str, point: jax.Array, form: Form) -> Function:
    """`function`, which is affine in a site, at a real `point` that its dtype may not hold."""

    def moved(values: Values, given: Given) -> jax.Array:
        def at(value: jax.Array) -> jax.Array:
            return function({**values, name: value.astype(int)}, given)

        origin = at(jnp.zeros(point.shape))
        if point.ndim == 0 or (form.route == () and origin.shape == point.shape):
            return origin + point * (at(jnp.ones(point.shape)) - origin)
        corners = jax.vmap(at)(jnp.eye(point.size).reshape(-1, *point.shape))
        return origin + jnp.tensordot(point.ravel(), corners - origin, 1)

    return moved


def substitute(model: Model, function: Function, name: str, mean: Function, form: Form) -> Function:
    """`function`, which is affine in a site, with that site at `mean(values, given)`."""
    if model.sites[name].dtype.kind == "f":
        return lambda values, given: function({**values, name: mean(values, given)}, given)
    return lambda values, given: affine_at(function, name, mean(values, given), form)(values, given)


def _mean(model: Model, name: str, values: Values, given: Given) -> jax.Array:
    law = model.law(name, values, given)
    mean: Any = law.mean()
    return mean if law.mask is True else jnp.where(law.mask, mean, 0)


def _at_mean(model: Model, function: Function, name: str, form: Form) -> Function:
    return substitute(model, function, name, lambda v, g: _mean(model, name, v, g), form)


def _exponential_of_gaussians(
    model: Model, function: Function, gaussians: Sequence[str]
) -> tuple[Function, int] | None:
    """E c exp(h·z) = c exp(|h|²/2), over the longest run of last sites that gives that form."""
    for count in range(len(gaussians), 0, -1):
        names = gaussians[:count]
        if any(model.sites[name].masked or model.edgewise(name) for name in names):
            continue

        def standard(values: Values, given: Given, names: Sequence[str] = names) -> jax.Array:
            noise = {name: values[name] for name in names}
            return function(model.from_standard(noise, values, given), given)

        seeds = {name: tracked(name) for name in names}
        form = model.forms(standard, seeds)
        if form.log_affine:
            # Where h is free of the parameters too, fixing them keeps that visible to later proofs.
            positive = {name: tracked(name, _is_positive(model, name)) for name in model.parameters}
            steady = model.forms(standard, seeds | positive).log_affine
            return _log_normal_mean(model, standard, names, form.single, steady), count
    return None


def _log_normal_mean(
    model: Model, standard: Function, names: Sequence[str], single: bool, steady: bool
) -> Function:
    def mean(values: Values, given: Given) -> jax.Array:
        origin, unravel = ravel_pytree(model.zeros(names))
        reference = dict(values)
        for name, zeros in model.zeros(model.parameters if steady else ()).items():
            reference[name] = jnp.asarray(zeros + _is_positive(model, name), zeros.dtype)
        level, slope = jax.linearize(lambda z: standard(reference | unravel(z), given), origin)
        directions = jnp.ones((1, origin.size)) if single else jnp.eye(origin.size)
        loadings = jax.vmap(slope)(directions) / jnp.where(level == 0, 1, level)
        return standard({**values, **unravel(origin)}, given) * jnp.exp((loadings**2).sum(0) / 2)

    return mean


def _is_positive(model: Model, name: str) -> bool:
    def question(law: Law) -> bool:
        bound = getattr(law.base.support, "lower_bound", None)
        return not law.discrete and isinstance(bound, int | float) and bound >= 0

    return bool(model.inspect(name, question))


def _cases(law: Law) -> np.ndarray | None:
    """Every value of a discrete site, if they are few."""
    trials = getattr(law.base, "total_count", None)
    if isinstance(law.base, BINARY):
        count = 2
    elif isinstance(law.base, CATEGORICAL):
        count = law.base.probs.shape[-1]
    elif law.base.has_enumerate_support and isinstance(trials, int) and not law.base.event_dim:
        count = trials + 1
    else:
        return None
    size = int(np.prod(law.shape))
    if size * np.log(count) > np.log(MOST_CASES + 0.5):
        return None
    return np.array([*itertools.product(range(count), repeat=size)]).reshape(-1, *law.shape)


def _enumerated(model: Model, function: Function, name: str, cases: np.ndarray) -> Function:
    def mean(values: Values, given: Given) -> jax.Array:
        law = model.law(name, values, given)

        def term(case: Any) -> jax.Array:
            if law.family is dist.CategoricalProbs and not law.shape:
                chance = law.base.probs[case]  # Unlike the density, visibly affine.
            else:
                chance = jnp.exp(law.base.log_prob(case).sum())
            return chance * function({**values, name: jnp.where(law.mask, case, 0)}, given)

        return jax.vmap(term)(cases).sum(0)

    return mean
