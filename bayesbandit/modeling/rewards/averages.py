"""Average a function of one round numerically: by quadrature over one site, or else Monte Carlo."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.modeling.forms import Form
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards import nodes
from bayesbandit.numerics.keys import as_key, seed_words

Function = Callable[[Values, Given], jax.Array]

_SPREADS = {1: 2.0, 2: 2.0, 3: 1.5}
_NEGLIGIBLE = 1e-9
_AT_ONCE = 64
"""Points evaluated together, for each particle, action and run."""


def quadrature(model: Model, function: Function, name: str, form: Form) -> Function | None:
    """The average over a site, if each element of the result depends on one element of it."""
    shape = model.sites[name].shape
    result = jax.eval_shape(function, model.zeros(model.drawn), model.example).shape
    if model.size([name]) != 1 and not (form.route == () and result == shape):
        return None
    if not model.inspect(name, lambda law: nodes.rule(law) is not None):
        return None

    def mean(values: Values, given: Given) -> jax.Array:
        law = model.law(name, values, given)
        points, weights = nodes.rule(law)  # type: ignore[misc]
        weights = weights.ravel() if model.size([name]) == 1 else weights

        def term(point: jax.Array, weight: jax.Array) -> jax.Array:
            return _weighted(
                weight, function({**values, name: jnp.where(law.mask, point, 0)}, given)
            )

        return _summed(term, points, weights)

    return mean


def monte_carlo(model: Model, function: Function, names: Sequence[str]) -> Function:
    """The same quasi-random points for every action and parameter, so differences are precise."""
    places: dict[str, slice] = {}
    used = 0
    for name in names:
        if used + (size := model.size([name])) <= nodes.MOST_DIMENSIONS:
            places[name], used = slice(used, used + size), used + size
    roots = {name for name in names if not model.parents[name] & set(names)}
    # In few dimensions, points that are spread more widely and then weighted reach the tails.
    spread = _SPREADS.get(used, 1.0)
    noise = spread * nodes.normal_points(max(used, 1))
    weights = np.exp((noise**2).sum(1) * (spread**-2 - 1) / 2)

    def mean(values: Values, given: Given) -> jax.Array:
        def one(key: jax.Array, noise: jax.Array, weight: jax.Array) -> jax.Array:
            drawn = dict(values)
            for number, name in enumerate(names):
                law, value = model.law(name, drawn, given), None
                if name in places:
                    z = noise[places[name]].reshape(law.shape)
                    value = nodes.from_normal(law, z, listed=name in roots)
                if value is None:
                    value = law.sample(jax.random.fold_in(key, number))
                drawn[name] = jnp.where(law.mask, value, 0)
            return _weighted(weight, function(drawn, given))

        keys = jax.random.split(as_key(seed_words(0)), nodes.POINTS)
        shares = jnp.asarray(weights / weights.sum(), float)
        return _summed(one, keys, jnp.asarray(noise, float), shares)

    return mean


def _weighted(weight: jax.Array, value: jax.Array) -> jax.Array:
    """Far out in a tail a function may overflow although its mean, checked elsewhere, exists."""
    lost = (weight == 0) | ((weight < _NEGLIGIBLE) & ~jnp.isfinite(value))
    return weight * jnp.where(lost, 0, value)


def _summed(function: Callable[..., jax.Array], *stacked: jax.Array) -> jax.Array:
    batches = [x.reshape(-1, _AT_ONCE, *x.shape[1:]) for x in stacked]
    return jax.lax.map(lambda batch: jax.vmap(function)(*batch).sum(0), batches).sum(0)
