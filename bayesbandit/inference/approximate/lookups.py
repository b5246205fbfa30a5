"""The weight that each column of a sparse context meets in a model, tabulated once.

Asking the trace in each round would work too, but XLA may then make an array of all the weights.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.base import need
from bayesbandit.modeling.model import CONTEXT
from bayesbandit.modeling.program import Given, Values


class Lookup(NamedTuple):
    """`table[arm, column] + stride * column`. The table has length 1 along an axis that is idle."""

    table: np.ndarray
    stride: float

    @classmethod
    def of(cls, full: np.ndarray) -> "Lookup":
        """The smallest that gives these values."""
        stride = full[0, min(1, full.shape[1] - 1)] - full[0, 0]
        rest = full - stride * np.arange(full.shape[1])
        table, stride = (rest[:, :1], stride) if (rest == rest[:, :1]).all() else (full, 0.0)
        return cls(table[:1].copy() if (table == table[:1]).all() else table.copy(), stride)

    def __call__(self, arm: jax.Array, columns: jax.Array) -> jax.Array:
        rows, width = self.table.shape
        found = jnp.asarray(self.table)[arm * (rows > 1), columns * (width > 1)]
        return found + self.stride * columns


class Lookups:
    """The predictor is `x @ coefficients + intercept`, and each uses one element of a site."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, model = predictor, predictor.model
        need(model.actions.encoding.one_arm, "the actions are not bb.Arms")
        self._example = example = model.example.context
        affine = predictor.forms(
            lambda v, g: self._at(v, g.action, example.indices, g.context.values), CONTEXT
        )
        need(affine.linear, "the predictor is not affine in the context")
        self._sites, start = [], 0
        for name in sorted(predictor.parameters):
            form = predictor.forms(
                lambda v, g: self._coefficients(v, g.action, g.context.indices), name
            )
            wide = bool(form.deps)
            single = form.single if wide else predictor.forms(predictor.value, name).single
            need(single, f"one feature, or the intercept, combines several elements of {name!r}")
            places, slopes = self._tabulate(wide, self._probe(name, wide))
            if wide:
                idle = not self._tabulate(False, self._probe(name, False))[1].any()
                need(idle, f"{name!r} has both the features' weights and the intercept")
            self._sites.append((wide, Lookup.of(start + places), Lookup.of(slopes)))
            start += model.size([name])
        self._spare = start
        self._prior = [self._at_origin(wide) for wide in (True, False)]
        self.count = sum(len(example.values) if wide else 1 for wide, *_ in self._sites)

    def row(self, given: Given) -> jax.Array:
        """The places of `count` weights, and then their slopes. Padding uses a spare weight."""
        x, places, slopes = given.context, [], []
        for wide, place, slope in self._sites:
            columns, values = (x.indices, x.values) if wide else (jnp.zeros(1, int), 1.0)
            slopes.append(values * slope(given.action, columns))
            places.append(jnp.where(slopes[-1] != 0, place(given.action, columns), self._spare))
        return jnp.concatenate(places + slopes)

    def offset(self, given: Given) -> jax.Array:
        """The predictor at the prior's mean."""
        (coefficients, intercept), x = self._prior, given.context
        return x.values @ coefficients(given.action, x.indices) + intercept(
            given.action, jnp.array(0)
        )

    def _at(
        self, standard: Values, arm: jax.Array, columns: jax.Array, values: jax.Array
    ) -> jax.Array:
        context = replace(self._example, indices=columns, values=values)
        return self._predictor.value(standard, Given(arm, context))

    def _coefficients(self, standard: Values, arm: jax.Array, columns: jax.Array) -> jax.Array:
        return jax.grad(self._at, 3)(standard, arm, columns, jnp.zeros(columns.shape))

    def _part(self, wide: bool, standard: Values, arm: jax.Array, columns: jax.Array) -> jax.Array:
        if wide:
            return self._coefficients(standard, arm, columns)
        return self._at(standard, arm, columns, jnp.zeros(columns.shape))[None]

    def _at_origin(self, wide: bool) -> Lookup:
        origin = self._predictor.origin
        return Lookup.of(self._tabulate(wide, lambda *at: self._part(wide, origin(), *at)[None])[0])

    def _probe(self, name: str, wide: bool) -> Callable[[jax.Array, jax.Array], jax.Array]:
        def probe(arm: jax.Array, columns: jax.Array) -> jax.Array:
            origin = self._predictor.origin()
            along = jax.linearize(
                lambda x: self._part(wide, origin | {name: x}, arm, columns), origin[name]
            )[1]
            slope = along(jnp.ones(origin[name].shape))
            place = (
                along(jax.lax.iota(float, origin[name].size).reshape(origin[name].shape)) / slope
            )
            return jnp.stack([jnp.where(slope != 0, jnp.round(place), 0), slope])

        return probe

    def _tabulate(
        self, wide: bool, probe: Callable[[jax.Array, jax.Array], jax.Array]
    ) -> np.ndarray:
        """Shaped (results, arms, columns). An intercept has one column."""
        size, room = self._example.size if wide else 1, len(self._example.values)
        columns = np.minimum(np.arange(-(-size // room) * room), size - 1).reshape(-1, room)
        table = jax.jit(lambda arm, columns: jax.vmap(probe, (None, 0), 1)(arm, columns))
        found = [
            np.asarray(table(arm, columns)) for arm in range(self._predictor.model.actions.size)
        ]
        return np.stack([x.reshape(len(x), -1)[:, :size] for x in found], 1)
