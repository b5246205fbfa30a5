"""Prove, without computing anything, that a function of some random sites has every moment.

Most models pass, and so are spared the search for heavy tails in `existence`.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.modeling.censoring import Censored
from bayesbandit.modeling.jaxprs import MOVES, body_of, evaluate
from bayesbandit.modeling.laws import BINARY, Law
from bayesbandit.modeling.means import TRUNCATED, is_stock
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.modeling.rewards.nodes import CATEGORICAL


class Tail(IntEnum):
    """What is known of every element of an array."""

    FIXED = 0
    BOUNDED = 1
    NORMAL = 2
    """No heavier than a normal distribution's."""
    LOG_NORMAL = 3
    """The logarithm of its size is `NORMAL`."""
    LIGHT = 4
    """Every moment is finite."""
    UNKNOWN = 5
    RECIPROCAL = 6
    """One over something `LIGHT`, as a rate is of a mean."""


_SUMS = "add add_any sub max min clamp reduce_sum reduce_max reduce_min cumsum scatter-add".split()
_KEEP_SIZE = (*MOVES, "abs", "neg", "convert_element_type", "stop_gradient")
_BOUNDED = ("logistic", "tanh", "erf", "erfc", "atan", "sin", "cos", "sign")


def has_every_moment(model: Model, function: Function, random: Sequence[str]) -> bool:
    """Whether that is proved, with the `random` sites drawn and the others held fixed."""
    zeros, tails = model.zeros(model.drawn), dict.fromkeys(model.drawn, Tail.FIXED)

    def tail(function: Any) -> Tail:
        closed = jax.make_jaxpr(function)(zeros, model.example, 0.0, 0.0, 0.0)
        given = jax.tree.map(lambda _: Tail.FIXED, model.example)
        inputs = jax.tree.leaves((tails, given, Tail.BOUNDED, Tail.NORMAL, Tail.LIGHT))
        return _tail(evaluate(closed, inputs, _step)[0])

    def site(name: str, values: Values, given: Given, *noise: Any) -> Any:
        return _envelope(model.law(name, values, given), *noise)

    for name in random:
        tails[name] = tail(partial(site, name))
    return tail(lambda values, given, *_: function(values, given)) < Tail.UNKNOWN


def _envelope(law: Law, bounded: Any, normal: Any, light: Any) -> Any:
    """An expression, in noise of three kinds, whose tails are at least as heavy as the law's."""
    d = law.base
    if gaussian := law.gaussian():
        return gaussian.link(gaussian.coordinate(jnp.full(law.shape, normal)))
    if isinstance(d, Censored):
        low = getattr(d.base_dist.support, "lower_bound", None) if d.lower is None else d.lower
        if low is not None and d.upper is not None:
            return bounded * low + bounded * d.upper
        inner = _envelope(Law(d.base_dist, law.shape), bounded, normal, light)
        return inner + sum(x for x in (d.lower, d.upper) if x is not None)
    if is_stock(d, TRUNCATED) and type(d.base_dist) is dist.Normal:
        ends = getattr(d, "low", 0) + getattr(d, "high", 0)
        return ends + d.base_dist.loc + d.base_dist.scale * normal
    rules: dict[Any, Any] = {
        (*BINARY, *CATEGORICAL, dist.Beta, dist.Dirichlet): lambda: bounded,
        (dist.BinomialProbs, dist.BinomialLogits): lambda: d.total_count * bounded,
        dist.Uniform: lambda: d.low * bounded + d.high * bounded,
        dist.HalfNormal: lambda: d.scale * normal,
        (dist.Laplace, dist.Logistic, dist.Gumbel): lambda: d.loc + d.scale * light,
        dist.Exponential: lambda: light * d.rate**-1,
        (dist.Gamma, dist.GammaPoisson): lambda: (d.concentration + light) * d.rate**-1 + light,
        dist.Poisson: lambda: d.rate + light,
    }
    return next((rule() for kinds, rule in rules.items() if is_stock(d, kinds)), np.inf)


def _tail(x: Any) -> Tail:
    if isinstance(x, Tail):
        return x
    infinite = jnp.issubdtype(jnp.result_type(x), jnp.floating) and np.isinf(x).any()
    return Tail.UNKNOWN if infinite else Tail.FIXED


def _step(eqn: Any, operands: list[Any]) -> list[Tail]:
    if body := body_of(eqn):
        return evaluate(body, operands, _step)
    return [_result(eqn, [*map(_tail, operands)])] * len(eqn.outvars)


def _result(eqn: Any, tails: list[Tail]) -> Tail:
    name, random = eqn.primitive.name, [tail for tail in tails if tail != Tail.FIXED]
    if not random:
        return Tail.FIXED
    if name in _BOUNDED or eqn.outvars[0].aval.dtype == bool:
        return Tail.BOUNDED
    if Tail.RECIPROCAL in random:
        if name == "integer_pow" and eqn.params["y"] < 0:
            return Tail.LIGHT
        kept = name in ("broadcast_in_dim", "reshape", "squeeze")
        return Tail.RECIPROCAL if kept else Tail.UNKNOWN
    worst, logs = max(random), set(random) == {Tail.LOG_NORMAL}
    summed = Tail.LIGHT if worst == Tail.LOG_NORMAL else worst
    power = eqn.params.get("y", 1)
    if logs and (
        name in (*_KEEP_SIZE, "mul", "div", "integer_pow", "square", "sqrt", "rsqrt")
        or (name == "pow" and tails[1] == Tail.FIXED)
    ):
        chosen = name not in MOVES or random == [t for t in tails[MOVES[name]] if t != Tail.FIXED]
        return worst if chosen and eqn.outvars[0].aval.dtype.kind == "f" else Tail.LIGHT
    if name in (*_SUMS, *_KEEP_SIZE, "sqrt") or (name == "div" and tails[1] == Tail.FIXED):
        return summed
    if name in ("mul", "dot_general"):
        return summed if min(tails) <= Tail.BOUNDED else max(worst, Tail.LIGHT)
    if name in ("square", "reduce_prod", "integer_pow") and power >= 0:
        return worst if worst == Tail.BOUNDED else max(worst, Tail.LIGHT)
    if name == "div" and tails[0] == Tail.FIXED and worst <= Tail.LIGHT:
        return Tail.RECIPROCAL
    if name == "exp" and worst <= Tail.NORMAL:
        return Tail.LOG_NORMAL if worst == Tail.NORMAL else worst
    return Tail.NORMAL if name == "log" and logs else Tail.UNKNOWN
