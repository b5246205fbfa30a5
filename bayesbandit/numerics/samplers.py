"""Exact samplers that compile quickly and vectorise well.

Each element's draw depends only on the key, its place and its own parameters.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jax.typing import ArrayLike, DTypeLike

from bayesbandit.numerics.batching import stored, whole_block
from bayesbandit.numerics.keys import threefry

# Counters start here, far from those with which JAX splits a Threefry key.
_FIRST_STREAM = np.uint32(2**31)

_SMALL = 2 ** (-23 / 8)

# Giles's single-precision polynomials for erfinv(x) / x, highest power first.
_CENTRE = (2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087)
_CENTRE_LOW = (-0.00125372503, -0.00417768164, 0.246640727, 1.50140941)
_TAIL = (-0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773)
_TAIL_LOW = (-0.0076224613, 0.00943887047, 1.00167406, 2.83297682)


def uniform(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Uniform draws strictly between 0 and 1, in the default float type."""
    place = jax.lax.iota(np.uint32, math.prod(shape))
    return stored(_uniforms(*_words(key), 0, place, jnp.result_type(float))[0]).reshape(shape)


def normal(key: jax.Array, shape: tuple[int, ...] = ()) -> jax.Array:
    """Standard normal draws, in the default float type."""
    return stored(normal_quantile(uniform(key, (math.prod(shape),)))).reshape(shape)


def log_gamma(key: jax.Array, shape_parameter: ArrayLike) -> jax.Array:
    """The logarithm of a Gamma(shape, 1) draw, which stays finite where the draw underflows."""
    value, log_boost = _boosted_gamma(key, shape_parameter)
    return jnp.log(value) + log_boost


def gamma(key: jax.Array, shape_parameter: ArrayLike) -> jax.Array:
    """A Gamma(shape, 1) draw for each element; NaN where the shape is not positive and finite."""
    value, log_boost = _boosted_gamma(key, shape_parameter)
    return value * jnp.exp(log_boost)


def beta(key: jax.Array, a: ArrayLike, b: ArrayLike) -> jax.Array:
    """A Beta(a, b) draw for each element of the broadcast shapes."""
    return _beta(key, jnp.stack(jnp.broadcast_arrays(a, b)))


def dirichlet(key: jax.Array, concentration: ArrayLike) -> jax.Array:
    """A Dirichlet draw along the last axis."""
    value, log_boost = _boosted_gamma(key, concentration)
    weight = value * jnp.exp(log_boost - log_boost.max(-1, keepdims=True))
    return weight / weight.sum(-1, keepdims=True)


