"""Parallel, damped sweeps of expectation propagation over pages of records."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.core.compiling import jit
from bayesbandit.inference.approximate.covariance import Loop
from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.approximate.records import AGE, GROUP, WEIGHT, site_of
from bayesbandit.numerics.trees import either

Sums = tuple[jax.Array, jax.Array]
"""By group, the precision and the shift that all the sites give its coefficients."""

_TOLERANCE, _MOST_SWEEPS = 0.1, 200
_DAMPING, _LEAST_DAMPING = 0.75, 0.05


class _Progress(NamedTuple):
    fit: Any
    moments: tuple[jax.Array, jax.Array]
    anchor: jax.Array
    sums: Sums
    damping: jax.Array
    distance: jax.Array
    """How far an undamped sweep would have moved, in posterior deviations."""
    sweeps: jax.Array
    going: jax.Array
    failed: jax.Array


class Sweeps:
    """Each compiled function sees one page, so none is compiled again as the rows grow."""

    def __init__(
        self, predictor: Predictor, groups: int, width: int, solve: Callable, moments: Callable
    ) -> None:
        self._predictor, self._groups, self._width = predictor, groups, width
        self._solve, self._moments = solve, moments
        self._chunk = 128 if groups <= 4 else 64 if groups <= 16 else 16
        self._begin, self._advance = jax.jit(self._traced_begin), jit(self._traced_advance)
        self._prepare, self._sweep = jax.jit(self._traced_prepare), jax.jit(self._traced_sweep)

    def run(self, fit: Any, pages: list[jax.Array], age: Any, loop: Loop) -> tuple[Any, ...]:
        """The new fit, its coefficients' means and deviations, its sums, and whether it failed."""
        start = self._begin(fit)
        orders, sites = zip(*map(self._prepare, pages), strict=True)

        def sweep(carry: Any) -> Any:
            progress, sums, new = carry[0], start.sums, []
            for page, order, old in zip(pages, orders, carry[1], strict=True):
                own, sums = self._sweep(
                    progress.moments, progress.damping, page, order, age, old, sums
                )
                new.append(own)
            return self._advance(progress, sums), new

        end = loop(lambda carry: carry[0].going, sweep, (start, [*sites]))[0]
        return end.fit, end.anchor, end.sums, end.failed

    def _traced_begin(self, fit: Any) -> _Progress:
        mean, covariance = self._moments(fit)
        sums, numbers = (
            (jnp.zeros_like(covariance), jnp.zeros_like(mean)),
            jnp.array([1, jnp.inf, 0]),
        )
        anchor = _anchor(mean, covariance)
        return _Progress(fit, (mean, covariance), anchor, sums, *numbers, *jnp.array([True, False]))

    def _traced_prepare(self, page: jax.Array) -> Any:
        """The rows in order of group, the number in each group, and blank sites."""
        groups = jnp.where(page[:, WEIGHT] > 0, page[:, GROUP].astype(int), self._groups)
        counts = jnp.bincount(groups, length=self._groups + 1)[:-1]
        return (jnp.argsort(groups), counts), jnp.zeros((len(page), 2))

    def _traced_sweep(
        self, moments: Any, damping: Any, page: Any, order: Any, age: Any, sites: Any, sums: Sums
    ) -> tuple[jax.Array, Sums]:
        """Each chunk of rows has one group, so that its work is matrix products."""
        (order, counts), size = order, self._chunk
        chunks = -(-counts // size)

        def chunk(number: jax.Array, carry: Any) -> Any:
            group = (jnp.cumsum(chunks) <= number).sum()
            within = (number - jnp.cumsum(chunks)[group] + chunks[group]) * size + jnp.arange(size)
            real = within < counts[group]
            places = order[jnp.cumsum(counts)[group] - counts[group] + jnp.where(real, within, 0)]
            records, old = page[places], carry[0][places]
            x, weight = (
                records[:, -self._width :],
                records[:, WEIGHT] * jnp.exp(records[:, AGE] - age),
            )
            mean, variance = x @ moments[0][group], jnp.abs(((x @ moments[1][group]) * x).sum(1))
            # A row of weight n stands for n equal rows, and the cavity leaves out one of them.
            kept = jnp.maximum(1 - old[:, 0] * variance, 1e-6)
            cavity = (mean - old[:, 1] * variance) / kept, variance / kept
            matched = jax.vmap(site_of, (None, 0, 0, 0, 0))(
                self._predictor, records, real * jnp.minimum(weight, 1), *cavity
            )
            new = old + damping * (jnp.stack(matched, 1) - old)
            total = (real * jnp.maximum(weight, 1))[:, None] * new
            precision, shift = carry[1]
            sums = (
                precision.at[group].add(x.T @ (total[:, :1] * x)),
                shift.at[group].add(total[:, 1] @ x),
            )
            return carry[0].at[jnp.where(real, places, len(page))].set(new, mode="drop"), sums

        return jax.lax.fori_loop(0, chunks.sum(), chunk, (sites, sums))

    def _traced_advance(self, old: _Progress, sums: Sums) -> _Progress:
        moments = self._moments(fit := self._solve(sums))
        step = (anchor := _anchor(*moments)) - old.anchor
        joint = jnp.abs((step[0][:, :, None] * sums[0] * step[0][:, None]).sum()) ** 0.5
        distance = jnp.maximum(jnp.abs(step / anchor[1]).max(), joint / 4) / old.damping
        worse = (old.sweeps > 1) & (distance > old.distance)
        damping = jnp.clip(old.damping * jnp.where(worse, 0.6, 1.15), _LEAST_DAMPING, _DAMPING)
        done, sound = (old.sweeps > 0) & (distance < _TOLERANCE), jnp.isfinite(distance)
        going = sound & ~done & (old.sweeps < _MOST_SWEEPS)
        new = _Progress(fit, moments, anchor, sums, damping, distance, old.sweeps + 1, going, ~done)
        return either(sound, new, old)._replace(going=going, failed=~done)


def _anchor(mean: jax.Array, covariance: jax.Array) -> jax.Array:
    return jnp.stack([mean, jnp.abs(jnp.diagonal(covariance, 0, 1, 2)) ** 0.5 + 1e-100])
