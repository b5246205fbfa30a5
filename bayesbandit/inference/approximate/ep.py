"""Expectation propagation: a filter step for each row, and now and then a refit on all of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.data.sparse import SparseRow
from bayesbandit.inference.approximate.dense import dense_covariance
from bayesbandit.inference.approximate.predictor import Predictor
from bayesbandit.inference.approximate.records import (
    AGE,
    GROUP,
    KNOWN,
    WEIGHT,
    Archive,
    RecordBuffer,
    log_predictive,
    site_of,
)
from bayesbandit.inference.approximate.scores import PredictorScores, follows_predictor, reward_of
from bayesbandit.inference.approximate.sparse import Diagonal
from bayesbandit.inference.base import IMPOSSIBLE, Cost, Part, Score, pad
from bayesbandit.inference.gaussian import Gaussian, Proof
from bayesbandit.inference.scores import SampledScores, ScoreLaw
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.rewards.scores import RoundScores
from bayesbandit.numerics.batching import COMPILER_OPTIONS, rarely
from bayesbandit.numerics.trees import take

_UNCONVERGED = "unconverged_refits"
_FIRST_REFIT, _SPENT = 8.0, 1e-3
_LARGEST = 1e15
_CHUNK, _PAGE, _STAGE = 256, 2048, 7


@dataclass(frozen=True)
class EP:
    """Expectation propagation: a normal approximation, at a level cost however long the log.

    It needs Gaussian priors, and one outcome whose likelihood is log-concave in one affine
    predictor, as in logistic, probit, Poisson, binomial and censored normal regression.
    """


class Meter(NamedTuple):
    """What says when to refit. A state keeps it as one vector."""

    settled: Any
    """The weight of the rows in the last fit."""
    added: Any
    age: Any
    due: Any
    failures: Any
    overflows: Any


class EPState(NamedTuple):
    """From `step`, `fit` is only its change, and `records` holds only the new one."""

    fit: Any
    meter: Any
    records: Any


class Propagation(Gaussian):
    """It refits when the rows have grown by a share, or a mean has moved by one deviation."""

    name, cost = "EP", Cost.FILTER
    advice: Mapping[str, str] = {
        _UNCONVERGED: "Expectation propagation did not converge. Standardise the features, narrow "
        "the prior, or use inference='mcmc'.",
        IMPOSSIBLE: f"A feature is over {_LARGEST:g}, which would overflow. Check the context.",
    }

    def __init__(self, model: Model, part: Part, forgets: bool) -> None:
        self.predictor = predictor = Predictor(model, part)
        sparse = isinstance(model.example.context, SparseRow)
        super().__init__(model, part, Proof({}, "" if sparse else "outcomes combine parameters"))
        self.covariance = Diagonal(predictor) if sparse else dense_covariance(predictor)
        self._forgets, self._direct = forgets, follows_predictor(predictor)
        known = jax.eval_shape(predictor.known, model.example).size
        self._width = KNOWN + known + self.covariance.width

    def init(self, key: jax.Array, rows: int = 0) -> EPState:
        records: Any = Archive()
        if rows:
            records = RecordBuffer(jnp.zeros((rows, self._width)), jnp.zeros((), int))
        return EPState(self.covariance.prior(self._forgets), jnp.zeros(len(Meter._fields)), records)

    def mean(self, state: EPState) -> jax.Array:
        return self.covariance.mean(state.fit)

    def colour(self, state: EPState, noise: jax.Array) -> jax.Array:
        return self.covariance.colour(state.fit, noise)

    def variances(self, state: Any, slope: Callable[[jax.Array], Any], single: bool) -> Any:
        if single and not self.proof.obstacle:
            return jax.tree.map(jnp.square, slope(self.colour(state, jnp.ones(self.size))))
        return super().variances(state, slope, single)

    def update(self, key: jax.Array, state: EPState, rows: Row, fade: Any = None) -> EPState:
        fit, meter = self._faded(state.fit, state.meter, fade)
        new = jax.vmap(self._record)(rows).at[:, AGE].set(Meter(*meter).age)
        meter, new = self._screened(meter, new)
        (fit, meter), kept = self._filter_all(fit, meter, new, len(new)), state.records.plus(new)

        def refit(old: Any, records: jax.Array) -> Any:
            fit, failed = self.covariance.refit(
                old[0], [records], Meter(*old[1]).age, jax.lax.while_loop
            )
            return fit, _restarted(old[1], failed)

        fit, meter = rarely(Meter(*meter).due > 0, refit, (fit, meter), kept.records)
        return EPState(fit, meter, kept)

    def step(self, key: jax.Array, state: EPState, rows: Row, fade: Any = None) -> EPState:
        fit, meter = self._faded(state.fit, state.meter, fade)
        record = self._record(take(rows, 0)).at[AGE].set(Meter(*meter).age)
        meter, [record] = self._screened(meter, record[None])
        change, meter = self._filter(fit, meter, record)
        return EPState(change, meter, jnp.append(record, Meter(*meter).due))

    def settle(self, state: EPState, step: EPState) -> tuple[EPState, bool]:
        numbers = np.array(step.records)
        records = state.records.plus(numbers[None, :-1]) if numbers[WEIGHT] else state.records
        state = EPState(self.covariance.settled(state.fit, step.fit), step.meter, records)
        return (self._refitted(state), True) if numbers[-1] else (state, False)

    def absorb(self, key: jax.Array, state: EPState, rows: Row, fade: Any = None) -> EPState:
        if fade is not None:
            fit, meter = self._fade(state.fit, state.meter, fade)
            state = EPState(fit, meter, state.records)
        count, size = len(rows.weight), _CHUNK if len(rows.weight) <= 16 * _CHUNK else 16 * _CHUNK
        chunks = (pad(take(rows, slice(i, i + size)), size) for i in range(0, count, size))
        new = np.concatenate([np.zeros((0, self._width)), *map(self._records, chunks)])
        new[:, AGE] = Meter(*np.asarray(state.meter)).age
        if not (np.abs(new[:, KNOWN:]) < _LARGEST).all():
            return state._replace(meter=self._screened(state.meter, new)[0])
        return self._added(state, new[new[:, WEIGHT] > 0])

    def saved(self, state: EPState) -> EPState:
        return state._replace(records=state.records.records(self._width))

    def restored(self, saved: EPState) -> EPState:
        return EPState(
            jax.device_put(saved.fit), jax.device_put(saved.meter), Archive(saved.records)
        )

    def scores(self, key: jax.Array, state: EPState, score: Score) -> ScoreLaw:
        if (givens := self._givens(score)) is None:
            return super().scores(key, state, score)
        rows = jax.vmap(self.covariance.row)(givens)
        moments = jax.vmap(partial(self.covariance.marginal, state.fit))(*rows)
        sampled = SampledScores(lambda: (self.score_draws(key, state, score, 256), None))
        return PredictorScores(self._rewards(givens), *moments, self.predictor.exponential, sampled)

    def score_draws(
        self, key: jax.Array, state: EPState, score: Score, count: int | None, scale: float = 1
    ) -> jax.Array:
        if (givens := self._givens(score)) is None:
            return super().score_draws(key, state, score, count, scale)
        rows = jax.vmap(self.covariance.row)(givens)
        mean, deviations = self.covariance.deviations(key, state.fit, rows, count or 1)
        draws = jax.vmap(self._rewards(givens))(mean + scale * deviations)
        return draws if count else draws[0]

    def evidence_after(
        self, before: jax.Array, old: EPState, new: Any, rows: Row, kept: Any
    ) -> jax.Array:
        """Adds each row's predictive probability, under a filter from the last state."""
        if self._forgets or self.model.contexts.sparse:
            raise ModelError(
                "Expectation propagation gives no evidence under a half-life, or with hashed words."
            )
        records = jax.vmap(self._record)(rows)

        def one(i: Any, carry: Any) -> Any:
            fit, record = carry[0], records[i]
            row = record[GROUP].astype(int), record[-self.covariance.width :]
            cavity = self.covariance.marginal(fit, *row)
            site = site_of(self.predictor, record, record[WEIGHT], *cavity)
            change = self.covariance.filtered(fit, *row, site)[0]
            gain = log_predictive(self.predictor, record, *cavity, site)
            return self.covariance.changed(fit, change), carry[1] + gain

        return jax.lax.fori_loop(0, len(records), one, (old.fit, before))[1]

    def troubles(self, state: EPState) -> dict[str, jax.Array]:
        meter = Meter(*state.meter.astype(int))
        return {_UNCONVERGED: meter.failures, IMPOSSIBLE: meter.overflows}

    def footprint(self, rows: int) -> int:
        return 6 * self.covariance.size + rows * self._width

    def _givens(self, score: Score) -> Given | None:
        """A round of each action, if the scores are just their expected rewards."""
        if not (self._direct and isinstance(score, RoundScores)):
            return None
        if (actions := self.model.actions.encoding.each(score.items)) is None:
            return None
        return jax.vmap(lambda action: Given(action, score.context))(actions)

    def _rewards(self, givens: Given) -> Callable[[jax.Array], jax.Array]:
        return partial(jax.vmap(partial(reward_of, self.predictor)), givens)

    def _record(self, row: Row) -> jax.Array:
        name, (group, features) = self.predictor.name, self.covariance.row(row.given)
        first = jnp.array([row.weight * row.seen[name], 0, row.y[name], group], float)
        record = jnp.concatenate([first, self.predictor.known(row.given), features])
        return jnp.where(record[WEIGHT] > 0, record, 0)

    def _screened(self, meter: Any, records: Any) -> tuple[jax.Array, jax.Array]:
        """Count the records that would overflow the arithmetic, and blank them."""
        sound = (jnp.abs(records[:, KNOWN:]) < _LARGEST).all(1, keepdims=True)
        return jnp.asarray(meter).at[-1].add((~sound).sum()), jnp.where(sound, records, 0)

    def _has_grown(self, meter: Meter) -> Any:
        enough = meter.settled + meter.added >= _FIRST_REFIT
        return enough & (meter.added >= self.covariance.growth * meter.settled)

    def _faded(self, fit: Any, vector: jax.Array, fade: Any) -> tuple[Any, jax.Array]:
        if fade is None:
            return fit, vector
        settled, added, age, due, *counts = vector
        age -= jnp.maximum(jnp.log1p(-fade), -50)
        fit, stale = self.covariance.faded(fit, age)
        return fit, jnp.stack([settled * (1 - fade), added, age, jnp.maximum(due, stale), *counts])

    def _filter(self, fit: Any, vector: jax.Array, record: jax.Array) -> tuple[Any, jax.Array]:
        meter, row = Meter(*vector), (record[GROUP].astype(int), record[-self.covariance.width :])
        site = site_of(self.predictor, record, record[WEIGHT], *self.covariance.marginal(fit, *row))
        change, far = self.covariance.filtered(fit, *row, site)
        meter = meter._replace(added=meter.added + record[WEIGHT])
        alone = meter.settled + meter.added <= 1  # The filter has then matched its moments.
        due = (meter.due > 0) | self._has_grown(meter) | (far & (record[WEIGHT] > 0) & ~alone)
        return change, jnp.stack(meter._replace(due=due.astype(float)))

    def _filter_all(self, fit: Any, meter: jax.Array, records: jax.Array, count: Any) -> Any:
        def one(i: Any, carry: Any) -> Any:
            change, meter = self._filter(carry[0], carry[1], records[i])
            return self.covariance.changed(carry[0], change), meter

        return jax.lax.fori_loop(0, count, one, (fit, meter))

    def _added(self, state: EPState, new: np.ndarray, retry: bool = True) -> EPState:
        """Rows go in shuffled, since a filter that meets all the failures first goes astray."""
        new, *heavy = _by_degrees(np.random.default_rng(0).permutation(new))
        meter = Meter(*np.asarray(state.meter))
        many = self._has_grown(meter._replace(added=meter.added + new[:, WEIGHT].sum()))
        for start in range(0, _CHUNK if many else max(len(new), 1), _CHUNK):
            some = new[start : start + _CHUNK]
            fit, meter = self._filter_chunk(*state[:2], _padded(some, _CHUNK), len(some))
            state = EPState(fit, meter, state.records.plus(some))
            if Meter(*np.asarray(meter)).due:
                if many or start + _CHUNK >= len(new):
                    state = self._refitted(state, retry)
                break
        # A refit is due anyway, and needs no filter if each stage starts near enough to its end.
        stages, start = list[np.ndarray](), start + _CHUNK
        while start < len(new):
            size = _STAGE * max(start, int(Meter(*np.asarray(state.meter)).settled))
            stages, start = [*stages, new[start : start + size]], start + size
        for some in stages + heavy:
            meter = Meter(*np.asarray(state.meter))
            vector = np.array(meter._replace(added=meter.added + some[:, WEIGHT].sum()))
            state = self._refitted(EPState(state.fit, vector, state.records.plus(some)), retry)
        return state

    def _refitted(self, state: EPState, retry: bool = True) -> EPState:
        """Sweeps that start too far away may not converge. Then all is learnt again, by stages."""
        records, meter = state.records.records(self._width), Meter(*np.asarray(state.meter))
        if meter.age:
            left = np.exp(records[:, AGE] - meter.age) * np.maximum(records[:, WEIGHT], 1)
            records = records[left > _SPENT]
        order = np.random.default_rng(0).permutation(len(records))
        starts = range(0, max(len(order), 1), _PAGE)
        pages = [jax.device_put(_padded(records[order[i : i + _PAGE]], _PAGE)) for i in starts]
        fit, failed = self.covariance.refit(state.fit, pages, jax.device_put(meter.age), _while)
        if retry and failed:
            blank = np.array(Meter(0, 0, meter.age, 0, 0, 0))
            start = EPState(self.covariance.prior(self._forgets), blank, Archive())
            fit = self._added(start, records, False).fit
            return self._refitted(EPState(fit, state.meter, Archive(records)), False)
        return EPState(fit, jax.jit(_restarted)(state.meter, failed), Archive(records))

    @cached_property
    def _records(self) -> Callable[[Row], jax.Array]:
        return jax.jit(jax.vmap(self._record))

    @cached_property
    def _fade(self) -> Callable[..., Any]:
        return jax.jit(self._faded)

    @cached_property
    def _filter_chunk(self) -> Callable[..., Any]:
        return jax.jit(self._filter_all, compiler_options=COMPILER_OPTIONS)


def _restarted(vector: jax.Array, failed: Any) -> jax.Array:
    settled, added, age, _, failures, overflows = vector
    return jnp.array([settled + added, 0, age, 0, failures + failed, overflows])


def _by_degrees(records: np.ndarray) -> list[np.ndarray]:
    """Rows that stand for many are split into stages. In the first, no weight is over 1."""
    heavy = records[:, WEIGHT] > 1
    if not heavy.any():
        return [records]
    count = int(np.ceil(np.log(records[:, WEIGHT].max()) / np.log(_STAGE + 1)))
    stages = [records[heavy] if place else records.copy() for place in range(count + 1)]
    shares = np.diff(float(_STAGE + 1) ** np.arange(-count, 1), prepend=0)
    stages[0][heavy, WEIGHT] *= shares[0]
    for stage, share in zip(stages[1:], shares[1:], strict=True):
        stage[:, WEIGHT] *= share
    return stages


def _padded(records: np.ndarray, size: int) -> np.ndarray:
    return np.concatenate([records, np.zeros((size - len(records), records.shape[1]))])


def _while(going: Callable[[Any], Any], body: Callable[[Any], Any], carry: Any) -> Any:
    while going(carry):
        carry = body(carry)
    return carry
