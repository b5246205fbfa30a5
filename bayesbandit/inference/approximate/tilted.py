"""Match a normal site to a log-concave likelihood of one number, by quadrature."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.numerics.batching import block_max

_GRID = np.linspace(-6.5, 6.5, 41)
_GRID /= np.average(_GRID**2, weights=np.exp(-(_GRID**2) / 2)) ** 0.5
_SECTIONS, _ZOOMS, _FARTHEST = np.linspace(-1, 1, 17), 10, 16.0
_REACHES = 7 * 0.5 ** np.arange(28)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_NEGLIGIBLE = 18.0


def matched_site(
    log_likelihood: Callable[[jax.Array], jax.Array],
    mean: jax.Array,
    variance: jax.Array,
    live: Any,
) -> tuple[jax.Array, jax.Array]:
    """The precision and shift that give N(mean, variance) the moments that the likelihood would.

    Both are 0 unless `live`.
    """
    live &= variance > 1e-200
    spread = jnp.sqrt(variance := jnp.where(live, variance, 1))

    def log_density(z: jax.Array) -> jax.Array:
        found = jax.vmap(log_likelihood)(mean + spread * z) - z**2 / 2
        return jnp.where(jnp.isnan(found), -jnp.inf, found)

    # The trapezoid rule is all but exact if its even and its odd nodes agree.
    weights = jax.nn.softmax(log_density(jnp.asarray(_GRID)))
    centre, ratio = _moments(_GRID, weights)
    signs = (-1.0) ** np.arange(len(_GRID)) * weights
    error = jnp.abs(signs.sum()) + jnp.abs(signs @ (_GRID - centre)) * jax.lax.rsqrt(ratio)
    rough = live & ~((error < 0.01) & (weights[0] + weights[-1] < 1e-6))
    centre, ratio = jax.lax.cond(
        block_max(rough),
        lambda: tuple(
            jnp.where(rough, jnp.stack(_adaptive(log_density)), jnp.stack([centre, ratio]))
        ),
        lambda: (centre, ratio),
    )
    ratio = jnp.clip(ratio, 1e-14, 1)
    precision = (1 / ratio - 1) / variance
    shift = precision * mean + centre / (ratio * spread)
    live &= jnp.isfinite(shift)
    return jnp.where(live, precision, 0), jnp.where(live, shift, 0)


def _adaptive(log_density: Callable[[jax.Array], jax.Array]) -> tuple[jax.Array, jax.Array]:
    """Zoom in on the mode, find how far each side reaches, and integrate the sides apart."""

    def zoom(depth: jax.Array, centre: jax.Array) -> jax.Array:
        points = centre + _FARTHEST * 0.125**depth * _SECTIONS
        return points[log_density(jnp.sinh(points)).argmax()]

    mode = jnp.sinh(jax.lax.fori_loop(0, _ZOOMS, zoom, jnp.zeros(())))
    steps = np.stack([-_REACHES, _REACHES])
    heights = log_density(mode + jnp.append(steps, 0))
    beyond = (heights[:-1] < heights[-1] - _NEGLIGIBLE).reshape(steps.shape)
    reach = jnp.where(beyond, _REACHES, _REACHES[0]).min(1, keepdims=True)
    # Nodes crowd towards the mode, where a steep likelihood has its edge.
    gaps = (np.array([[-1], [1]]) * reach * ((1 + _NODES) / 2) ** 2).ravel()
    log_weights = jnp.log(reach * _WEIGHTS * (1 + _NODES)).ravel()
    centre, ratio = _moments(gaps, jax.nn.softmax(log_density(mode + gaps) + log_weights))
    return mode + centre, ratio


def _moments(points: Any, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    centre = (weights * points).sum()
    return centre, (weights * (points - centre) ** 2).sum()
