"""Sequential Monte Carlo over a few parameters, with the others integrated out."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import IMPOSSIBLE, Moments, Part, Posterior, Score
from bayesbandit.inference.collapsed.moves import Particle, temper
from bayesbandit.inference.collapsed.proof import given
from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.coordinates import Coordinates, Position
from bayesbandit.inference.sampled.table import RecordTable, Span
from bayesbandit.inference.sampled.tempering import effective_size, log_mean, resample
from bayesbandit.inference.scores import KnownMean, SampledScores, ScoreLaw
from bayesbandit.modeling.forms import analyse, tracked
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.batching import rarely
from bayesbandit.numerics.trees import either, take

_DEPLETED, _LOST = 0.6, 0.2
"""Under the first share of effective particles they move, and under the second they start anew."""
_FIRST_RESTART, _GROWTH = 8.0, 4
_CHUNK, _SCORE_DRAWS = 32, 1024


class CollapsedState(NamedTuple):
    """Weighted particles, and the rows that their moves need."""

    particles: Particle
    log_weight: jax.Array
    """The mean of the weights estimates the evidence."""
    settled: jax.Array
    """The weight of the rows when the particles last came from the prior."""
    table: RecordTable
    counts: dict[str, jax.Array]


class Collapsed(Posterior):
    """Each particle carries the exact posterior of the other parameters, and is weighed by the
    evidence for it. At any point, that is likelihood times prior over posterior."""

    name, method = "SMC", "sampled"

    def __init__(self, model: Model, part: Part, inner: Posterior) -> None:
        super().__init__(model, part)
        self.inner = inner
        sampled = tuple(x for x in part.parameters if x not in inner.part.parameters)
        self._coordinates = Coordinates(model, sampled)
        self._likelihood = Likelihood(model, part.sites)
        self.advice = {k: text for k, text in troubles.SMC_ADVICE.items() if k != troubles.ROUGH}
        blank = jax.eval_shape(lambda: inner.init(None))  # type: ignore[arg-type]
        self._each = sum(x.size for x in jax.tree.leaves(blank))
        self.count = 1024 if self._each <= 128 else 256 if self._each <= 5000 else 128

    def init(self, key: jax.Array, rows: int = 0) -> CollapsedState:
        particles = jax.vmap(lambda real: self._fitted(real, None))(self._drawn(key))
        table, counts = RecordTable.for_rows(self.model, rows), troubles.no_troubles(self.advice)
        return CollapsedState(particles, jnp.zeros(self.count), jnp.zeros(()), table, counts)

    def update(self, key: jax.Array, state: CollapsedState, rows: Row, fade: Any = None) -> Any:
        records, kept = rows._replace(weight=None), 1 if fade is None else 1 - fade
        table = state.table.fade(fade).merge(records, rows.weight)
        data = jax.tree.map(jnp.asarray, (records, rows.weight))
        new = jax.vmap(lambda particle: self._advanced(particle, data, kept))(state.particles)
        gain = new.evidence - state.particles.evidence
        undefined = jnp.where(jnp.isfinite(gain), 0, jax.nn.softmax(state.log_weight)).sum()
        log_weight = state.log_weight + jnp.where(jnp.isfinite(gain), gain, -jnp.inf)
        share, total = effective_size(log_weight) / self.count, table.weight.sum()
        afresh = (share < _LOST) | (total >= jnp.maximum(_GROWTH * state.settled, _FIRST_RESTART))
        start = new, log_weight, dict.fromkeys(self.advice, jnp.array(False))
        moving = afresh | (share < _DEPLETED)
        new, log_weight, met = rarely(moving, self._move, start, key, table, afresh, state[:2])
        met[troubles.NON_FINITE] = ~met[IMPOSSIBLE] & (undefined > 0.05)
        table = table._replace(weight=jnp.where(met[IMPOSSIBLE], state.table.weight, table.weight))
        settled = jnp.where(afresh, total, kept * state.settled)
        return CollapsedState(new, log_weight, settled, table, troubles.counted(state.counts, met))

    def sample(self, key: jax.Array, state: CollapsedState) -> dict[str, jax.Array]:
        first, second = jax.random.split(key)
        return self._completed(
            second, take(state.particles, resample(first, state.log_weight, 1)[0])
        )

    def draws(self, key: jax.Array, state: CollapsedState, count: int) -> dict[str, jax.Array]:
        keys = jax.random.split(key, 3)
        places = jax.random.permutation(keys[0], resample(keys[1], state.log_weight, count))
        batches = -(-count // self.count)
        grid = jnp.arange(batches * min(count, self.count)).reshape(batches, -1) % count
        one = jax.vmap(lambda key, place: self._completed(key, take(state.particles, place)))
        values = jax.lax.map(
            lambda x: one(*x), (jax.random.split(keys[2], grid.shape), places[grid])
        )
        return {name: x.reshape(grid.size, *x.shape[2:])[:count] for name, x in values.items()}

    def moments(self, state: CollapsedState) -> Moments:
        means, stds = jax.vmap(self._moments)(state.particles)
        mean = {name: _average(state, x) for name, x in means.items()}
        squares = {name: x**2 + (means[name] - mean[name]) ** 2 for name, x in stds.items()}
        return mean, {name: _average(state, x) ** 0.5 for name, x in squares.items()}

    def scores(self, key: jax.Array, state: CollapsedState, score: Score) -> ScoreLaw:
        def draws() -> tuple[jax.Array, jax.Array]:
            keys = jax.random.split(key, (repeats := _SCORE_DRAWS // self.count, self.count))
            one = jax.vmap(lambda key, particle: score(self._completed(key, particle)))
            scores = jax.vmap(one, (0, None))(keys, state.particles)
            shares = jax.nn.softmax(jnp.tile(state.log_weight, repeats))
            return scores.reshape(len(shares), -1), shares

        def mean() -> jax.Array:
            return _average(state, jax.vmap(lambda x: score(self._moments(x)[0]))(state.particles))

        seeds = {name: tracked(name) for name in self.inner.part.parameters}
        linear = analyse(score, self.model.zeros(self.part.parameters), seeds).linear
        law = SampledScores(draws)
        return KnownMean(mean, law, rough=True) if linear else law

    def log_evidence(self, state: CollapsedState, key: jax.Array | None = None) -> jax.Array:
        return log_mean(state.log_weight)

    def troubles(self, state: CollapsedState) -> dict[str, jax.Array]:
        return dict(state.counts)

    def footprint(self, rows: int) -> int:
        outcomes = self.model.size(self.model.outcomes)
        return 4 * self.count * (self._each + _CHUNK * outcomes) + rows * (8 + 2 * outcomes)

    def reserve(self, state: CollapsedState, rows: int) -> CollapsedState:
        return state._replace(table=state.table.reserve(rows))

    def batch_size(self, count: int) -> int:
        return 256 if count <= 1024 else 16384

    def _drawn(self, key: jax.Array) -> jax.Array:
        return jax.vmap(self._coordinates.draw)(jax.random.split(key, self.count)).real

    def _placed(self, real: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
        coordinates = self._coordinates
        return coordinates.place(Position(real, jnp.zeros(0, int)), coordinates.non_centred())

    def _completed(self, key: jax.Array, particle: Particle) -> dict[str, jax.Array]:
        known = self._placed(particle.real)[0]
        return known | given(self.inner, known).sample(key, particle.state)

    def _moments(self, particle: Particle) -> Moments:
        known = self._placed(particle.real)[0]
        mean, std = given(self.inner, known).moments(particle.state)
        return known | mean, jax.tree.map(jnp.zeros_like, known) | std

    def _fitted(self, real: jax.Array, data: Any) -> Particle:
        """A particle from all the rows. Its reference point is central, so that little cancels."""
        known, log_prior = self._placed(real)
        inner = given(self.inner, known)
        state = inner.init(None) if data is None else self._sums(inner, data)
        centre = inner.centre(state)
        fit = jnp.zeros(()) if data is None else self._fit(known | centre, data)
        return _weighed(inner, real, log_prior, state, centre, fit)

    def _advanced(self, old: Particle, data: Any, kept: Any) -> Particle:
        known = self._placed(old.real)[0]
        inner = given(self.inner, known)
        state = jax.tree.map(lambda a, b: kept * a + b, old.state, self._sums(inner, data))
        fit = kept * old.fit + self._fit(known | old.reference, data)
        return _weighed(inner, old.real, old.log_prior, state, old.reference, fit)

    def _sums(self, inner: Any, data: Any) -> Any:
        blank = inner.init(None)
        return _total(
            lambda rows, w: inner.update(None, blank, rows._replace(weight=w)), blank, data
        )

    def _fit(self, values: dict[str, jax.Array], data: Any) -> jax.Array:
        def term(rows: Row, weight: jax.Array) -> jax.Array:
            return self._likelihood.total(values, rows._replace(weight=weight))

        return _total(term, jnp.zeros(()), data)

    @cached_property
    def _move(self) -> Any:
        def move(start: Any, key: jax.Array, table: RecordTable, afresh: Any, before: Any) -> Any:
            first, second = jax.random.split(key)
            fit = jax.vmap(lambda real: self._fitted(real, (table.records, table.weight)))
            *new, met = temper(second, fit, start[0], start[1], self._drawn(first), afresh)
            new = either(met[IMPOSSIBLE], before, tuple(new))
            return *new, start[2] | met

        return jax.jit(move)


def _weighed(inner: Any, real: Any, log_prior: Any, state: Any, point: Any, fit: Any) -> Particle:
    evidence = fit + inner.log_prob(inner.init(None), point) - inner.log_prob(state, point)
    evidence = jnp.where(jnp.isfinite(evidence), evidence, -jnp.inf)
    return Particle(real, log_prior, state, point, fit, evidence)


def _total(term: Any, zero: Any, data: Any) -> Any:
    records, weight = data
    if len(weight) == 1:
        return term(records, weight)
    return Span.of(weight).total(term, zero, min(_CHUNK, len(weight)), records, weight)


def _average(state: CollapsedState, values: jax.Array) -> jax.Array:
    shares = jax.nn.softmax(state.log_weight).reshape(-1, *[1] * (values.ndim - 1))
    return jnp.where(shares > 0, shares * values, 0).sum(0)
