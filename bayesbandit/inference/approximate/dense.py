"""EP with every covariance kept: as one matrix, or by arm where arms have weights of their own."""

from abc import abstractmethod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from bayesbandit.inference.approximate.covariance import Covariance, Loop, root_of
from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.approximate.sweeps import Sums, Sweeps
from bayesbandit.modeling.model import CONTEXT
from bayesbandit.modeling.program import Given
from bayesbandit.numerics import samplers

_FADE_STEP = 0.02
_FEW_ROWS, _MOST_PROBED = 32, 2**30


class Normal(NamedTuple):
    """`mean + root @ noise`."""

    mean: jax.Array
    root: jax.Array

    @classmethod
    def of(cls, precision: jax.Array, shift: jax.Array) -> "Normal":
        """A standard normal times exp(shift @ x - x @ precision @ x / 2)."""
        unit = jnp.eye(len(shift))
        root = solve_triangular(jnp.linalg.cholesky(unit + precision), unit, lower=True).T
        return cls(root @ (shift @ root), root)

    def times(self, direction: jax.Array, precision: Any, shift: Any) -> "Normal":
        """With a site on `direction @ x`, by Potter's update."""
        loadings = direction @ self.root
        gain, growth = self.root @ loadings, 1 + precision * (loadings @ loadings)
        mean = self.mean + gain * ((shift - precision * (direction @ self.mean)) / growth)
        return Normal(
            mean, self.root - gain[:, None] * (loadings * precision / (growth + growth**0.5))
        )


class DenseFit(NamedTuple):
    """A state."""

    shared: Normal
    own: Any
    """By arm, the law of its coefficients given the shared weights; None with one matrix."""
    anchor: jax.Array
    """The coefficients' means and deviations at the last fit."""
    fading: tuple[Sums, jax.Array] | None
    """Under a half-life: the sites' sums, and the age at which they hold."""


class Dense(Covariance):
    """u is `features @ coefficients[group]`."""

    growth = 0.5

    def __init__(self, predictor: Predictor, groups: int, width: int) -> None:
        super().__init__(predictor)
        self.groups, self.width = groups, width
        self._sweeps = Sweeps(predictor, groups, width, self._solve, self._moments)

    @abstractmethod
    def _solve(self, sums: Sums) -> tuple[Normal, Any]:
        """The prior times some sites."""

    @abstractmethod
    def _moments(self, fit: Any) -> tuple[jax.Array, jax.Array]:
        """The mean and covariance of each group's coefficients."""

    @abstractmethod
    def _parts(self, fit: Any, group: Any, features: jax.Array) -> tuple[Any, jax.Array, Any]:
        """u is the first, plus the second times the shared weights, plus noise of this variance."""

    @abstractmethod
    def _times(self, fit: Any, group: Any, features: jax.Array, site: Any) -> Any:
        """With one more site; and then the mean of the group's coefficients."""

    def marginal(self, state: Any, group: Any, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        level, direction, variance = self._parts(state, group, features)
        return level + direction @ state[0].mean, variance + jnp.square(
            direction @ state[0].root
        ).sum()

    def deviations(self, key: jax.Array, state: DenseFit, rows: Any, count: int) -> Any:
        level, directions, variance = self._stacked_parts(state, *rows)
        mean, root, size = level + directions @ state.shared.mean, state.shared.root, len(level)
        if size <= _FEW_ROWS:
            loadings = directions @ root
            factor = root_of(loadings @ loadings.T + jnp.diag(variance))
            return mean, samplers.normal(key, (count, size)) @ factor.T
        noise = samplers.normal(key, (count, len(root) + size * (state.own is not None)))
        draws = noise[:, : len(root)] @ root.T @ directions.T
        return mean, draws if state.own is None else draws + variance**0.5 * noise[:, len(root) :]

    def filtered(self, state: DenseFit, group: Any, features: Any, site: Any) -> tuple[Any, Any]:
        *fit, centre = self._times(state, group, features, site)
        moved, spread = centre - state.anchor[0, group], state.anchor[1, group]
        # Where features are collinear, no single coefficient need show that the fit has moved.
        far = (features @ moved) ** 2 > 9 * self.marginal(state, group, features)[1] + 1e-12
        fading = state.fading
        if fading is not None:
            (precision, shift), age = fading
            precision = precision.at[group].add(site[0] * features[:, None] * features)
            fading = (precision, shift.at[group].add(site[1] * features)), age
        return DenseFit(*fit, state.anchor, fading), far | (jnp.abs(moved) > spread).any()  # type: ignore[call-arg]

    def faded(self, state: DenseFit, age: jax.Array) -> tuple[DenseFit, Any]:
        sums, then = state.fading  # type: ignore[misc]

        def fade() -> DenseFit:
            kept = jax.tree.map(lambda x: x * jnp.exp(then - age), sums)
            return DenseFit(*self._solve(kept), state.anchor, (kept, age))

        return jax.lax.cond(age - then >= _FADE_STEP, fade, lambda: state), False

    def refit(self, state: DenseFit, pages: list[jax.Array], age: Any, loop: Loop) -> Any:
        fit, anchor, sums, failed = self._sweeps.run(state[:2], pages, age, loop)
        return DenseFit(*fit, anchor, state.fading and (sums, age)), failed  # type: ignore[call-arg]

    def _stacked_parts(self, fit: Any, groups: Any, features: jax.Array) -> Any:
        return jax.vmap(self._parts, (None, 0, 0))(fit, groups, features)

    def _start(self, shared: int, own: Any, spread: Any, forgets: bool) -> DenseFit:
        zero = jnp.zeros((self.groups, self.width))
        fading = ((zero[..., None] * zero[:, None], zero), jnp.zeros(())) if forgets else None
        anchor = jnp.stack([zero, zero + spread + 1e-100])
        return DenseFit(Normal(jnp.zeros(shared), jnp.eye(shared)), own, anchor, fading)


class Full(Dense):
    """One matrix. The features are the predictor's gradient, and the coefficients the weights."""

    description = "every covariance is kept"

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor, 1, predictor.model.size(predictor.parameters))
        self.size = self.width**2

    def row(self, given: Given) -> tuple[Any, jax.Array]:
        return 0, _gradient(self.predictor, given)

    def prior(self, forgets: bool) -> DenseFit:
        return self._start(self.width, None, 1.0, forgets)

    def mean(self, state: DenseFit) -> jax.Array:
        return state.shared.mean

    def colour(self, state: DenseFit, noise: jax.Array) -> jax.Array:
        return state.shared.root @ noise

    def _solve(self, sums: Sums) -> tuple[Normal, Any]:
        return Normal.of(sums[0][0], sums[1][0]), None

    def _moments(self, fit: Any) -> tuple[jax.Array, jax.Array]:
        return fit[0].mean[None], (fit[0].root @ fit[0].root.T)[None]

    def _parts(self, fit: Any, group: Any, features: jax.Array) -> tuple[Any, jax.Array, Any]:
        return 0.0, features, 0.0

    def _times(self, fit: Any, group: Any, features: jax.Array, site: Any) -> Any:
        return (shared := fit[0].times(features, *site)), None, shared.mean


