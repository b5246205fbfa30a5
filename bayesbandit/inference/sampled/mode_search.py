"""Search for likely values of the discrete parameters, and fit a normal distribution to each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.sampled.coordinates import Frame, Position
from bayesbandit.inference.sampled.laplace_mixture import LaplaceMixture, log_volume
from bayesbandit.inference.sampled.moves import Density, another
from bayesbandit.inference.sampled.target import Bridge, Target
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_MOST_REALS, _MOST_ENTRIES = 128, 256
_NEWTON_STEPS, _STEPS_FROM_AFAR, _ROUNDS = 8, 60, 4
_HOPELESS = 12.0  # A fit this many nats behind the best need not converge.


class _Newton(NamedTuple):
    """The best point so far, and the step to try from it."""

    real: jax.Array
    log_density: jax.Array
    fit: jax.Array
    root: jax.Array
    step: jax.Array
    rise: jax.Array
    """What the step should add to the log density."""
    error: jax.Array
    """How far the last root was from the curvature."""


class ModeSearch:
    """Keeps a mixture up to date. It lists every joint value if it can, and searches otherwise.

    The search never looks at the particles' discrete values. A mixture that listed a value because
    a particle was there would let more particles leave rare values than enter them.
    """

    def __init__(self, target: Target) -> None:
        self.target, size = target, target.coordinates.reals
        self.count = max(64, min(_MOST_ENTRIES, 2**18 // max(1, size) ** 2))
        self.values = target.coordinates.combinations(self.count)
        if self.values is not None:
            self.count = len(self.values)
        self.footprint = 8 * self.count * size**2

    @staticmethod
    def suits(target: Target) -> bool:
        """Whether there are discrete parameters to move, and room for dense covariances."""
        return target.coordinates.wholes > 0 and target.coordinates.reals <= _MOST_REALS

    def blank(self, key: jax.Array) -> LaplaceMixture:
        """A mixture with nothing usable in it yet."""
        modes = jax.vmap(self.target.coordinates.draw)(jax.random.split(key, self.count))
        if self.values is not None:
            modes = modes._replace(whole=jnp.asarray(self.values.tolist()))
        zero, pull = jnp.zeros(self.count, float), jnp.zeros_like(modes.real)
        root = jnp.tile(jnp.eye(pull.shape[1]), (self.count, 1, 1))
        return LaplaceMixture(modes, root, zero - jnp.inf, zero > 0, zero, zero, pull)

    def refit(
        self,
        key: jax.Array,
        mixture: LaplaceMixture,
        positions: Position,
        frame: Frame,
        bridge: Bridge,
    ) -> LaplaceMixture:
        """The mixture of a new density. Entries that have no fit start from the particles."""
        density, known = partial(self.target.point, frame=frame, bridge=bridge), mixture.usable
        some = positions.real[jnp.arange(self.count) * len(positions.real) // self.count]
        spread = jnp.diag(positions.real.std(0) + 1e-30)
        mixture = mixture._replace(
            modes=mixture.modes._replace(real=jnp.where(known[:, None], mixture.modes.real, some)),
            root=jnp.where(known[:, None, None], mixture.root, spread),
        )
        if self.values is not None:
            return _fitted(density, mixture)
        half = self.count // 2

        def explore(state: tuple[jax.Array, LaplaceMixture]) -> tuple[jax.Array, LaplaceMixture]:
            count, mixture = state
            renewed = self._renewed(jax.random.fold_in(key, count), mixture, frame)
            return count + 1, _fitted(density, either(mixture.usable.any(), renewed, mixture))

        def unfinished(state: tuple[jax.Array, LaplaceMixture]) -> jax.Array:
            count, mixture = state
            return (count == 0) | ((count < _ROUNDS) & (mixture.shares()[half:].sum() > 0.2))

        return jax.lax.while_loop(unfinished, explore, (jnp.int32(0), mixture))[1]

    def _renewed(self, key: jax.Array, mixture: LaplaceMixture, frame: Frame) -> LaplaceMixture:
        """The better half, and then values that differ from likely ones in an element or two."""
        half, wholes = self.count // 2, mixture.modes.whole
        best = jnp.argsort(jnp.where(mixture.usable, -mixture.log_mass, jnp.inf))[:half]
        stride = 0.5 + wholes[best].astype(float).std(0)

        def neighbour(uniforms: jax.Array) -> tuple[jax.Array, jax.Array]:
            parent = mixture.pick(uniforms[0, 4])
            whole = wholes[parent]
            values = self.target.values(Position(mixture.modes.real[parent], whole), frame)
            low, count = self.target.coordinates.ranges(values)
            changes: tuple[Any, ...] = True, uniforms[1, 4] < 0.3
            for own, wanted in zip(uniforms, changes, strict=True):
                i = (own[3] * len(whole)).astype(int)
                value = another(whole[i], low[i], count[i], stride[i], own[:3])
                whole = jnp.where(wanted, whole.at[i].set(value), whole)
            return parent, whole

        parents, found = jax.vmap(neighbour)(samplers.uniform(key, (2 * self.count, 2, 5)))
        parents, found = jnp.concatenate([best, parents]), jnp.concatenate([wholes[best], found])
        chosen = jnp.argsort(_repeated(found), stable=True)[: self.count]
        mixture = jax.tree.map(lambda x: x[parents[chosen]], mixture)
        return mixture._replace(modes=mixture.modes._replace(whole=found[chosen]))


def fit_normal(density: Density, start: Position) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The mode that Newton's method reaches, a root of the covariance there, and if it did."""

    def converged(fit: _Newton) -> jax.Array:
        return (fit.error < 0.3) & (fit.rise < 0.1)

    real, zero = start.real, jnp.zeros((), float)
    first = _Newton(real, zero - jnp.inf, zero, jnp.eye(len(real)), 0 * real, zero, zero + 1)
    fit = jax.lax.while_loop(
        lambda state: (state[0] < _STEPS_FROM_AFAR) & ~converged(state[1]),
        lambda state: (state[0] + 1, _newton(density, start.whole, state[1])),
        (jnp.int32(0), first),
    )[1]
    return fit.real, fit.root, converged(fit)