def _words(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    words = stored(jax.random.key_data(key))
    return words[0], words[-1]


@partial(jax.jit, static_argnames="dtype", inline=True)
def _uniforms(
    high: jax.Array, low: jax.Array, stream: ArrayLike, place: jax.Array, dtype: DTypeLike
) -> tuple[jax.Array, jax.Array]:
    """Two independent uniforms for each key, stream and place: midpoints of equal cells."""
    counter = _FIRST_STREAM + 2 * jnp.asarray(stream, jnp.uint32)

    def top(word: jax.Array, bits: int) -> jax.Array:
        return (word >> (32 - bits)).astype(jnp.int32).astype(dtype)

    words = threefry((high, low), counter, place)
    if dtype == jnp.float32:
        first, second = ((top(word, 23) + 0.5) * 2.0**-23 for word in words)
    else:
        pairs = zip(words, threefry((high, low), counter + 1, place), strict=True)
        first, second = ((top(x, 26) * 2.0**26 + top(y, 26) + 0.5) * 2.0**-52 for x, y in pairs)
    return first, second


def normal_quantile(u: jax.Array) -> jax.Array:
    """`ndtri`, made quick in float32."""
    if u.dtype != jnp.float32:
        return ndtri(u)
    # The formula behind `lax.erf_inv`, with a plain logarithm and no selection of coefficients.
    w = -jnp.log(4 * u * (1 - u))
    centre = _polynomial(_CENTRE + _CENTRE_LOW, w - 2.5)
    tail = _polynomial(_TAIL + _TAIL_LOW, jnp.sqrt(w) - 3)
    return jnp.where(w < 5, centre, tail) * (math.sqrt(2) * (2 * u - 1))


def _polynomial(coefficients: tuple[float, ...], x: jax.Array) -> jax.Array:
    value = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        value = value * x + coefficient
    return value


@jax.jit
def _boosted_gamma(key: jax.Array, shape: ArrayLike) -> tuple[jax.Array, jax.Array]:
    """A gamma draw as `value * exp(log_boost)`, where only shapes under 1 have a boost."""
    value, log_boost = _from_gammas(key, shape, lambda value, log_boost, _: (value, log_boost))
    return value.reshape(jnp.shape(shape)), log_boost.reshape(jnp.shape(shape))


@jax.jit
def _beta(key: jax.Array, shapes: jax.Array) -> jax.Array:
    def share(value: jax.Array, log_boost: jax.Array, along: int) -> jax.Array:
        (a, b), (log_a, log_b) = (jnp.split(x, 2, along) for x in (value, log_boost))
        return stored(a / (a + b * jnp.exp(log_b - log_a)))

    return stored(_from_gammas(key, shapes, share)).reshape(shapes.shape[1:])


def _from_gammas(key: jax.Array, shape: ArrayLike, finish: Callable[..., Any]) -> Any:
    """`finish(value, log_boost, axis)` of a block's draws, whose flat elements lie on that axis."""
    shape = jnp.asarray(shape, jnp.promote_types(jnp.result_type(shape, float), jnp.float32))

    def of_block(high: jax.Array, low: jax.Array, shape: jax.Array) -> Any:
        # Only the last axis is vectorised, so the longer one goes there.
        along = int(shape.shape[1] > shape.shape[0])
        found = _gammas(high, low, stored(jnp.moveaxis(shape, 1, along)), along)
        return jax.tree.map(lambda x: jnp.moveaxis(x, along, 1), finish(*found, along))

    return whole_block(of_block)(*_words(key), shape.ravel())


def _gammas(
    high: jax.Array, low: jax.Array, shape: jax.Array, along: int
) -> tuple[jax.Array, jax.Array]:
    """Marsaglia and Tsang's rejection method. One axis of `shape` is the runs; the other, `along`.

    It finds a draw's relative distance from the mode in float32, which is several times as quick.
    That is right to about 1e-7 of the draw's spread, however large the shape.
    """
    high, low = jnp.expand_dims(high, along), jnp.expand_dims(low, along)
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3
    spread = jax.lax.rsqrt(d) / 3
    narrow = stored(spread.astype(jnp.float32))

    def uniforms(stream: ArrayLike, dtype: DTypeLike) -> tuple[jax.Array, jax.Array]:
        place = jax.lax.broadcasted_iota(np.uint32, shape.shape, along)
        return _uniforms(high, low, stream, place, dtype)

    def attempt(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        count, kept = state
        first, second = uniforms(count, jnp.float32)
        t = (z := normal_quantile(first)) * narrow
        # The chance of acceptance is exp(z² rest / 3 t²), where rest is log(1 + t) less its cubic
        # Taylor polynomial. Large shapes make t small, and that difference cancels.
        series = t**2 * _polynomial((1 / 9, -1 / 8, 1 / 7, -1 / 6, 1 / 5, -1 / 4), t)
        direct = (jnp.log(1 + t) - t * (1 - t * (1 / 2 - t * (1 / 3)))) / t**2
        accept = second < jnp.exp(z**2 / 3 * jnp.where(jnp.abs(t) < _SMALL, series, direct))
        return count + 1, jnp.where((kept == jnp.inf) & accept, z, kept)

    def log_boost() -> jax.Array:
        power = jnp.maximum(jnp.log(uniforms(0, d.dtype)[0]) / shape, jnp.finfo(d.dtype).min)
        return jnp.where(shape < 1, power, 0)

    waiting = jnp.where((shape > 0) & (shape < jnp.inf), jnp.inf, jnp.nan).astype(jnp.float32)
    _, z = jax.lax.while_loop(
        lambda state: jnp.any(state[1] == jnp.inf), attempt, (jnp.uint32(1), waiting)
    )
    t = z * spread
    value = jnp.where(jnp.abs(t) < _SMALL, d + d * (t * (3 + t * (3 + t))), d * (1 + t) ** 3)
    boost = jax.lax.cond(jnp.any(shape < 1), log_boost, lambda: jnp.zeros_like(d))
    return value, boost
