"""The density that a sampler moves on: the prior, times weighted stored records."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import Part
from bayesbandit.inference.sampled.coordinates import Coordinates, Frame, Position
from bayesbandit.inference.sampled.records import records_for
from bayesbandit.inference.sampled.table import RecordTable, Span
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Model, Row


class Bridge(NamedTuple):
    """A density the share `temperature` of the way from one set of weights to another."""

    records: Any
    span: Span
    before: jax.Array
    after: jax.Array
    factors: jax.Array
    """The exponent of the fixed factors at the start. At the end it is 1."""
    temperature: jax.Array

    @classmethod
    def at(cls, table: RecordTable) -> "Bridge":
        """The posterior given a table."""
        one = jnp.ones((), float)
        return cls(table.records, Span.of(table.weight), table.weight, table.weight, one, one)


class Point(NamedTuple):
    """A position, and what the density is like there."""

    position: Position
    log_density: jax.Array
    """The log density; -inf where it is zero or undefined."""
    gradient: jax.Array
    fit: jax.Array
    """The log likelihood at the end of the bridge."""
    gain: jax.Array
    """The log density at the end of the bridge, less that at its start."""


class Target:
    """The posterior of a part of a model, as a function of position and data."""

    def __init__(self, model: Model, part: Part, nodes: int, held: bool = False) -> None:
        self.likelihood = Likelihood(model, part.sites, nodes)
        self.coordinates = Coordinates(model, part.parameters, held)
        self.records = records_for(self.likelihood)
        self.point = jax.jit(self._point, static_argnames=("chunks", "with_gradient"))
        """The `Point` at one position. Lone chains do better with several `chunks` at once."""

    def table(self, rows: int) -> RecordTable:
        """An empty table with room for some rows."""
        return RecordTable.empty(self.records.template(), rows * self.records.per_row)

    def store(self, table: RecordTable, rows: Row) -> RecordTable:
        """The table with some stacked rows added."""
        add = table.merge if self.records.grouped else table.append
        return add(*self.records.of(rows))

    def values(self, position: Position, frame: Frame) -> dict[str, jax.Array]:
        """The parameters at a position."""
        return self.coordinates.place(position, frame)[0]

    def weigh(self, positions: Position, frame: Frame, rows: Row) -> tuple[jax.Array, jax.Array]:
        """The log likelihood of some rows at stacked positions, and its largest numerical error."""
        records, weight = self.records.of(rows)
        prepared = jax.vmap(lambda at: self.records.prepare(self.values(at, frame)))(positions)

        def term(records: Any, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
            each, error = jax.vmap(self.records.log_likelihoods, (0, None))(prepared, records)
            return _weighted(weight, each), _weighted(weight, error)

        if len(weight) <= self.records.chunk:
            return term(records, weight)
        zero = jnp.zeros(len(positions.real), float)
        chunk = self.records.chunk // (1 if self.records.grouped else 4)
        records = jax.tree.map(jnp.asarray, records)
        return Span.of(weight).total(term, (zero, zero), chunk, records, weight)

    def tilt(self, positions: Position, frame: Frame, rows: Row) -> tuple[jax.Array, jax.Array]:
        """The log likelihood of some rows at stacked positions, and its gradient."""
        records, weight = jax.tree.map(jnp.asarray, self.records.of(rows))
        one = jnp.ones((), float)
        bridge = Bridge(records, Span.of(weight), 0 * weight, weight, one, one)

        def at(temperature: jax.Array) -> Point:
            tempered = bridge._replace(temperature=temperature)
            return jax.vmap(lambda position: self.point(position, frame, tempered))(positions)

        points = jax.vmap(at)(jnp.arange(2, dtype=float))
        return points.fit[1], points.gradient[1] - points.gradient[0]

    def _point(
        self,
        position: Position,
        frame: Frame,
        bridge: Bridge,
        chunks: int = 1,
        with_gradient: bool = True,
    ) -> Point:
        def prior(real: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
            values, log_density = self.coordinates.place(position._replace(real=real), frame)
            return (
                log_density,
                self.likelihood.log_fixed_factors(values),
                self.records.prepare(values),
            )

        (log_density, factors, prepared), pull = jax.vjp(prior, position.real)
        data, fit, gain, push = self._data(prepared, bridge, chunks, with_gradient)
        power = bridge.factors + bridge.temperature * (1 - bridge.factors)
        log_density = log_density + data + power * factors
        gain += (1 - bridge.factors) * factors
        gradient = jnp.zeros_like(position.real)
        if with_gradient:
            gradient = pull((jnp.ones_like(log_density), power, _cotangent(push, prepared)))[0]
        # Any gradient that is a function of position leaves HMC exact, so a bad one is dropped.
        gradient = jnp.where(jnp.isfinite(gradient), gradient, 0)
        defined = jnp.isfinite(log_density) & jnp.isfinite(position.real).all()
        gain = jnp.where(jnp.isfinite(gain), gain, -jnp.inf)
        return Point(position, jnp.where(defined, log_density, -jnp.inf), gradient, fit, gain)

    def _data(
        self, prepared: Any, bridge: Bridge, chunks: int, with_gradient: bool
    ) -> tuple[Any, ...]:
        """Sums over the records: the log likelihood with its gradients, `fit` and `gain`."""
        leaves, structure = jax.tree.flatten(prepared)
        floats = {i: x for i, x in enumerate(leaves) if with_gradient and _is_float(x)}

        def term(records: Any, after: jax.Array, before: jax.Array) -> tuple[Any, ...]:
            def total(floats: dict[int, jax.Array]) -> tuple[jax.Array, Any]:
                joined = jax.tree.unflatten(structure, [floats.get(*x) for x in enumerate(leaves)])
                each = self.records.log_likelihoods(joined, records)[0]
                fit, gain = _weighted(after, each), _weighted(after - before, each, after)
                weight = before + bridge.temperature * (after - before)
                return _weighted(weight, each, after), (fit, gain)

            (data, sums), push = jax.value_and_grad(total, has_aux=True)(floats)
            return data, *sums, push

        zero = jnp.zeros((), float)
        zeros = zero, zero, zero, jax.tree.map(jnp.zeros_like, floats)
        size = chunks * self.records.chunk
        return bridge.span.total(term, zeros, size, bridge.records, bridge.after, bridge.before)


def _weighted(weight: jax.Array, each: jax.Array, filled: jax.Array | None = None) -> jax.Array:
    return (weight * jnp.where((weight if filled is None else filled) > 0, each, 0)).sum(-1)


def _is_float(x: jax.Array) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def _cotangent(push: Any, prepared: Any) -> Any:
    """Slopes by the places of float leaves, in the structure of `prepared`."""
    leaves, structure = jax.tree.flatten(prepared)
    return jax.tree.unflatten(
        structure,
        [
            push[i] if i in push else jax.custom_derivatives.zero_from_primal(x)
            for i, x in enumerate(leaves)
        ],
    )
