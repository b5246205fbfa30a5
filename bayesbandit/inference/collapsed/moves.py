"""Tempering and Metropolis moves that need no gradient, for a few parameters."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.tempering import effective_size, log_mean, next_rise, resample
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either, take

_MOST_STAGES, _MOST_SWEEPS = 1000, 40
_DEGREES, _LEAPS = 5, 0.75
_RENEWED, _RENEWED_AT_LAST = 0.6, 0.9
"""The share of the particles that must have made a leap, in an early stage and in the last."""


class Particle(NamedTuple):
    """Values of the sampled parameters, and the posterior of the others."""

    real: jax.Array
    log_prior: jax.Array
    state: Any
    reference: dict[str, jax.Array]
    """Values of the others, at which `fit` is the log likelihood."""
    fit: jax.Array
    evidence: jax.Array
    """The log likelihood with the others integrated out."""


def temper(
    key: jax.Array,
    fit: Callable[[jax.Array], Particle],
    particles: Particle,
    log_weight: jax.Array,
    drawn: jax.Array,
    afresh: jax.Array,
) -> tuple[Particle, jax.Array, dict[str, jax.Array]]:
    """Resample and move the particles; or if `afresh`, carry those `drawn` from the prior."""
    count, even = len(log_weight), jnp.zeros_like(log_weight)

    def stage(state: Any) -> Any:
        number, temperature, particles, log_weight, _ = state
        first, second = jax.random.split(jax.random.fold_in(key, number))
        blank, left = afresh & (number == 0), 1 - temperature
        rise = jnp.where(number < _MOST_STAGES, next_rise(even, particles.evidence, left), left)
        rise = jnp.where(number == 0, 0, rise)
        log_weight = jnp.where(number == 0, log_weight, log_weight + rise * particles.evidence)
        temperature = jnp.where(rise >= left, 1, temperature + rise)
        particles = take(particles, resample(first, log_weight, count))
        goal = jnp.where(temperature == 1, _RENEWED_AT_LAST, _RENEWED)

        def sweep(state: Any) -> Any:
            sweeps, old, renewed = state
            keys = jax.random.split(jax.random.fold_in(second, sweeps))
            real, correction, far = _proposed(keys[0], old.real)
            # The prior's draws come in as a sweep, so that `fit` is compiled only once.
            new = fit(jnp.where(blank, drawn, real))
            ratio = new.log_prior - old.log_prior + temperature * (new.evidence - old.evidence)
            taken = blank | (jnp.log(samplers.uniform(keys[1], (count,))) < ratio + correction)
            renewed += taken * jnp.where(blank | far, 1, 0.25)
            return sweeps + 1, jax.vmap(either)(taken, new, old), renewed

        _, particles, renewed = jax.lax.while_loop(
            lambda state: (state[0] < _MOST_SWEEPS) & ((state[2] >= 1).sum() < goal * count),
            sweep,
            (0, particles, even),
        )
        met = {
            troubles.COLLAPSED: ~blank & (effective_size(log_weight) < 4),
            troubles.UNMIXED: (renewed >= 1).sum() < count / 2,
            troubles.IMPOSSIBLE: ~jnp.isfinite(particles.evidence).any(),
        }
        return (
            number + 1,
            temperature,
            particles,
            even + jnp.where(blank, 0, log_mean(log_weight)),
            met,
        )

    none: Any = dict.fromkeys([troubles.COLLAPSED, troubles.UNMIXED, troubles.IMPOSSIBLE], False)
    return jax.lax.while_loop(
        lambda state: (state[0] == 0) | ((state[1] < 1) & ~state[4][troubles.IMPOSSIBLE]),
        stage,
        (0, jnp.where(afresh, 0.0, 1.0), particles, log_weight, none),
    )[2:]


def _proposed(key: jax.Array, real: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """New places, the log of their Hastings ratio, and which are leaps.

    A leap is a draw from a Student's t that is fitted to all the particles. The others step by a
    share of the difference of two particles, which also follows ridges and crosses between modes.
    """
    (count, size), (first, second) = real.shape, jax.random.split(key)
    centre, spread = real.mean(0), jnp.atleast_2d(jnp.cov(real.T))
    root = jnp.linalg.cholesky(spread + jnp.diag(1e-10 * jnp.diag(spread) + 1e-30))
    noise, uniforms = (
        samplers.normal(first, (count, size + _DEGREES)),
        samplers.uniform(second, (4, count)),
    )
    mixing = jnp.square(noise[:, size:]).mean(1, keepdims=True) ** -0.5
    leap = centre + mixing * noise[:, :size] @ root.T
    one, other = (jnp.arange(count) + 1 + (uniforms[:2] * (count - 1)).astype(int)) % count
    share = jnp.minimum(1, 0.05 * 30 ** uniforms[2, :, None])
    step = real + share * (real[one] - real[other])

    def log_density(x: jax.Array) -> jax.Array:
        squares = jnp.square(solve_triangular(root, (x - centre).T, lower=True)).sum(0)
        return -(_DEGREES + size) / 2 * jnp.log1p(squares / _DEGREES)

    far = uniforms[3] < _LEAPS
    correction = jnp.where(far, log_density(real) - log_density(leap), 0)
    return jnp.where(far[:, None], leap, step), correction, far
