"""Laplace's approximation: a normal distribution at the mode."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.base import Moments, Part, Posterior, moments_of
from bayesbandit.inference.density import Density
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics import samplers

_NO_MODE = "missed_modes"
_MOST_STEPS, _PROBE = 200, 1e-5
_LENGTHS = np.append(0, 4.0 ** -np.arange(-1, 11))


@dataclass(frozen=True)
class Laplace:
    """A normal distribution at the posterior's mode, with its curvature there.

    Positive and bounded parameters are transformed first. Each update reads all the rows, once for
    each parameter. It suits many rows and a single mode; with few rows it can be a deviation off.
    """


class LaplaceState(NamedTuple):
    """A position is `mode + root @ noise`."""

    mode: jax.Array
    root: jax.Array
    table: RecordTable
    missed: jax.Array


class AtMode(Posterior):
    """Newton's method, from the last mode and in the units of the last covariance."""

    name = "Laplace"
    advice: Mapping[str, str] = {
        _NO_MODE: "Laplace's approximation found no clear mode, as happens with kinks, ridges "
        "and funnels. Use inference='auto', or bb.Ensemble() for a network."
    }

    def __init__(self, model: Model, part: Part) -> None:
        super().__init__(model, part)
        self.density = Density(model, part)
        self._size, self._prior = self.density.size, self.density.prior_shape()

    def init(self, key: jax.Array, rows: int = 0) -> LaplaceState:
        median, spread = self._prior
        start = jnp.where(jnp.abs(median) < spread / 4, 0, median), jnp.diag(jnp.minimum(spread, 1))
        return self._fitted(LaplaceState(*start, self.density.table(rows), jnp.zeros((), int)))

    def update(self, key: jax.Array, state: LaplaceState, rows: Row, fade: Any = None) -> Any:
        return self._fitted(state._replace(table=self.density.add(state.table, rows, fade)))

    def sample(self, key: jax.Array, state: LaplaceState) -> dict[str, jax.Array]:
        return self.density.values(state.mode + state.root @ samplers.normal(key, (self._size,)))

    def moments(self, state: LaplaceState) -> Moments:
        """From points with just the right mean and covariance, so exact for real parameters."""
        count = 1024 + self._size
        noise = np.linalg.qr(np.random.default_rng(0).normal(size=(count, self._size)))[0]
        points = state.mode + count**0.5 * np.r_[noise, -noise] @ state.root.T
        return moments_of(jax.vmap(self.density.values)(points))

    def log_evidence(self, state: LaplaceState, key: jax.Array | None = None) -> jax.Array:
        height = self.density.value_and_grad(state.mode, state.table)[0]
        return height + jnp.linalg.slogdet(state.root)[1] + self._size * np.log(2 * np.pi) / 2

    def troubles(self, state: LaplaceState) -> dict[str, jax.Array]:
        return {_NO_MODE: state.missed}

    def footprint(self, rows: int) -> int:
        return 64 * self._size * (self._size + 8) + 8 * rows

    def batch_size(self, count: int) -> int:
        return min(256 if count <= 1024 else 16384, 16 * super().batch_size(4096))

    def _fitted(self, state: LaplaceState) -> LaplaceState:
        at = jax.vmap(lambda position: self.density.value_and_grad(position, state.table))

        def newton(carry: Any) -> Any:
            count, mode, root, _ = carry
            # Rounding must not swallow a probe where the mode is far from 0.
            probe = jnp.clip(
                1e-12 * (jnp.abs(mode) / jnp.linalg.norm(root, axis=1)).max(), _PROBE, 1
            )
            gradients = at(mode + probe * jnp.vstack([0 * mode, root.T]))[1] @ root
            curvatures, axes = jnp.linalg.eigh(jnp.nan_to_num(gradients[0] - gradients[1:]) / probe)
            axes /= jnp.maximum(jnp.abs(curvatures), 0.01) ** 0.5
            slope = gradients[0] @ axes
            # At a saddle, the step also leads off along the axis that curves upwards.
            off = (curvatures[0] < 0) * jnp.where(slope[0] < 0, -1, 1) * np.eye(len(mode))[0]
            trials = mode + _LENGTHS[:, None] * (root @ axes @ (slope + off))
            heights = at(trials)[0]
            done = (slope @ slope < 1e-4) & (jnp.abs(curvatures - 1).max() < 0.5)
            best = jnp.where(done, 2, heights.argmax())
            return count + 1, trials[best], root @ axes, done & jnp.isfinite(heights[best])

        _, mode, root, done = jax.lax.while_loop(
            lambda carry: (carry[0] < _MOST_STEPS) & ~carry[3], newton, (0, *state[:2], False)
        )
        return LaplaceState(mode, root, state.table, state.missed + ~done)
