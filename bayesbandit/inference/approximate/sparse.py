"""EP with independent weights, whose work grows with a row's non-zero features only."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.approximate.covariance import Covariance, Loop, root_of
from bayesbandit.inference.approximate.lookups import Lookups
from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.approximate.records import AGE, WEIGHT, site_of
from bayesbandit.modeling.program import Given
from bayesbandit.numerics import samplers
from bayesbandit.numerics.versioned import Versioned

_SWEEPS, _FADE_STEP = 4, 0.1
_UNLIKELY, _HARMLESS = 4.0, 0.01
"""In deviations: a streak that chance does not explain, and an error in an outcome's mean."""


class Streak(NamedTuple):
    """Sums over the latest standardised residuals, since they last failed to lean one way."""

    total: Any
    absolute: Any
    squares: Any
    count: Any


class SparseFit(NamedTuple):
    """A state."""

    table: Versioned
    """For each weight and one spare, the precision and the shift that the rows give it."""
    age: jax.Array
    """That of the last fit."""
    weight: jax.Array
    """That of the rows in the last fit."""
    streak: jax.Array


class Diagonal(Covariance):
    """A row's features are the places of the weights that it uses, and then their slopes."""

    description = "it keeps each weight's variance, and leaves out every covariance between weights"
    growth = 0.25

    def __init__(self, predictor: Predictor) -> None:
        super().__init__(predictor)
        self._lookups = Lookups(predictor)
        predictor.offset, self.width = self._lookups.offset, 2 * self._lookups.count  # type: ignore[method-assign]
        self.size = 2 * (predictor.model.size(predictor.parameters) + 1)
        self._sweep = jax.jit(self._traced_sweep, donate_argnums=(0, 1))

    def row(self, given: Given) -> tuple[Any, jax.Array]:
        return 0, self._lookups.row(given)

    def prior(self, forgets: bool) -> SparseFit:
        return _fitted(jnp.zeros((self.size // 2, 2)), jnp.zeros(()), jnp.zeros(()))

    def marginal(self, state: Any, group: Any, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        places, slopes = _split(features)
        return _marginal(state.table.array[places], slopes)

    def deviations(self, key: jax.Array, state: SparseFit, rows: Any, count: int) -> Any:
        places, slopes = _split(rows[1])
        mean, variance = _moments(state.table.array[places])
        shared = (places[:, None] == places) * slopes[:, None] * (slopes * variance)
        noise = samplers.normal(key, (count, len(places)))
        return (slopes * mean).sum(1), noise @ root_of(shared.sum(2)).T

    def filtered(self, state: SparseFit, group: Any, features: Any, site: Any) -> tuple[Any, Any]:
        """Without covariances, each of a row's weights takes the whole step, so the filter follows
        the latest rows too closely. That is noise while outcomes come mixed, and a bias after a
        streak of like ones, as when decisions expire. So a streak calls for a refit.
        """
        places, slopes = _split(features)
        old = state.table.array[places]
        streak = _extended(Streak(*state.streak), site, *_marginal(old, slopes))
        unlikely = streak.total**2 > _UNLIKELY**2 * jnp.maximum(streak.squares, streak.count)
        harmful = jnp.abs(streak.total) * (slopes != 0).sum() > _HARMLESS * state.weight
        return (places, old + _messages(old, slopes, site), jnp.stack(streak)), unlikely & harmful

    def faded(self, state: SparseFit, age: jax.Array) -> tuple[SparseFit, Any]:
        return state, age - state.age >= _FADE_STEP

    def changed(self, state: SparseFit, change: Any) -> SparseFit:
        places, entries, streak = change
        table = Versioned(state.table.array.at[places].set(entries))
        return state._replace(table=table, streak=streak)

    def settled(self, state: SparseFit, change: Any) -> SparseFit:
        table = state.table.with_rows(*map(np.asarray, change[:2]))
        return state._replace(table=table, streak=change[2])

    def refit(self, state: SparseFit, pages: list[jax.Array], age: Any, loop: Loop) -> Any:
        """Row by row, from the prior: in parallel, features that go together would overshoot."""

        def sweep(carry: Any) -> Any:
            count, table, new = carry[0], carry[1], []
            for page, old in zip(pages, carry[2], strict=True):
                table, own = self._sweep(table, old, page, age)
                new.append(own)
            return count + 1, table, new

        blanks = [jnp.zeros((len(page), self.width // 2, 2)) for page in pages]
        start = 0, jnp.zeros((self.size // 2, 2)), blanks
        weight = sum(_weight(page, age) for page in pages)
        return _fitted(loop(lambda x: x[0] < _SWEEPS, sweep, start)[1], age, weight), False

    def mean(self, state: SparseFit) -> jax.Array:
        return _moments(state.table.array[:-1])[0]

    def colour(self, state: SparseFit, noise: jax.Array) -> jax.Array:
        return noise * _moments(state.table.array[:-1])[1] ** 0.5

    def _traced_sweep(self, table: Any, messages: Any, page: jax.Array, age: Any) -> Any:
        def one(i: jax.Array, carry: Any) -> Any:
            record, (table, messages) = page[i], carry
            places, slopes = _split(record[-self.width :])
            cavity = table[places] - messages[i]
            match = partial(
                site_of, self.predictor, record, record[WEIGHT] * jnp.exp(record[AGE] - age)
            )
            new = _messages(cavity, slopes, match(*_marginal(cavity, slopes)))
            return table.at[places].set(cavity + new), messages.at[i].set(new)

        return jax.lax.fori_loop(0, (page[:, WEIGHT] > 0).sum(), one, (table, messages))


def _fitted(table: jax.Array, age: Any, weight: Any) -> SparseFit:
    return SparseFit(Versioned(table), age, weight, jnp.zeros(len(Streak._fields)))


@jax.jit
def _weight(page: jax.Array, age: Any) -> jax.Array:
    return page[:, WEIGHT] @ jnp.exp(page[:, AGE] - age)


def _extended(streak: Streak, site: Any, mean: jax.Array, variance: jax.Array) -> Streak:
    """With one more row, or else begun again from it."""
    real = site[0] > 0
    residual = (site[1] - site[0] * mean) / jnp.sqrt(site[0] * (1 + site[0] * variance))
    own = jnp.where(real, jnp.array([residual, jnp.abs(residual), residual**2, 1]), 0)
    longer = jnp.stack(streak) + own
    return Streak(*jnp.where(2 * jnp.abs(longer[0]) >= longer[1], longer, own))


def _split(features: jax.Array) -> tuple[jax.Array, jax.Array]:
    places, slopes = jnp.split(features, 2, -1)
    return places.astype(int), slopes


def _moments(entries: jax.Array) -> tuple[jax.Array, jax.Array]:
    variance = 1 / (1 + entries[..., 0])
    return entries[..., 1] * variance, variance


def _marginal(entries: jax.Array, slopes: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, variance = _moments(entries)
    return slopes @ mean, slopes**2 @ variance


def _messages(entries: jax.Array, slopes: jax.Array, site: Any) -> jax.Array:
    """What a site tells each weight, with the others averaged out."""
    (mean, variance), (centre, spread) = _moments(entries), _marginal(entries, slopes)
    growth = 1 + site[0] * jnp.maximum(spread - slopes**2 * variance, 0)
    shift = slopes * (site[1] - site[0] * (centre - slopes * mean))
    return jnp.stack([slopes**2 * site[0], shift], 1) / growth[:, None]
