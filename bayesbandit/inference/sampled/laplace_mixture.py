"""Normal approximations of the continuous parameters, given likely values of the discrete ones.

Once the data are sharp, a discrete element cannot change unless the continuous parameters change
with it. The approximations say where those should go, and give HMC a metric for each value. They
only propose: every move is accepted or refused by the true density.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.metric import Metric
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_FEW_PARTICLES, _NOTABLE = 4, 0.01


class LaplaceMixture(NamedTuple):
    """Laplace approximations, stacked. No two that are `usable` have the same discrete values."""

    modes: Position
    root: jax.Array
    """Upper triangular square roots of the covariances."""
    log_mass: jax.Array
    usable: jax.Array
    """Whether each fit converged."""
    fit: jax.Array
    """The log likelihood at each mode."""
    gain: jax.Array
    """How much that has changed since the fit."""
    pull: jax.Array
    """The gradient of that change, in standard units."""

    def metric(self, whole: jax.Array, otherwise: Metric) -> Metric:
        """The metric for some values of the discrete parameters."""
        place, listed = self._find(whole)
        return Metric.of(jnp.where(listed, self.root[place], otherwise.matrix(whole)))

    def jump(
        self,
        key: jax.Array,
        log_density: Callable[[Position], jax.Array],
        at: Position,
        now: jax.Array,
    ) -> tuple[Position, jax.Array]:
        """A Metropolis move to the like place in another mode; `now` is `log_density(at)`."""
        (here, listed), (pick, accept) = self._find(at.whole), samplers.uniform(key, (2,))
        there = self.pick(pick)
        standard = solve_triangular(self.root[here], at.real - self.modes.real[here])
        real = self.modes.real[there] + self.root[there] @ standard
        other = Position(real, self.modes.whole[there])
        then, peaks = log_density(other), self.log_mass - log_volume(self.root)
        change = (then - peaks[there]) - (now - peaks[here])
        taken = listed & self.usable[there] & (jnp.log(accept) < change)
        return either(taken, (other, then), (at, now))

    def shares(self, change: jax.Array | float = 0.0) -> jax.Array:
        """The probabilities of the usable approximations, with a `change` to their log masses."""
        log_mass = jnp.where(self.usable, self.log_mass + change, -jnp.inf)
        return jnp.nan_to_num(jax.nn.softmax(log_mass))

    def pick(self, uniform: jax.Array) -> jax.Array:
        """The place of an approximation, drawn by its share."""
        total = jnp.cumsum(self.shares())
        return jnp.minimum(jnp.searchsorted(total, uniform * total[-1]), len(total) - 1)

    def tilted(
        self, new: jax.Array, gradient: jax.Array, kept: jax.Array | float
    ) -> "LaplaceMixture":
        """After old rows have faded, and new ones have come with this log likelihood."""
        gain = kept * self.gain - (1 - kept) * self.fit + new
        pull = kept * self.pull + jnp.einsum("ki,kij->kj", gradient, self.root)
        return self._replace(gain=jnp.where(jnp.isfinite(gain), gain, -jnp.inf), pull=pull)

    def overtaken(self, particles: int) -> jax.Array:
        """Whether values that were too rare to have particles may now deserve some."""
        before, after = self.shares(), self.shares(self.gain + jnp.square(self.pull).sum(1) / 2)
        rare = before < _FEW_PARTICLES / particles
        return jnp.sum(after - 4 * before, where=rare & (after > 4 * before)) > _NOTABLE

    def _find(self, whole: jax.Array) -> tuple[jax.Array, jax.Array]:
        same = (self.modes.whole == whole).all(1) & self.usable
        return same.argmax(), same.any()


def log_volume(root: jax.Array) -> jax.Array:
    """The log determinants of triangular matrices."""
    return jnp.log(jnp.diagonal(root, 0, -2, -1)).sum(-1)
