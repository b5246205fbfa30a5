"""The preconditioner of Hamiltonian moves, fitted to the particles and their gradients.

For a normal target, the geometric mean of the positions' covariance and the gradients' inverse
is the true covariance, however few or uneven the particles are. That keeps their noise out of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.sampled.coordinates import Position

PARTICLES_PER_DIMENSION = 3
"""With fewer particles than this for each real coordinate, the metric is diagonal."""


class Metric(NamedTuple):
    """A square root of a covariance, which may depend on the discrete parameters."""

    root: jax.Array
    """A matrix, or its diagonal."""
    switch: jax.Array
    """For each real coordinate, the discrete element that most affects its scale."""
    usual: jax.Array
    """That element's value in the reference particle."""
    stretch: jax.Array
    """Factors for each real coordinate: where that element has another value, and where that."""

    @classmethod
    def plain(cls, positions: Position) -> "Metric":
        """From the positions' spreads alone, in the shapes that `fit` gives."""
        like = jax.eval_shape(cls.fit, positions, positions.real)
        spread = positions.real.std(0)
        root = spread if like.root.ndim == 1 else jnp.diag(spread)
        first = jnp.zeros(like.switch.shape, int)
        return cls(root, first, first, jnp.ones(like.stretch.shape, float))

    @classmethod
    def fit(cls, positions: Position, gradients: jax.Array) -> "Metric":
        """From stacked positions of equal weight."""
        real, (count, size) = positions.real, gradients.shape
        switch, usual, stretch = jnp.zeros(0, int), jnp.zeros(0, int), jnp.ones((2, 0))
        gaps = real - real.mean(0)
        if positions.whole.size and size:
            switch, usual, stretch = _switches(positions.whole, gradients)
            group = positions.whole[:, switch] == usual
            factors = jnp.where(group, stretch[1], stretch[0])
            means = jnp.where(group, _mean(real, group), _mean(real, ~group))
            gaps, gradients = (real - means) / factors, gradients * factors
        eps = jnp.finfo(real.dtype).eps
        spread = _size(gaps) + 8 * eps * jnp.abs(real[0]) + 1e-15
        gaps, gradients = gaps / spread, gradients * spread
        if size <= 1 or count < PARTICLES_PER_DIMENSION * size:
            return cls(
                spread * jax.lax.rsqrt(jnp.maximum(_size(gradients), 0.5)), switch, usual, stretch
            )
        stacked = jnp.concatenate([gaps / count**0.5, 100 * eps * jnp.eye(size)])
        root = jnp.linalg.qr(stacked, mode="r").T
        gradients = jnp.clip(gradients @ root, -1e8, 1e8)
        squares, axes = jnp.linalg.eigh(gradients.T @ gradients / count)
        # Stein's identity puts these at 1 or more, unless the density ends at a wall.
        scales = jnp.maximum(squares, 0.25) ** -0.25
        return cls(spread[:, None] * (root @ (axes * scales)), switch, usual, stretch)

    @classmethod
    def of(cls, root: jax.Array) -> "Metric":
        """The same at all values of the discrete parameters."""
        return cls(root, jnp.zeros(0, int), jnp.zeros(0, int), jnp.ones((2, 0)))

    def matrix(self, whole: jax.Array) -> jax.Array:
        """The root in full, at some values of the discrete parameters."""
        root = jnp.diag(self.root) if self.root.ndim == 1 else self.root
        return self._factors(whole)[..., None] * root

    def velocity(self, momentum: jax.Array, whole: jax.Array) -> jax.Array:
        """From standard units to the real coordinates."""
        moved = self.root * momentum if self.root.ndim == 1 else self.root @ momentum
        return moved * self._factors(whole)

    def force(self, gradient: jax.Array, whole: jax.Array) -> jax.Array:
        """The transpose of `velocity`."""
        gradient = gradient * self._factors(whole)
        return gradient * self.root if self.root.ndim == 1 else gradient @ self.root

    def _factors(self, whole: jax.Array) -> jax.Array:
        if not self.switch.size:
            return jnp.ones(())
        return jnp.where(whole[self.switch] == self.usual, self.stretch[1], self.stretch[0])


def _size(x: jax.Array) -> jax.Array:
    """The root mean square of each column, without overflow."""
    most = jnp.abs(x).max(0) + 1e-30
    return most * jnp.sqrt(jnp.square(x / most).mean(0))


def _mean(x: jax.Array, inside: jax.Array) -> jax.Array:
    return jnp.where(inside, x, 0).sum(0) / jnp.maximum(inside.sum(0), 1)


def _switches(whole: jax.Array, gradients: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Split the particles, for each coordinate, where that best explains its gradient's size."""
    same = whole == whole[0]
    groups = jnp.stack([~same, same]).astype(float)
    counts = groups.sum(1)[..., None]
    squares = jnp.square(gradients / (_size(gradients) + 1e-30))
    means = (groups.mT @ squares + 1) / (counts + 1)
    switch = (counts * jnp.log(means)).sum(0).argmin(0)
    chosen = jnp.take_along_axis(means, switch[None, None], 1)[:, 0]
    return switch, whole[0, switch], jax.lax.rsqrt(chosen)
