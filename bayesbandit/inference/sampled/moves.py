"""Markov moves of one point, each of which leaves the density as it is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.metric import Metric
from bayesbandit.inference.sampled.target import Point
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

Density = Callable[[Position], Point]

_DIVERGENT = 1000.0


class Transition(NamedTuple):
    """How a proposal fared."""

    chance: jax.Array
    outside: jax.Array
    """It ended where the density is zero, which a shorter step need not mend."""
    divergent: jax.Array


def hamiltonian(
    density: Density,
    point: Point,
    metric: Metric,
    noise: jax.Array,
    uniforms: jax.Array,
    step: jax.Array,
    leapfrogs: jax.Array,
    jump: Position | None = None,
) -> tuple[Point, Transition]:
    """One HMC transition, from normal `noise` and two uniforms.

    With a `step` of 0 it is instead a Metropolis move by `jump`, whose law must be symmetric.
    """
    # The lengths vary so that none resonates, and a few are short enough for narrow places.
    step = step * jnp.where(uniforms[0] < 0.1, 0.1 + 6 * uniforms[0], 0.65 + 0.55 * uniforms[0])
    start = point.position if jump is None else jax.tree.map(jnp.add, point.position, jump)
    whole = start.whole

    def leapfrog(_: Any, state: tuple[Point, jax.Array]) -> tuple[Point, jax.Array]:
        at, momentum = state
        momentum += step / 2 * metric.force(at.gradient, whole)
        at = density(Position(at.position.real + step * metric.velocity(momentum, whole), whole))
        return at, momentum + step / 2 * metric.force(at.gradient, whole)

    end, momentum = jax.lax.fori_loop(
        0, leapfrogs, leapfrog, (point._replace(position=start), noise)
    )
    change = (
        end.log_density - point.log_density - ((momentum - noise) * (momentum + noise)).sum() / 2
    )
    chance = jnp.where(jnp.isnan(change), 0, jnp.exp(jnp.minimum(change, 0)))
    wild = ~(jnp.square(momentum).sum() - jnp.square(noise).sum() < 2 * _DIVERGENT)
    outside = (end.log_density == -jnp.inf) & ~wild
    outcome = Transition(chance, outside, ~outside & ~(change > -_DIVERGENT))
    return either(uniforms[1] < chance, end, point), outcome


def gibbs(
    key: jax.Array,
    log_density: Callable[[jax.Array], jax.Array],
    whole: jax.Array,
    now: jax.Array,
    ranges: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    stride: jax.Array,
) -> jax.Array:
    """Update each discrete element in turn; `now` is `log_density(whole)`.

    The element and one other value share the probability in proportion to their densities, which
    for two-valued elements is the Gibbs sampler. The other value is any in a finite range, or a
    random step of about `stride`. In a second pass each element may trade values with another, so
    that one of two rival explanations can replace the other.
    """
    size = len(whole)
    uniforms = samplers.uniform(key, (size * min(size, 2), 4))

    def update(step: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        (whole, now), place = state, step % size
        _, side, _, accept = uniforms[step]
        low, count = (x[place] for x in ranges(whole))
        value = another(whole[place], low, count, stride[place], uniforms[step, :3])
        other = whole.at[place].set(value)
        pair = (place + jnp.array([0, 1 + (side * (size - 1)).astype(int)])) % size
        other = jnp.where(step < size, other, whole.at[pair].set(whole[pair[::-1]]))
        then = log_density(other)
        return either(accept < jax.nn.sigmoid(then - now), (other, then), state)

    return jax.lax.fori_loop(0, len(uniforms), update, (whole, now))[0]


def another(
    value: jax.Array, low: jax.Array, count: jax.Array, stride: jax.Array, uniforms: jax.Array
) -> jax.Array:
    """A symmetric proposal for a discrete element, from three uniforms."""
    kind, side, length = uniforms
    walk = (1 - jnp.log(length) * stride).astype(int) * jnp.where(side < 0.5, 1, -1)
    turn = 1 + (length * (count - 1)).astype(int)
    anywhere = low + (value - low + turn) % jnp.maximum(count, 1)
    return jnp.where((count > 0) & ((count <= 4) | (kind < 0.5)), anywhere, value + walk)
