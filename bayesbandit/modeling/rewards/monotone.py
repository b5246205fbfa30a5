"""Prove that an expected reward only rises, or only falls, with one sum over the action's entries.

The best action for the sum is then the best for the reward, and one linear solve finds it.
"""

import math
from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.extend.core import Literal
from jax.interpreters.partial_eval import dce_jaxpr

from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.jaxprs import ELEMENTWISE, MOVES, bind, body_of, evaluate
from bayesbandit.modeling.model import ACTION, Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.proofs import algebra
from bayesbandit.modeling.proofs.algebra import Atom, Product, Sum
from bayesbandit.modeling.proofs.symbolic import RISING, Interpreter, lifted
from bayesbandit.modeling.rewards.affinity import Formula
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.modeling.rewards.relaxation import NotRelaxable, relaxed

_WIDEST = 512
"""A reward whose work after the sum has larger arrays is not looked into."""
_NEVER_FALL = frozenset(["sum", "exp", "log", "max", "≥ 0", "ndtr", *RISING])


class OneSum(NamedTuple):
    """The sum through which alone a reward depends on the action."""

    slopes: Function
    direction: int
    """1 if the reward is proved to rise with it, -1 to fall, and otherwise 0."""


def find_sum(model: Model, expected: Function, realised: Function) -> OneSum | None:
    """What holds for each value of Gaussian noise holds for the average, so both are tried."""
    found = _one_sum(model, expected)
    if (found and found.direction) or not all(map(model.is_gaussian, model.noise)):
        return found

    def by_noise(values: Values, given: Given) -> jax.Array:
        noise = {name: values[name] for name in model.noise}
        return realised(model.from_standard(noise, values, given), given)

    return _one_sum(model, by_noise) or found


def _one_sum(model: Model, function: Function) -> OneSum | None:
    real = np.asarray(model.example.action, float)
    like = model.zeros(model.drawn), model.example._replace(action=real)
    try:
        closed = jax.make_jaxpr(partial(_flat_total, model, function))(*like)
    except NotRelaxable:
        return None
    jaxpr: Any = dce_jaxpr(closed.jaxpr, [True], instantiate=True)[0]
    cut, plain = _bottleneck(jaxpr, jaxpr.invars[len(like[0])])
    if cut is None:
        return None

    def run(values: Values, given: Given, outputs: Any, step: Any) -> jax.Array:
        inputs = jax.tree.leaves(({**like[0], **values}, given))
        inputs = [jnp.asarray(x, v.aval.dtype) for x, v in zip(inputs, jaxpr.invars, strict=True)]
        parts = {name: getattr(jaxpr, name) for name in ("constvars", "invars", "eqns")}
        whole = SimpleNamespace(**parts, outvars=outputs, consts=closed.consts)
        return evaluate(whole, inputs, step)[0].reshape(())

    def head(values: Values, given: Given) -> jax.Array:
        return run(values, given, cut.outvars, bind)

    def tail(values: Values, given: Given) -> jax.Array:
        def step(eqn: Any, operands: list[Any]) -> list[Any]:
            if eqn is cut:
                return [given.action.reshape(eqn.outvars[0].aval.shape)]
            return bind(eqn, operands)

        return run(values, given._replace(action=real), jaxpr.outvars, step)

    noisy = model.forms(head, {name: tracked(name) for name in model.noise}, like[1]).deps
    if noisy or not model.forms(head, {ACTION: tracked(ACTION)}, like[1]).linear:
        return None

    def slopes(values: Values, given: Given) -> jax.Array:
        return jax.grad(lambda action: head(values, given._replace(action=action)))(real)

    if not plain:
        return OneSum(slopes, 0)
    low, high, _ = model.actions.encoding.box()
    entries = [algebra.symbol(ends, i) for i, ends in enumerate(zip(low, high, strict=True))]
    before = _Watchful()
    total = Formula(model, _pruned(head), real).at(np.array(entries), before)
    the_sum = np.array([algebra.symbol(total.bounds, 0)])
    sign = _direction(Formula(model, _pruned(tail), np.zeros(1)).at(the_sum, _Watchful()))
    return OneSum(slopes, 0 if before.doubtful_log else sign or 0)