def _repeated(wholes: jax.Array) -> jax.Array:
    """Whether each row equals an earlier one."""
    return jnp.tril((wholes[:, None] == wholes).all(-1), -1).any(1)


def _fitted(density: Density, mixture: LaplaceMixture) -> LaplaceMixture:
    """Newton's method from each entry, until those that matter have converged."""
    whole, size = mixture.modes.whole, mixture.modes.real.shape[1]
    first = ~_repeated(whole)

    def judged(fits: _Newton) -> tuple[jax.Array, jax.Array]:
        log_mass = fits.log_density + fits.rise + log_volume(fits.root)
        usable = first & jnp.isfinite(log_mass) & (fits.error < 0.7) & (fits.rise < 0.5 + size / 4)
        return log_mass, usable

    def unfinished(state: tuple[jax.Array, _Newton]) -> jax.Array:
        (count, fits), (log_mass, usable) = state, judged(state[1])
        matters = log_mass > log_mass.max(where=usable, initial=-jnp.inf) - _HOPELESS
        rough = matters & ((fits.error > 0.3) | (fits.rise > 0.1))
        return (count < 2) | (rough.any() & (count < _NEWTON_STEPS))

    def step(state: tuple[jax.Array, _Newton]) -> tuple[jax.Array, _Newton]:
        return state[0] + 1, jax.vmap(partial(_newton, density))(whole, state[1])

    real, zero = mixture.modes.real, jnp.zeros_like(mixture.fit)
    start = _Newton(real, zero - jnp.inf, zero, mixture.root, jnp.zeros_like(real), zero, zero + 1)
    fits = jax.lax.while_loop(unfinished, step, (jnp.int32(0), start))[1]
    modes = Position(fits.real, whole)
    return LaplaceMixture(modes, fits.root, *judged(fits), fits.fit, zero, jnp.zeros_like(real))


def _newton(density: Callable[..., Any], whole: jax.Array, old: _Newton) -> _Newton:
    """One damped step. The curvature is from gradients a standard deviation to either side."""
    real, size = old.real + old.step, len(old.real)
    eye = jnp.eye(size)
    offsets = jnp.concatenate([jnp.zeros((1, size)), old.root.T, -old.root.T])
    points = jax.vmap(lambda offset: density(Position(real + offset, whole)))(offsets)
    gradients = points.gradient @ old.root
    curvature = (gradients[size + 1 :] - gradients[1 : size + 1]) / 2
    curvature = (curvature + curvature.T) / 2
    lower = jnp.linalg.cholesky(curvature + 1e-6 * eye)
    # Where the density is not concave, each axis is scaled on its own, and grows little.
    axes = jnp.sqrt(jnp.maximum(jnp.abs(jnp.diag(curvature)), 0.25))
    lower = jnp.where(jnp.isfinite(lower).all(), lower, jnp.diag(axes))
    root = solve_triangular(lower, old.root.T, lower=True).T
    gradient, error = points.gradient[0] @ root, jnp.abs(curvature - eye).max(initial=0)
    rise = jnp.square(gradient).sum() / 2
    new = _Newton(real, points.log_density[0], points.fit[0], root, root @ gradient, rise, error)
    better = (new.log_density > old.log_density - 0.01) & jnp.isfinite(rise + log_volume(root))
    return either(better, new, old._replace(step=old.step / 4))
