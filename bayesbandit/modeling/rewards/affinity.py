"""Prove that an expected reward is affine in a path or a point, and say how to find its slopes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.laws import bounds
from bayesbandit.modeling.model import ACTION, Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.proofs import algebra
from bayesbandit.modeling.proofs.algebra import Bounds, Product, Sum
from bayesbandit.modeling.proofs.symbolic import Interpreter, lifted, symbols
from bayesbandit.modeling.rewards.averages import Function
from bayesbandit.modeling.rewards.expectations import Expectation
from bayesbandit.modeling.rewards.relaxation import NotRelaxable, relaxed
from bayesbandit.numerics.keys import as_key, seed_words

_MOST_SOLVES = 512


class NoScores(Exception):
    """Why no scores could be shown to stand for a reward."""


class Formula:
    """A function of one round, traced, with symbols for everything but the action."""

    def __init__(self, model: Model, function: Function, action: Any) -> None:
        given, zeros = model.example._replace(action=action), model.zeros(model.drawn)
        self._closed = jax.make_jaxpr(function)(zeros, given)
        self.values = {
            name: symbols(x.shape, *(_support(model, name) if name in model.parameters else ()))
            for name, x in zeros.items()
        }
        self.by_entry = [name for name in model.noise if zeros[name].shape == np.shape(action)]
        """The noise sites with an element for each entry of the action."""
        self._rest = jax.tree.map(lambda x: symbols(np.shape(x)), given)

    def terms(self, action: np.ndarray, interpreter: Interpreter, values: Any = None) -> np.ndarray:
        """The function's elements at a symbolic action."""
        inputs = jax.tree.leaves((self.values | (values or {}), self._rest._replace(action=action)))
        return lifted(interpreter.run(self._closed, inputs)[0])

    def at(self, action: np.ndarray, interpreter: Interpreter, values: Any = None) -> Sum:
        """Their sum."""
        return algebra.expanded(algebra.total(self.terms(action, interpreter, values).flat))


def prove_slopes(model: Model, expectation: Expectation, edgewise: bool) -> Function:
    """What each entry adds to the expected reward. With `edgewise` there is a term for each."""
    seeds, subset = {ACTION: tracked(ACTION)}, model.actions.encoding.selects
    if edgewise and model.forms(expectation.function, seeds).route == ():
        every = np.ones(model.actions.size, bool)
        return lambda values, given: expectation.function(values, given._replace(action=every))

    def smooth(function: Function) -> Function:
        def total(values: Values, given: Given) -> jax.Array:
            worth = partial(_worth, function, values, given)
            return relaxed(worth, given.action) if subset else worth(given.action)

        return total

    def gradient(point: np.ndarray) -> Function:
        def slopes(values: Values, given: Given) -> jax.Array:
            worth = partial(_worth, smooth(expectation.function), values, given)
            return jax.grad(worth)(jnp.asarray(point, float))

        return slopes

    feasible, real = _FeasibleSet(model), np.asarray(model.example.action, float)
    try:
        if model.forms(
            smooth(expectation.function), seeds, model.example._replace(action=real)
        ).linear:
            return gradient(real)
        interpreter = Interpreter(feasible.extent)
        formula = Formula(model, smooth(expectation.integrand), real)
        if formula.at(feasible.entries, interpreter).degree < algebra.CURVED:
            return gradient(feasible.inside(interpreter.switched))
    except NotRelaxable:
        pass
    # Any function of one entry that takes two values is affine in it.
    formula = Formula(model, expectation.integrand, model.example.action)
    for product in formula.at(feasible.entries, Interpreter()).terms:
        used = [*algebra.variables_of(product)]
        two_valued = len(used) == 1 and feasible.two_valued[used[0]]
        if algebra.degree_of(product) == algebra.CURVED and not two_valued:
            raise NoScores(_curved(model, product))
    base = np.max(model.actions.examples(), 0) if subset else real
    return partial(_differences, expectation.function, feasible, base)


