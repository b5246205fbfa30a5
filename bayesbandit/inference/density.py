"""A model's posterior density over a flat vector, for inference that moves along gradients."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.inference.base import Part
from bayesbandit.inference.sampled.coordinates import Coordinates, Position
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.inference.sampled.target import Bridge, Target
from bayesbandit.modeling.likelihood import NODES
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words

_PRIOR_DRAWS = 4096


class Density:
    """A *position* is a vector of `size` reals, any of which gives valid parameters.

    A *table* is a pytree that holds weighted rows. Keep it in your state, and the library makes
    room in it. Methods are traced by JAX unless they say otherwise.
    """

    def __init__(self, model: Model, part: Part) -> None:
        self._model, self._part = model, part

    @property
    def size(self) -> int:
        """The length of a position."""
        return self._coordinates.reals

    def draw(self, key: jax.Array) -> jax.Array:
        """A position from the prior."""
        return self._coordinates.draw(key).real

    def values(self, position: jax.Array) -> dict[str, jax.Array]:
        """The parameters at a position, by site."""
        return self._coordinates.place(*self._at(position))[0]

    def table(self, rows: int = 0) -> RecordTable:
        """An empty table, with room for the `rows` that `init` is given."""
        return self._target.table(rows)

    def add(self, table: RecordTable, rows: Row, fade: Any = None) -> RecordTable:
        """The table after the `rows` and `fade` that `update` is given."""
        return self._target.store(table.fade(fade), rows)

    def value_and_grad(
        self, position: jax.Array, table: RecordTable
    ) -> tuple[jax.Array, jax.Array]:
        """The log posterior density, up to a constant, and its gradient."""
        point = self._target.point(*self._at(position), Bridge.at(table))
        return point.log_density, point.gradient

    def log_prior(self, position: jax.Array) -> jax.Array:
        """The log prior density, up to a constant."""
        values, log_density = self._coordinates.place(*self._at(position))
        return log_density + self._target.likelihood.log_fixed_factors(values)

    def log_likelihood(self, position: jax.Array, row: Row) -> jax.Array:
        """Of one row, without its weight."""
        return self._target.likelihood.log_likelihood(self.values(position), row)

    def prior_shape(self) -> tuple[np.ndarray, np.ndarray]:
        """Each coordinate's prior median, and the deviation of a normal with its quartiles.

        It is not traced.
        """
        count = min(_PRIOR_DRAWS, max(256, 2**24 // self.size))
        draws = run_once(
            lambda: jax.vmap(self.draw)(jax.random.split(as_key(seed_words(0)), count))
        )
        low, median, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
        return median, (high - low) / 1.349

    def reserve(self, state: Any, rows: int) -> Any:
        """A state whose tables have room for more rows. Not traced."""

        def is_table(x: Any) -> bool:
            return isinstance(x, RecordTable)

        def grown(x: Any) -> Any:
            return x.reserve(rows * self._target.records.per_row) if is_table(x) else x

        return jax.tree.map(grown, state, is_leaf=is_table)

    def _at(self, position: jax.Array) -> tuple[Position, Any]:
        return Position(position, jnp.zeros(0, int)), self._coordinates.non_centred()

    @property
    def _coordinates(self) -> Coordinates:
        return self._target.coordinates

    @cached_property
    def _target(self) -> Target:
        target = Target(self._model, self._part, NODES)
        for name in target.coordinates.discrete:
            raise ModelError(
                f"This inference follows gradients, and the parameter {name!r} is discrete. Use "
                "inference='auto'."
            )
        return target
