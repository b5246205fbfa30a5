"""Search for likely values of the discrete parameters, and fit a normal distribution to each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.atlas import Atlas, log_volume
from bayesbandit.inference.coordinates import Frame, Position
from bayesbandit.inference.moves import Density, another, either
from bayesbandit.inference.target import Bridge, Target
from bayesbandit.numerics import samplers

_MOST_REALS, _MOST_ENTRIES = 128, 256
_NEWTON_STEPS, _ROUNDS = 8, 4
_HOPELESS = 12.0  # A fit this many nats behind the best need not converge.


class _Newton(NamedTuple):
    """The best point so far, and the step to try from it."""

    real: jax.Array
    height: jax.Array
    fit: jax.Array
    root: jax.Array
    step: jax.Array
    rise: jax.Array
    """What the step should add to the log density."""
    error: jax.Array
    """How far the last root was from the curvature."""


class Surveyor:
    """Keeps an atlas up to date. It lists every joint value if it can, and searches otherwise.

    The search never looks at the particles' discrete values. An atlas that listed a value because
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

    def blank(self, key: jax.Array) -> Atlas:
        """An atlas with nothing usable in it yet."""
        modes = jax.vmap(self.target.coordinates.draw)(jax.random.split(key, self.count))
        if self.values is not None:
            modes = modes._replace(whole=jnp.asarray(self.values.tolist()))
        zero, pull = jnp.zeros(self.count, float), jnp.zeros_like(modes.real)
        root = jnp.tile(jnp.eye(pull.shape[1]), (self.count, 1, 1))
        return Atlas(modes, root, zero - jnp.inf, zero > 0, zero, zero, pull)

    def survey(
        self, key: jax.Array, atlas: Atlas, positions: Position, frame: Frame, bridge: Bridge
    ) -> Atlas:
        """The atlas of a new density. Entries that have no fit start from the particles."""
        density, known = partial(self.target.point, frame=frame, bridge=bridge), atlas.usable
        some = positions.real[jnp.arange(self.count) * len(positions.real) // self.count]
        spread = jnp.diag(positions.real.std(0) + 1e-30)
        atlas = atlas._replace(
            modes=atlas.modes._replace(real=jnp.where(known[:, None], atlas.modes.real, some)),
            root=jnp.where(known[:, None, None], atlas.root, spread),
        )
        if self.values is not None:
            return _fitted(density, atlas)
        half = self.count // 2

        def explore(state: tuple[jax.Array, Atlas]) -> tuple[jax.Array, Atlas]:
            count, atlas = state
            renewed = self._renewed(jax.random.fold_in(key, count), atlas, frame)
            return count + 1, _fitted(density, either(atlas.usable.any(), renewed, atlas))

        def unfinished(state: tuple[jax.Array, Atlas]) -> jax.Array:
            count, atlas = state
            return (count == 0) | ((count < _ROUNDS) & (atlas.shares()[half:].sum() > 0.2))

        return jax.lax.while_loop(unfinished, explore, (jnp.int32(0), atlas))[1]

    def _renewed(self, key: jax.Array, atlas: Atlas, frame: Frame) -> Atlas:
        """The better half, and then values that differ from likely ones in an element or two."""
        half, wholes = self.count // 2, atlas.modes.whole
        best = jnp.argsort(jnp.where(atlas.usable, -atlas.log_mass, jnp.inf))[:half]
        stride = 0.5 + wholes[best].astype(float).std(0)

        def neighbour(uniforms: jax.Array) -> tuple[jax.Array, jax.Array]:
            parent = atlas.pick(uniforms[0, 4])
            whole = wholes[parent]
            values = self.target.values(Position(atlas.modes.real[parent], whole), frame)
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
        atlas = jax.tree.map(lambda x: x[parents[chosen]], atlas)
        return atlas._replace(modes=atlas.modes._replace(whole=found[chosen]))


def _repeated(wholes: jax.Array) -> jax.Array:
    """Whether each row equals an earlier one."""
    return jnp.tril((wholes[:, None] == wholes).all(-1), -1).any(1)


def _fitted(density: Density, atlas: Atlas) -> Atlas:
    """Newton's method from each entry, until those that matter have converged."""
    whole, size = atlas.modes.whole, atlas.modes.real.shape[1]
    first = ~_repeated(whole)

    def judged(fits: _Newton) -> tuple[jax.Array, jax.Array]:
        log_mass = fits.height + fits.rise + log_volume(fits.root)
        usable = first & jnp.isfinite(log_mass) & (fits.error < 0.7) & (fits.rise < 0.5 + size / 4)
        return log_mass, usable

    def unfinished(state: tuple[jax.Array, _Newton]) -> jax.Array:
        (count, fits), (log_mass, usable) = state, judged(state[1])
        matters = log_mass > log_mass.max(where=usable, initial=-jnp.inf) - _HOPELESS
        rough = matters & ((fits.error > 0.3) | (fits.rise > 0.1))
        return (count < 2) | (rough.any() & (count < _NEWTON_STEPS))

    def step(state: tuple[jax.Array, _Newton]) -> tuple[jax.Array, _Newton]:
        return state[0] + 1, jax.vmap(partial(_newton, density))(whole, state[1])

    real, zero = atlas.modes.real, jnp.zeros_like(atlas.fit)
    start = _Newton(real, zero - jnp.inf, zero, atlas.root, jnp.zeros_like(real), zero, zero + 1)
    fits = jax.lax.while_loop(unfinished, step, (jnp.int32(0), start))[1]
    modes = Position(fits.real, whole)
    return Atlas(modes, fits.root, *judged(fits), fits.fit, zero, jnp.zeros_like(real))


def _newton(density: Callable[..., Any], whole: jax.Array, old: _Newton) -> _Newton:
    """One damped step. The curvature is from gradients a standard deviation to either side."""
    real, size = old.real + old.step, len(old.real)
    eye = jnp.eye(size)
    offsets = jnp.concatenate([jnp.zeros((1, size)), old.root.T, -old.root.T])
    points = jax.vmap(lambda offset: density(Position(real + offset, whole)))(offsets)
    slopes = points.slope @ old.root
    curvature = (slopes[size + 1 :] - slopes[1 : size + 1]) / 2
    curvature = (curvature + curvature.T) / 2
    lower = jnp.linalg.cholesky(curvature + 1e-6 * eye)
    # Where the density is not concave, each axis is scaled on its own, and grows little.
    axes = jnp.sqrt(jnp.maximum(jnp.abs(jnp.diag(curvature)), 0.25))
    lower = jnp.where(jnp.isfinite(lower).all(), lower, jnp.diag(axes))
    root = solve_triangular(lower, old.root.T, lower=True).T
    slope, error = points.slope[0] @ root, jnp.abs(curvature - eye).max(initial=0)
    rise = jnp.square(slope).sum() / 2
    new = _Newton(real, points.height[0], points.fit[0], root, root @ slope, rise, error)
    better = (new.height > old.height - 0.01) & jnp.isfinite(rise + log_volume(root))
    return either(better, new, old._replace(step=old.step / 4))
