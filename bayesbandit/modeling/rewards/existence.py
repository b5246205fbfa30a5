"""Find expectations that do not exist, which any finite average would turn into a number.

One element of one site at a time is sent far into each tail, and towards any pole of the function.
The expectation exists only if |function| × density leaves ever less mass there. This needs
float64.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints, transforms

from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.means import is_stock
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards import nodes
from bayesbandit.modeling.rewards.pieces import Piece, pieces, stretch

LADDER = np.r_[2 ** (np.arange(-6, 37) / 3), 10.0 ** np.array([4, 5, 6, 8, 11, 15, 22, 32, 50, 80])]
"""Distances from the middle of a law, in its coordinate."""
_NOISE = np.r_[0.4, 1.5 ** np.arange(11), -0.4, -(1.5 ** np.arange(11))]
"""Values for the standard noise of Gaussian sites that depend on the site that is moved."""
_ZOOMS, _ZOOM_POINTS = 6, 129
_NEGLIGIBLE = 40
"""A pole where the log density is this far below its peak changes no digit of an average."""


class Sweep(NamedTuple):
    """A function along one element's coordinate. Its results lie on each array's last axis."""

    value: Any
    """Shaped (side, ladder, noise, result)."""
    log_density: Any
    """Shaped (side, ladder, noise); NaN where the point cannot be represented."""
    pole: Any
    """The order of a pole where the density is not negligible, or else 0."""


def sweep(
    model: Model,
    function: Callable[[Values], jax.Array],
    name: str,
    values: Values,
    given: Given,
    later: Sequence[str],
    elements: int,
    log_density: Callable[[Values], jax.Array] | None = None,
) -> list[Sweep]:
    """Sweep up to so many elements of each piece of a site, with the `later` sites following.

    A joint `log_density` replaces the site's own, and then the sweep starts from `values`.
    """
    followers: list[str] = []
    for other in later:
        if model.parents[other] & {name, *followers}:
            followers.append(other)
    normal = [other for other in followers if model.is_gaussian(other)]
    law = model.law(name, values, given)

    def at(piece: Piece, element: Any, u: Any, noise: Any) -> tuple[jax.Array, jax.Array]:
        value, density, volume = _moved(piece, element, u)
        if log_density and not law.base.event_dim:
            moved = jnp.arange(value.size).reshape(value.shape) == element
            value = jnp.where(moved, value, values[name])
        drawn = {**values, name: jnp.where(law.mask, value, 0)}
        for other in followers:
            own = model.law(other, drawn, given)
            drawn[other] = jnp.where(own.mask, _typical(own, noise if other in normal else 0.4), 0)
        density = log_density(drawn) + 0 * density if log_density else density
        return function(drawn).ravel(), density + volume - model.size(normal) * noise**2 / 2

    def along(piece: Piece, element: Any) -> Sweep:
        grid = np.broadcast_arrays(
            np.multiply.outer([1, -1], LADDER)[..., None], _NOISE if normal else _NOISE[:1]
        )
        value, density = jax.vmap(partial(at, piece, element))(*(x.ravel() for x in grid))
        value, density = value.reshape(*grid[0].shape, -1), density.reshape(grid[0].shape)
        if piece.law.discrete:
            return Sweep(value, density, jnp.zeros(value.shape[-1]))
        peak = jnp.maximum(jnp.nanmax(density), log_density(values) if log_density else -jnp.inf)
        pole = _pole(jax.vmap(lambda u: at(piece, element, u, 0.4)), peak)
        return Sweep(value, density + np.log(LADDER)[:, None], pole)

    def every(piece: Piece) -> Sweep:
        size = _size(piece)
        chosen = np.unique(np.linspace(0, size - 1, min(size, elements)).astype(int))
        return jax.lax.map(partial(along, piece), chosen)

    return [every(piece) for piece in pieces(law) if _has_tails(piece.law)]


def divergence(found: Sweep, power: int = 1, borderline: Any = True) -> np.ndarray:
    """E[function ** power] for each result if it is not finite (±inf or NaN), and otherwise 0.

    Leading axes are kept, but for the last of them, which holds the elements. A tail exactly at
    the limit, as Cauchy's is, counts only where `borderline`.
    """
    with np.errstate(all="ignore"):
        value = np.asarray(found.value, float)
        size = power * np.log(np.abs(value))
        density = np.broadcast_to(np.asarray(found.log_density, float)[..., None], size.shape)
        # Take the Gaussian noise that gives the most mass, unless the next one out overflows.
        mass = np.where(np.isfinite(size + density), size + density, -np.inf)
        best = mass.argmax(-2, keepdims=True)
        beyond = np.take_along_axis(size, np.minimum(best + 1, size.shape[-2] - 1), -2)
        value, size, density = (np.take_along_axis(x, best, -2) for x in (value, size, density))
        size = np.where(beyond < np.inf, size, np.where(np.isnan(beyond), np.nan, np.inf))
        value, size, density = (np.moveaxis(x[..., 0, :], -2, 0) for x in (value, size, density))

        usable = (size < np.inf) & np.isfinite(density)
        last = len(LADDER) - 1 - usable[::-1].argmax(0)

        def back(x: np.ndarray, steps: int) -> np.ndarray:
            return np.take_along_axis(x, np.clip(last - steps, 0, len(x) - 1)[None], 0)[0]

        f, p = ([back(x, steps) for steps in range(3)] for x in (size, density))
        slope = (f[0] + p[0] - f[1] - p[1]) / np.log(LADDER[last] / LADDER[last - 1])
        strict = np.reshape(borderline, np.shape(borderline) + (1,) * 3)
        diverges = slope > np.where(strict, -2e-3, 2e-3)
        # Where the function overflows first, what counts is which of the two speeds up more.
        overflows = (back(size, -1) == np.inf) & (f[0] > f[1]) & (f[1] > f[2]) & (f[0] > 20)
        lead = (f[0] - f[1]) / (f[1] - f[2]) / np.abs((p[0] - p[1]) / (p[1] - p[2]))
        diverges = np.where(overflows & (lead > 1.15), True, diverges)
        diverges &= ~(overflows & (lead < 0.87) & ~strict)
        edge = (back(density, -1) == -np.inf) & (p[0] > np.fmax.reduce(density) - _NEGLIGIBLE)
        diverges &= ~edge & (last > 1) & back(usable, 0) & back(usable, 1)
        tails = np.where(diverges, np.sign(back(value, 0)) ** power * np.inf, 0).sum((-3, -2))
        poles = (power * np.asarray(found.pole) > 0.97).any(-2)
        return tails + np.where(poles, np.nan if power % 2 else np.inf, 0)


def extreme_parameters(model: Model, signs: jax.Array) -> dict[str, jax.Array]:
    """Parameters in their priors' tails: `signs` has -1, 0 or 1 for each of their elements."""
    values, used = model.example_values(model.example), 0
    for name in model.parameters:
        law, size = model.law(name, values), model.size([name])
        z = 6.0 * signs[used : used + size].reshape(law.shape)
        value, used = nodes.from_normal(law, z, listed=True), used + size
        if value is not None:
            value = jnp.where((z != 0) & jnp.isfinite(value), value, values[name])
            values[name] = value.astype(values[name].dtype)
    return {name: values[name] for name in model.parameters}


