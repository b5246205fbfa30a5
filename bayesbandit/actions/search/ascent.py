"""Projected gradient ascent from many starts, on a convex set."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.search.base import Search, Worth, best_of
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_SCATTERED, _PROMISING, _FINALISTS = 256, 16, 4
_FIRST_CLIMBS, _CLIMBS, _ROLLS = 10, 40, 160
_LONGEST, _SNAP = 1e3, 1e-7


class Chart(NamedTuple):
    """A convex set as the points `origin + axes @ v`, where v lies in about the cube [-1, 1]."""

    origin: np.ndarray
    axes: np.ndarray
    centre: np.ndarray
    """A v in the set."""
    project: Callable[[jax.Array], jax.Array]
    """The nearest v in the set."""


class _Point(NamedTuple):
    place: jax.Array
    value: jax.Array
    gradient: jax.Array


class Ascent(Search):
    """Climbs a little from many points, further from the promising ones, and refines the best."""

    description = f"approximate, by projected ascent from {_SCATTERED} starts"

    def __init__(self, chart: Chart, bounds: tuple[np.ndarray, np.ndarray]) -> None:
        self._chart, self._bounds = chart, bounds
        sobol = scipy.stats.qmc.Sobol(len(chart.centre), scramble=False)
        self._scattered = sobol.random(_SCATTERED)

    def maximise(self, key: jax.Array, worth: Worth, request: Request) -> Choice:
        @jax.jit
        def visit(target: jax.Array) -> _Point:
            place = self._chart.project(target)
            value, gradient = jax.value_and_grad(worth)(self._action(place))
            value = jnp.where(jnp.isnan(value), -jnp.inf, value)
            return _Point(place, value, finite(gradient) @ self._chart.axes)

        early = jax.vmap(lambda start: _climb(visit, start, _FIRST_CLIMBS))(self._starts(key))
        peaks = jax.vmap(lambda start: _climb(visit, start, _CLIMBS))(_promising(early))
        best = jax.lax.top_k(peaks.value, _FINALISTS // 2)[1].repeat(2)
        finalists = jax.tree.map(lambda x: x[best], peaks)
        lengths = np.tile([0.2, 0.01], _FINALISTS // 2)
        ends = jax.vmap(lambda point, length: _roll(visit, point, length))(finalists, lengths)
        return best_of(jax.vmap(self._action)(ends.place), ends.value, request)

    def _action(self, place: jax.Array) -> jax.Array:
        """Entries within rounding of a bound go onto it, where a fixed fee may be waived."""
        (low, high), point = self._bounds, self._chart.origin + self._chart.axes @ place
        near = _SNAP * (high - low)
        return jnp.where(point < low + near, low, jnp.where(point > high - near, high, point))

    def _starts(self, key: jax.Array) -> jax.Array:
        first, second = jax.random.split(key)
        centre, odd = self._chart.centre, np.arange(_SCATTERED)[:, None] % 2
        cube = (self._scattered + samplers.uniform(first, centre.shape)) % 1
        places = jax.vmap(self._chart.project)(2.1 * cube - 1.05)
        # In many dimensions nearly all of those are on the boundary.
        inward = odd * (len(centre) > 2) * samplers.uniform(second, odd.shape) ** 2
        return places + inward * (centre - places)


def _promising(points: _Point) -> jax.Array:
    """The best places, and those that are farthest from any better one: one for each hill."""
    places, values, _ = points
    squares = jnp.square(places).sum(1)
    gaps = squares[:, None] + squares - 2 * places @ places.T
    better = jnp.where(
        values == values[:, None], np.tri(len(values), k=-1) > 0, values > values[:, None]
    )
    alone = jnp.where(values > -jnp.inf, jnp.where(better, gaps, jnp.inf).min(1), -1)
    picked = jax.lax.top_k(values, _FINALISTS)[1], jax.lax.top_k(alone, _PROMISING - _FINALISTS)[1]
    return places[jnp.concatenate(picked)]


def finite(gradient: jax.Array) -> jax.Array:
    """An infinite slope, such as a square root's at 0, counts as twice the steepest other."""
    steep = 2 * jnp.abs(gradient).max(where=jnp.isfinite(gradient), initial=0)
    steep = jnp.where(steep > 0, steep, 1)
    return jnp.where(jnp.isinf(gradient), jnp.sign(gradient) * steep, jnp.nan_to_num(gradient))


def _climb(visit: Callable[[jax.Array], _Point], start: jax.Array, steps: int) -> _Point:
    """Barzilai and Borwein's steps, each kept only if it is no worse."""

    def step(count: Any, carry: tuple[_Point, jax.Array]) -> tuple[_Point, jax.Array]:
        old, rate = carry
        new = visit(old.place + rate * old.gradient)
        moved, norm = new.place - old.place, _norm(new.gradient)
        curvature = moved @ (old.gradient - new.gradient)
        spectral = jnp.where(curvature > 0, moved @ moved / curvature, 4 * rate)
        onward = jnp.where(count == 0, 0.05 / norm, jnp.minimum(spectral, _LONGEST / norm))
        return either(new.value >= old.value, (new, onward), (old, rate / 4))

    blank = _Point(start, jnp.array(-jnp.inf, float), jnp.zeros_like(start))
    return jax.lax.fori_loop(0, steps, step, (blank, jnp.zeros(())))[0]


def _roll(visit: Callable[[jax.Array], _Point], start: _Point, length: jax.Array) -> _Point:
    """Ever shorter steps with momentum, which follow the ridges where `_climb` jams."""

    def step(count: Any, carry: Any) -> Any:
        at, best, momentum = carry
        momentum = 0.8 * momentum + 0.2 * at.gradient / _norm(at.gradient)
        new = visit(at.place + length * 1e-3 ** (count / _ROLLS) * 5 * momentum)
        best = either(new.value > best.value, new, best)
        return either(new.value > -jnp.inf, new, best), best, momentum

    return jax.lax.fori_loop(0, _ROLLS, step, (start, start, jnp.zeros_like(start.place)))[1]


def _norm(x: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.linalg.norm(x), 1e-150)