class _FeasibleSet:
    """What proofs may use of an action space: its bounding box, and its best action."""

    def __init__(self, model: Model) -> None:
        self._actions = actions = model.actions
        *ends, whole = actions.encoding.box()
        self.low, self.high = np.where(whole, np.round(ends), ends)
        self.two_valued = whole & (self.high - self.low <= 1)
        pairs = zip(self.low.tolist(), self.high.tolist(), strict=True)
        self.entries = np.array([algebra.symbol(ends, i) for i, ends in enumerate(pairs)])
        self._points, self._solves = [*np.asarray(actions.examples(), float)], 0

    def extent(self, x: Sum) -> Bounds:
        """Bounds in which the terms that are bounded multiples of entries are taken together."""
        slopes, rest = np.zeros((len(self.low), 2)), {}
        for product, c in algebra.expanded(x).terms.items():
            own = frozenset(factor for factor in product if factor[0].variables)
            entry, ends = algebra.as_variable(own), Sum({product - own: c}).bounds
            usable = entry is not None and (own == product or self.low[entry] >= 0)
            if usable and np.isfinite(ends).all():
                slopes[entry] += ends
            else:
                rest[product] = c
        low, high = Sum(rest).bounds
        if not slopes.any() or (low, high) == algebra.UNBOUNDED:
            return x.bounds
        low, high = low - self._most(-slopes[:, 0]), high + self._most(slopes[:, 1])
        return max(low, x.bounds[0]), min(high, x.bounds[1])

    def inside(self, strictly: bool) -> np.ndarray:
        """A mean of actions. If `strictly`, on no kink that only touches the set."""
        for i in range(len(self.low) if strictly and self._actions.encoding.continuous else 0):
            if self.low[i] < self.high[i] and np.ptp([point[i] for point in self._points]) == 0:
                for sign in (1, -1):
                    self._most(sign * np.eye(1, len(self.low), i)[0], limit=np.inf)
        return np.mean(self._points, 0)

    def _most(self, slopes: np.ndarray, limit: float = _MOST_SOLVES) -> float:
        self._solves += 1
        if self._solves > limit or self._actions.encoding.brings_trips:
            return np.inf
        choice = self._best(slopes)
        if choice.failed or choice.clipped:
            return np.inf
        self._points.append(np.asarray(choice.action, float))
        return float(slopes @ self._points[-1])

    @cached_property
    def _best(self) -> Callable[[np.ndarray], Any]:
        actions = self._actions
        return jax.jit(lambda x: actions.best(as_key(seed_words(0)), x, actions.cold_start()))


def _worth(function: Function, values: Values, given: Given, action: Any) -> jax.Array:
    return function(values, given._replace(action=action)).sum()


def _differences(
    function: Function, box: _FeasibleSet, base: np.ndarray, values: Values, given: Given
) -> jax.Array:
    """The change from each entry's least value to its greatest, for each unit between them."""

    def slope(entry: jax.Array) -> jax.Array:
        low, high = (jnp.asarray(end, float)[entry] for end in (box.low, box.high))
        start = jnp.asarray(base)
        moved = (start.at[entry].set(end.astype(start.dtype)) for end in (high, low))
        top, bottom = (_worth(function, values, given, action) for action in moved)
        return (top - bottom) / jnp.where(high > low, high - low, 1)

    return jax.lax.map(slope, np.arange(len(base)), batch_size=min(len(base), 64))


def _support(model: Model, name: str) -> tuple[Any, Any]:
    """A parameter's bounds, where they depend on no other."""

    def ends(values: Values, given: Given) -> tuple[Any, Any]:
        support = model.law(name, values, given).base.support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        return (0, 1) if support is constraints.simplex else bounds(support)

    return algebra.UNBOUNDED if model.depends(ends) else ends({}, model.example)


def _curved(model: Model, product: Product) -> str:
    labels = [model.actions.labels[i] for i in sorted(algebra.variables_of(product))]
    entries = (
        f"entry {labels[0]!r}" if len(labels) == 1 else f"entries {labels[0]!r} and {labels[1]!r}"
    )
    return f"not affine in the action, with a term that is curved, capped or stepped in {entries}"