def _has_tails(law: Law) -> bool:
    """Whether it has endless values, and a coordinate that reaches them."""
    if law.discrete:
        return not law.base.has_enumerate_support and not law.base.event_dim
    if law.base.event_dim:
        support = law.base.support
        return support is constraints.simplex or isinstance(support, constraints.independent)
    return law.family.__name__ != "Delta"


def _size(piece: Piece) -> int:
    shape = jax.eval_shape(piece.pick, jnp.zeros(piece.law.shape)).shape
    if piece.law.base.support is constraints.simplex:
        shape = (*shape[:-1], shape[-1] - 1)
    return int(np.prod(shape))


def _typical(law: Law, u: Any) -> jax.Array:
    if law.discrete or not _has_tails((piece := pieces(law)[0]).law):
        return law.example(np.random.default_rng(0))
    if not (piece.law.gaussian() or is_stock(piece.law.base)):
        # Its quartiles would have to be searched for at every point of a sweep.
        return jnp.broadcast_to(law.base.sample(jax.random.key(0)), law.shape)
    return piece.push(_placed(piece.law, lambda shape: jnp.full(shape, u, float))[0])


def _moved(piece: Piece, element: Any, u: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The value with one element at `u`; that entry's log density, and the log of its volume."""
    law = piece.law
    kept = len(jax.eval_shape(piece.pick, jnp.zeros(law.shape)).shape)

    def chosen(shape: tuple[int, ...]) -> jax.Array:
        places = np.arange(np.prod(shape[:kept], dtype=int)).reshape(shape[:kept])
        return jnp.broadcast_to(jnp.expand_dims(places == element, range(kept, len(shape))), shape)

    def coordinate(shape: tuple[int, ...]) -> jax.Array:
        return jnp.where(chosen(shape), u, np.random.default_rng(0).uniform(0.2, 0.6, shape))

    value, density, volume = _placed(law, coordinate)
    if law.base.event_dim:
        # A ray stands for a whole shell, as it does where the contours are ellipses.
        shell = (np.prod(law.base.event_shape) - 1) * jnp.log1p(jnp.abs(u))
        return piece.push(value), density.sum(), volume.sum() + shell * (not law.gaussian())
    density, volume = (
        piece.pick(jnp.where(chosen(law.shape), x, 0)).sum() for x in (density, volume)
    )
    share = jnp.max(jnp.asarray(piece.share))
    return piece.push(value), jnp.where(share > 0, density, jnp.nan), volume


def _placed(law: Law, coordinate: Callable[..., jax.Array]) -> tuple[jax.Array, ...]:
    """The value at `coordinate(shape)`, its log density, and the log of its derivative."""
    if gaussian := law.gaussian():
        u = coordinate(law.shape)
        value = gaussian.link(gaussian.coordinate(u))
        volume = jnp.log(gaussian.variance) / 2 + (jnp.log(value) if gaussian.log else 0)
        return value, -(u**2) / 2 - volume, volume
    if law.base.event_dim:
        transform = transforms.biject_to(law.base.support)
        u = coordinate(transform.inverse_shape(law.shape))
        value = transform(u)
        # A simplex is clipped near its faces.
        volume = transform.log_abs_det_jacobian(u, value)
        clipped = (law.base.support is constraints.simplex) & (jnp.abs(u).max() > 12)
        return value, jnp.where(clipped, jnp.nan, law.base.log_prob(value)), volume
    centre, scale = nodes.frame(law)
    u = centre + jnp.where(law.base.support is constraints.real, scale, 1) * coordinate(law.shape)
    value, volume = stretch(law, u)
    # Next to a bound, rounding moves a point by more than the step that it was meant to take.
    exact = jnp.exp(volume) > 1e4 * jnp.finfo(u.dtype).eps * jnp.abs(value - u * (volume == 0))
    if law.discrete:
        exact, value = (volume >= 0) & (jnp.abs(value) < nodes.MOST_COUNT), jnp.floor(value)
    density = jnp.where(exact & jnp.isfinite(value), law.base.log_prob(value), jnp.nan)
    return value.astype(int if law.discrete else float), density, volume


def _pole(at: Callable[[jax.Array], tuple[jax.Array, jax.Array]], peak: jax.Array) -> jax.Array:
    """Close in on the sharpest peak of the results, and measure how fast they rise there."""

    def zoom(ends: jax.Array, _: Any) -> tuple[jax.Array, Any]:
        t = jnp.linspace(ends[0], ends[1], _ZOOM_POINTS)
        value, density = at(jnp.sinh(t))
        size = jnp.log(jnp.abs(value))
        rise = jnp.minimum(size[2:-2] - size[:-4], size[2:-2] - size[4:])
        i = jnp.nan_to_num(rise, nan=-1, posinf=1e3).max(1).argmax() + 2
        # These two are so far from the peak that its place within a step hardly matters.
        height = size[jnp.array([i - 16, i + 16]).clip(0, len(t) - 1)].mean(0)
        return t[jnp.array([i - 2, i + 2])], (height, density[i])

    heights, densities = jax.lax.scan(zoom, jnp.array([-4.1, 4.2]), length=_ZOOMS)[1]
    order = jnp.diff(heights[2:], axis=0).min(0) / np.log((_ZOOM_POINTS - 1) / 4)
    return jnp.where(jnp.isfinite(order) & (densities[-1] > peak - _NEGLIGIBLE), order, 0)