def _flat_total(model: Model, function: Function, values: Values, given: Given) -> jax.Array:
    """The reward at a real action: no nested calls, no repeated work, and products as sums."""
    subset, done = model.actions.encoding.selects, dict[Any, Any]()

    def step(eqn: Any, operands: list[Any]) -> list[Any]:
        if body := body_of(eqn):
            return evaluate(body, operands, step)
        x: Any = operands[0] if operands else None
        if subset and eqn.primitive.name == "reduce_prod" and np.shape(x) == given.action.shape:
            tiny = np.finfo(jnp.result_type(float)).tiny
            return [jnp.exp(jnp.log(x + tiny).sum())]
        if eqn.primitive.name not in (*ELEMENTWISE, *MOVES, "dot_general", "reduce_sum"):
            return bind(eqn, operands)
        names = (id(x) if isinstance(x, jax.Array) or np.ndim(x) else repr(x) for x in operands)
        if (key := (eqn.primitive, repr(eqn.params), *names)) not in done:
            done[key] = bind(eqn, operands), operands  # Kept alive, so that no id is used twice.
        return done[key][0]

    def worth(action: jax.Array) -> jax.Array:
        closed = jax.make_jaxpr(lambda x: function(values, given._replace(action=x)).sum())(action)
        return evaluate(closed, [action], step)[0]

    return relaxed(worth, given.action) if subset else worth(given.action)


def _pruned(function: Function) -> Function:
    def needed(values: Values, given: Given) -> jax.Array:
        closed = jax.make_jaxpr(function)(values, given)
        jaxpr = dce_jaxpr(closed.jaxpr, [True], instantiate=True)[0]
        return jax.core.eval_jaxpr(jaxpr, closed.consts, *jax.tree.leaves((values, given)))[0]

    return needed


def _bottleneck(jaxpr: Any, action: Any) -> Any:
    """The first equation whose one number is all that later ones learn of the action.

    The second result says whether those are simple enough to look into.
    """
    place, spans = {action: -1}, []
    for now, eqn in enumerate(jaxpr.eqns):
        if used := [place[x] for x in eqn.invars if not isinstance(x, Literal) and x in place]:
            place |= dict.fromkeys(eqn.outvars, now)
            spans.append((now, min(used), eqn))
    for i, (now, _, eqn) in enumerate(spans):
        out, later = eqn.outvars[0].aval, spans[i + 1 :]
        alone = len(eqn.outvars) == out.size == 1 and out.dtype.kind == "f"
        if alone and all(oldest >= now for _, oldest, _ in later):
            plain = all(x.primitive.name not in ("scan", "while") for *_, x in later)
            small = all(var.aval.size <= _WIDEST for *_, x in later for var in x.outvars)
            return eqn, plain and small
    return None, False


class _Watchful(Interpreter):
    """It knows the normal distribution function, which JAX puts together from three pieces."""

    doubtful_log = False
    """Whether a logarithm was taken of what may be negative."""
    _ndtr: tuple[list[Any], np.ndarray] | None = None

    def _step(self, eqn: Any, operands: list[Any]) -> list[Any]:
        name, results = eqn.primitive.name, super()._step(eqn, operands)
        if name == "log":
            self.doubtful_log |= any(x.bounds[0] < 0 for x in lifted(operands[0]).flat)
        elif name == "erf":
            z = np.array([x * algebra.number(math.sqrt(2)) for x in lifted(operands[0]).flat])
            closed = jax.make_jaxpr(jax.scipy.special.ndtr)(np.zeros(len(z)))
            self._ndtr = [x.key for x in lifted(Interpreter().run(closed, [z])[0])], z
        elif self._ndtr and [x.key for x in lifted(results[0]).flat] == self._ndtr[0]:
            whole = [algebra.rising("ndtr", scipy.special.ndtr, x) for x in self._ndtr[1]]
            return [np.array(whole).reshape(np.shape(results[0]))]
        return results


def _direction(x: Sum) -> int | None:
    """1 if it never falls as the variable rises, -1 if it never rises, 0 if both; else None."""
    return _agreed(_of_term(product, c) for product, c in x.terms.items())


def _of_term(product: Product, c: float) -> int | None:
    moving = [(a, p) for a, p in product if a.variables]
    if not moving:
        return 0
    sign, sizes = _sign(Sum({product - {*moving}: c}).bounds), []
    for a, p in moving:
        if (way := _of_atom(a)) is None:
            return None
        if len(moving) == 1 and p > 0 and p % 2 == 1:
            return sign * way or None
        own = _sign(a.bounds)
        sign *= own if p % 2 == 1 else abs(own)
        sizes.append(way * own * (1 if p > 0 else -1))
    return sign * (_agreed(sizes) or 0) or None


def _of_atom(a: Atom) -> int | None:
    if a.name == "input":
        return 1
    way = _agreed(map(_direction, a.arguments))
    if isinstance(a.name, tuple) and a.name[0] == "erfc":
        return way and -way
    return way if a.name in _NEVER_FALL else None


def _sign(bounds: algebra.Bounds) -> int:
    return 1 if bounds[0] >= 0 else -1 if bounds[1] <= 0 else 0


def _agreed(directions: Iterable[int | None]) -> int | None:
    found = {*directions} - {0}
    return None if len(found) > 1 else next(iter(found), 0)