class ByArm(Dense):
    """For a predictor that is affine in the context. The features are the context, and a 1.

    Given the weights that several arms share, the arms' coefficients are independent normals, with
    the mean `level + slopes @ shared`. So a row changes only its own arm and the shared weights.
    """

    description = "every covariance is kept, arm by arm"

    def __init__(self, predictor: Predictor, lifts: list[tuple[np.ndarray, np.ndarray]]) -> None:
        """`lifts` has, for each arm, the weights that it uses and its coefficients' slopes."""
        super().__init__(predictor, len(lifts), len(lifts[0][1]))
        self._count = count = predictor.model.size(predictor.parameters)
        private = np.bincount(np.concatenate([used for used, _ in lifts]), minlength=count) == 1
        most = max(1, *(private[used].sum() for used, _ in lifts))
        # A spare weight, after the real ones, pads the arms and stands in if nothing is shared.
        self._shared = np.flatnonzero(~private) if not private.all() else np.array([count])
        self._own = np.full((self.groups, most), count)
        self._on_shared = np.zeros((self.groups, self.width, len(self._shared)))
        self._on_own = np.zeros((self.groups, self.width, most))
        for arm, (used, slopes) in enumerate(lifts):
            own = private[used]
            self._own[arm, : own.sum()], self._on_own[arm, :, : own.sum()] = (
                used[own],
                slopes[:, own],
            )
            self._on_shared[arm][:, np.searchsorted(self._shared, used[~own])] = slopes[:, ~own]
        self._prior = self._on_own @ self._on_own.mT
        self.size = len(self._shared) ** 2 + self._on_shared.size + self._prior.size

    def row(self, given: Given) -> tuple[Any, jax.Array]:
        parts = [jnp.ravel(x).astype(float) for x in jax.tree.leaves(given.context)]
        return given.action, jnp.concatenate([*parts, jnp.ones(1)])

    def prior(self, forgets: bool) -> DenseFit:
        own = (
            jnp.zeros(self._prior.shape[:2]),
            jnp.asarray(self._on_shared),
            jnp.asarray(self._prior),
        )
        variance = np.square(self._on_shared).sum(2) + np.square(self._on_own).sum(2)
        return self._start(len(self._shared), own, variance**0.5, forgets)

    def mean(self, state: DenseFit) -> jax.Array:
        (level, slopes, _), shared = state.own, state.shared.mean
        return self._weights(shared, level + (slopes - self._on_shared) @ shared, 0)

    def colour(self, state: DenseFit, noise: jax.Array) -> jax.Array:
        (_, slopes, covariance), back = state.own, np.linalg.pinv(self._on_own)
        unseen = np.round(np.eye(back.shape[1]) - back @ self._on_own, 12)
        noise = jnp.append(noise, 0)
        shared = state.shared.root @ noise[self._shared]
        own = root_of(back @ covariance @ back.mT + unseen) @ noise[self._own, None]
        return self._weights(shared, (slopes - self._on_shared) @ shared, own[..., 0])

    def _weights(self, shared: jax.Array, coefficients: jax.Array, extra: Any) -> jax.Array:
        own = (np.linalg.pinv(self._on_own) @ coefficients[..., None])[..., 0] + extra
        return jnp.zeros(self._count + 1).at[self._shared].set(shared).at[self._own].set(own)[:-1]

    def _solve(self, sums: Sums) -> tuple[Normal, Any]:
        precision, shift = sums
        shrink = jnp.linalg.inv(jnp.eye(self.width) + self._prior @ precision)
        covariance, slopes = shrink @ self._prior, shrink @ self._on_shared
        covariance = (covariance + covariance.mT) / 2
        flat = self._on_shared.reshape(-1, len(self._shared))
        shared = Normal.of(
            flat.T @ (precision @ slopes).reshape(flat.shape),
            shift.ravel() @ slopes.reshape(flat.shape),
        )
        return shared, ((covariance * shift[:, None]).sum(2), slopes, covariance)

    def _moments(self, fit: Any) -> tuple[jax.Array, jax.Array]:
        shared, (level, slopes, covariance) = fit
        loadings = slopes @ shared.root
        return level + slopes @ shared.mean, covariance + loadings @ loadings.mT

    def _parts(self, fit: Any, group: Any, features: jax.Array) -> tuple[Any, jax.Array, Any]:
        level, slopes, covariance = (x[group] for x in fit[1])
        return level @ features, features @ slopes, jnp.abs(features @ covariance @ features)

    def _stacked_parts(self, fit: Any, groups: Any, features: jax.Array) -> Any:
        """The rows are the arms in order, in one context."""
        (level, slopes, covariance), x = fit[1], features[0]
        return level @ x, (x[:, None] * slopes).sum(1), jnp.abs((covariance @ x) @ x)

    def _times(self, fit: Any, group: Any, features: jax.Array, site: Any) -> Any:
        level, slopes, covariance = (x[group] for x in fit[1])
        gain, direction = covariance @ features, features @ slopes
        growth = 1 + site[0] * jnp.abs(gain @ features)
        precision, shift = site[0] / growth, (site[1] - site[0] * (level @ features)) / growth
        shared, pull = fit[0].times(direction, precision, shift), precision * gain[:, None]
        new = level + gain * shift, slopes - pull * direction, covariance - pull * gain
        own = tuple(old.at[group].set(x) for old, x in zip(fit[1], new, strict=True))
        return shared, own, new[0] + slopes @ shared.mean - pull[:, 0] * (direction @ shared.mean)


def dense_covariance(predictor: Predictor) -> Dense:
    """The cheaper of the two that suit a model."""
    model, full = predictor.model, Full(predictor)
    if not model.actions.encoding.one_arm:
        return full
    flat, unravel = ravel_pytree(model.example.context)
    arms, width = model.actions.size, flat.size + 1
    too_wide = arms * width**2 > 2 * full.size or arms * width * full.width > _MOST_PROBED
    if too_wide or not predictor.forms(predictor.value, CONTEXT).linear:
        return full

    @jax.jit
    def slopes(arm: Any) -> jax.Array:
        contexts = jnp.eye(width, flat.size, dtype=flat.dtype)
        found = jax.vmap(lambda x: _gradient(predictor, Given(arm, unravel(x))))(contexts)
        return found.at[:-1].add(-found[-1])

    lifts = []
    for arm in range(arms):
        used = np.flatnonzero((found := np.asarray(slopes(arm))).any(0))
        lifts.append((used, found[:, used]))
    by_arm = ByArm(predictor, lifts)
    return by_arm if by_arm.size < 2 * full.size else full


def _gradient(predictor: Predictor, given: Given) -> jax.Array:
    return ravel_pytree(jax.grad(predictor.value)(predictor.origin(), given))[0]
