"""Prove that a part of a model is a generalised linear model with a log-concave likelihood."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import ClosedJaxpr, Literal
from jax.interpreters.partial_eval import dce_jaxpr
from jax.scipy.special import log_ndtr, ndtr

from bayesbandit.inference.base import Part, because, need
from bayesbandit.inference.gaussian import prove
from bayesbandit.modeling.censoring import Censored
from bayesbandit.modeling.forms import Form, tracked
from bayesbandit.modeling.frozen import put_together, take_apart
from bayesbandit.modeling.jaxprs import bind, body_of, evaluate
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.numerics.batching import run_once

_ARGUMENTS = {
    "logits": (dist.BernoulliLogits, dist.BinomialLogits),
    "probs": (dist.BernoulliProbs, dist.BinomialProbs),
    "rate": (dist.Poisson, dist.Exponential, dist.Gamma),
    "loc": (dist.Normal, dist.LogNormal, dist.Logistic, dist.Gumbel),
}
"""Each log density is concave in this argument, or in its link."""
_LINKS = {"probs": ("logistic", "erf"), "rate": ("exp",)}
_FARTHEST = 300.0


class Predictor:
    """The one affine number through which an outcome depends on Gaussian parameters.

    The parameters are given in standard coordinates, by site. Raises `NotProved` if there is none.
    """

    def __init__(self, model: Model, part: Part) -> None:
        self.model, self.parameters = model, part.parameters
        prove(model, part._replace(outcomes=(), per_round=()))
        need(len(part.outcomes) == 1, "the parameters do not have just one outcome")
        need(not part.per_round + part.factors, "there are factors or per-round sites")
        self.name = name = part.outcomes[0]
        site = model.sites[name]
        need(site.shape == () and not site.scaled, f"{name!r} is scaled, or is not one number")
        need(not model.parents[name] & {*model.outcomes}, f"{name!r} depends on another outcome")
        family = model.inspect(name, lambda law: type(_inner(law.base)))
        argument = next((x for x, families in _ARGUMENTS.items() if family in families), None)
        need(argument, f"the {family.__name__} of {name!r} is not known to be log-concave")
        need(site.family is family or argument == "loc", f"{name!r} is a censored count or time")
        self._argument, self.link = str(argument), "identity"
        self.exponential = site.family in (*_ARGUMENTS["rate"], dist.LogNormal)
        """Whether the outcome's mean is a multiple of exp(predictor), or of its reciprocal."""
        form, others = self.forms(self._arrays)
        need(not any(x.deps for x in others), f"{name!r} has a second argument that is unknown")
        self.value: Callable[[Values, Given], jax.Array] = self._direct
        if self._argument in _LINKS:
            form = self._find_link()
        need(form.affine, f"the predictor of {name!r} is not affine{because(form)}")

    def forms(self, function: Callable[[Values, Given], Any], *names: str) -> Any:
        """How a function of standard coordinates depends on some inputs; by default on those."""
        seeds = {name: tracked(name) for name in names or self.parameters}
        return self.model.forms(lambda v, g: function({n: v[n] for n in self.parameters}, g), seeds)

    def origin(self) -> dict[str, jax.Array]:
        """The prior's mean."""
        return {name: jnp.zeros(self.model.sites[name].shape) for name in self.parameters}

    def offset(self, given: Given) -> jax.Array:
        """The predictor at the origin."""
        return self.value(self.origin(), given)

    def known(self, given: Given) -> jax.Array:
        """The offset, and then the outcome's other arguments."""
        offset = jnp.nan_to_num(self.offset(given), neginf=-_FARTHEST)
        others = self._arrays(self.origin(), given)[1]
        return jnp.stack([offset, *(x.reshape(()).astype(float) for x in others)])

    def law(self, known: jax.Array, shift: jax.Array) -> Any:
        """The outcome's distribution, where the predictor is `shift` above that at the origin."""
        value = known[0] + shift
        if self.link == "exp":
            value = jnp.exp(jnp.clip(value, -_FARTHEST, _FARTHEST))
        elif self.link == "erf":
            value = log_ndtr(value) - log_ndtr(-value)
        arrays = [known[i].astype(dtype) for i, dtype in enumerate(self._dtypes, 1)]
        arrays.insert(self._place, value)
        base = put_together(self._skeleton, arrays)
        if self._argument != "probs":
            return base
        if type(base) is dist.BernoulliProbs:  # As logits, far tails keep their digits.
            return dist.BernoulliLogits(value, validate_args=False)
        return dist.BinomialLogits(value, base.total_count, validate_args=False)

    def mean(self, known: jax.Array, shift: jax.Array) -> Any:
        """The mean of `law`; None if it has no closed form."""
        return Law(self.law(known, shift), ()).mean()

    def _arrays(self, standard: Values, given: Given) -> tuple[jax.Array, list[jax.Array]]:
        base = self.model.law(self.name, self.model.from_standard(standard, {}), given).base
        arrays: list[jax.Array] = []
        skeleton, argument = take_apart(base, arrays), getattr(_inner(base), self._argument)
        places = [i for i, x in enumerate(arrays) if x is argument]
        need(len(places) == 1, f"`{self._argument}` of {self.name!r} is not the unknown")
        others = [x for x in arrays if x is not argument]
        self._skeleton, self._place, self._dtypes = skeleton, places[0], [x.dtype for x in others]
        return argument.reshape(()), others

    def _direct(self, standard: Values, given: Given) -> jax.Array:
        return self._arrays(standard, given)[0]

    def _find_link(self) -> Form:
        """Cut the trace at the inverse link, and return the form of what goes into it."""
        model, unlinked = self.model, f"`{self._argument}` of {self.name!r} has no standard link"
        closed = _flattened(self._direct, model.zeros(self.parameters), model.example)
        tainted = set(closed.jaxpr.invars[: len(self.parameters)])
        makers, links = {}, []
        for eqn in closed.jaxpr.eqns:
            if any(not isinstance(x, Literal) and x in tainted for x in eqn.invars):
                tainted.update(eqn.outvars)
                makers.update(dict.fromkeys(eqn.outvars, eqn))
                links += [eqn] * (eqn.primitive.name in _LINKS[self._argument])
        need(len(links) == 1, unlinked)
        self.link, shape = links[0].primitive.name, links[0].invars[0].aval.shape
        # The normal distribution function uses its argument in several places.
        cut: Any = makers.get(links[0].invars[0]) if self.link == "erf" else links[0]
        need(cut is not None and (self.link != "erf" or shape == ()), unlinked)

        def run(standard: Values, given: Given, output: Any) -> tuple[jax.Array, jax.Array]:
            """The argument, were `output` made at the cut; and what goes into the link."""
            inputs = []

            def step(eqn: Any, operands: list[Any]) -> list[Any]:
                if eqn is not cut:
                    return bind(eqn, operands)
                inputs.append(bind(eqn, operands)[0] if self.link == "erf" else operands[0])
                return [jnp.broadcast_to(output, shape).astype(eqn.outvars[0].aval.dtype)]

            arguments = jax.tree.leaves((dict(standard), given))
            pairs = zip(arguments, closed.in_avals, strict=True)
            return evaluate(closed, [jnp.asarray(x, a.dtype) for x, a in pairs], step)[0], inputs[0]

        def value(standard: Values, given: Given) -> jax.Array:
            def after(output: Any) -> jax.Array:
                return run(self.origin(), given, output)[0]

            inner = run(standard, given, 1.0)[1]
            if self.link == "exp":
                factor, slope = jax.jvp(after, (jnp.ones(shape),), (inner.astype(float),))
                return jnp.log(factor) + slope / jnp.where(factor > 0, factor, 1)
            return math.sqrt(2) * inner if self.link == "erf" else after(inner) - after(0.0)

        rest, inner = self.forms(lambda standard, given: run(standard, given, 1.0))
        need(not rest.deps, unlinked)
        first = self.parameters[0]
        outer = self.forms(lambda v, g: run(self.origin(), g, v[first].ravel()[0])[0], first)
        if self.link == "erf":
            uses = model.depends(lambda _, given: run(self.origin(), given, 1.0)[0])
            grid = np.linspace(-9, 9, 3601)
            curve = jax.vmap(lambda x: run(self.origin(), model.example, x / math.sqrt(2))[0])
            fits = not uses and run_once(lambda: jnp.abs(curve(grid) - ndtr(grid)).max()) < 1e-12
        else:
            fits = not outer.mixed and (outer.power if self.link == "exp" else outer.chance)
        need(fits, unlinked)
        self.value = value
        return inner


def _inner(base: Any) -> Any:
    return base.base_dist if type(base) is Censored else base


def _flattened(function: Callable[..., jax.Array], *arguments: Any) -> ClosedJaxpr:
    """A trace with no nested calls, and nothing that its result does not need."""

    def step(eqn: Any, operands: list[Any]) -> list[Any]:
        body = body_of(eqn)
        return evaluate(body, operands, step) if body else bind(eqn, operands)

    nested = jax.make_jaxpr(function)(*arguments)
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in nested.in_avals]
    flat = jax.make_jaxpr(lambda *inputs: evaluate(nested, inputs, step))(*specs)
    return ClosedJaxpr(dce_jaxpr(flat.jaxpr, [True], instantiate=True)[0], flat.consts)
