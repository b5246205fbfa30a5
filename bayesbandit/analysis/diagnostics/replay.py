"""Replay a log, and rank each outcome among predictions made from the rows before it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import rankdata

from bayesbandit.core.compiling import jit
from bayesbandit.export.pointwise import Unscaled, likelihood_of, scaled_sites
from bayesbandit.export.rows import Rounds
from bayesbandit.inference.base import Cost, pad
from bayesbandit.inference.choice import choose
from bayesbandit.modeling.model import Row
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.trees import take
from bayesbandit.problem import Problem

POOL = 64
"""An outcome and its predictions. Under the right model, each is as likely to be the real one."""
REMOTE = 1.75
"""A reach of about four standard deviations, if the noise is normal."""
MOST_JUDGED = 20_000
_MOST_DRAWN, _MOST_KEPT = 2**28, 2**24


class Ranks(NamedTuple):
    """Where each member of a pool lies among the rest, entry by entry. Member 0 is real."""

    cells: np.ndarray
    """(rounds, POOL, entries): `low * (POOL + 1) + high`, for a value that with its ties spans
    those two of POOL steps. 0 if the entry was not seen."""
    reach: np.ndarray
    """(rounds, entries): the real value's distance from the predictions' mean, as a multiple of
    the farthest prediction's on that side. Ranks cannot tell 1.1 from 100."""
    remote: np.ndarray
    """(rounds, POOL): how many of each member's entries have a reach over REMOTE."""
    streams: np.ndarray
    """(rounds, entries): the same number for the same element of the same arm, or the same edge."""
    possible: int
    """How many streams there could have been."""
    rows: np.ndarray
    """The number of outcomes up to and including each round that was judged."""


class Fit(NamedTuple):
    """The judged rounds among predictions from one draw of the posterior of the whole log.

    Under the right model, such a draw and the log have the joint law of the true parameters and the
    log. So these ranks are uniform too. Unlike `Ranks`, they owe nothing to the order of the rows.
    """

    cells: np.ndarray
    """As in `Ranks`."""
    excess: np.ndarray
    """(rounds, entries): the real value less the predictions' mean."""
    variance: np.ndarray
    interquartile: np.ndarray
    """(rounds, entries): two measures of the predictions' spread."""
    expected: np.ndarray
    """(rounds,): the mean of other predictions, which are not in the pool."""
    given: Given


class Replay:
    """Compiled once for a problem. `counted` rounds are many Bernoulli trials each."""

    def __init__(self, problem: Problem, counted: bool, width: int) -> None:
        self.problem, self.model, self.counted, self.width = problem, problem.traced, counted, width
        # Refitting NUTS after every row would take hours, and particles have the same target.
        # A tempered posterior's predictions would fail the tests even if the model were right.
        anew = problem.posterior.cost == Cost.REFIT or scaled_sites(self.model)
        self.posterior = (
            choose(Unscaled(self.model), "auto", bool(problem.half_life))[0]
            if anew
            else problem.posterior
        )
        self.likelihood: Any = likelihood_of(problem) if counted else None
        self.size = max(1, min(512, 2**20 // self.model.size(self.model.outcomes)))
        self.start = jit(self.posterior.init, static_argnums=1)
        self.advance, self.repeat = jit(self._advance), jit(self._repeat)
        self.sample = jit(self.posterior.sample)

    def _advance(self, key: jax.Array, state: Any, first: Any, count: Any, steps: Any) -> Any:
        def predict(key: jax.Array, state: Any, row: Row) -> Any:
            own, noise = jax.random.split(key)
            draws = self.posterior.draws(own, state, POOL - 1)
            return jax.vmap(self._predict, (0, 0, None))(
                jax.random.split(noise, POOL - 1), draws, row
            )

        def step(i: jax.Array, carry: Any) -> Any:
            state, found = carry
            row, judged, shares, fade = jax.tree.map(lambda x: x[i], steps)
            ahead, learning = jax.random.split(jax.random.fold_in(key, first + i))
            new = jax.lax.cond(judged, lambda: predict(ahead, state, row), lambda: blank)
            rows = jax.tree.map(lambda x: jnp.stack([x] * len(shares)), row)._replace(weight=shares)
            if self.counted:
                rows = rows._replace(y={n: x.at[1].set(0) for n, x in rows.y.items()})
            return self.posterior.update(learning, state, rows, fade), found.at[i].set(new)

        blank = jnp.zeros((POOL - 1, self.width), float)
        found = jnp.zeros((self.size, *blank.shape), float)
        return jax.lax.fori_loop(0, count, step, (state, found))

    def _repeat(self, key: jax.Array, parameters: Any, first: Any, rows: Row) -> jax.Array:
        """Two sets of predictions of each row, all from the same parameters."""

        def predict(step: tuple[jax.Array, Row]) -> jax.Array:
            keys = jax.random.split(step[0], 2 * (POOL - 1))
            found = jax.vmap(self._predict, (0, None, None))(keys, parameters, step[1])
            return found.reshape(2, POOL - 1, self.width)

        keys = jax.random.split(jax.random.fold_in(key, first), self.size)
        return jax.lax.map(predict, (keys, rows))

    def _predict(self, key: jax.Array, parameters: Any, row: Row) -> jax.Array:
        """A new outcome, or the chance of a success. NaN where it is not seen."""
        if self.counted:
            return jnp.exp(self.likelihood.log_likelihood(parameters, row))[None]
        new = self.model.draw_round(key, parameters, row.given)
        parts = []
        for name in self.model.outcomes:
            part = jnp.where(new.seen[name], new.y[name], jnp.nan).ravel()
            if self.model.edgewise(name):
                size = self._route_width
                place = jnp.nonzero(row.action, size=size, fill_value=part.size)[0]
                part = part.at[place].get(mode="fill", fill_value=jnp.nan)
            parts.append(part)
        return jnp.concatenate(parts)

    @property
    def _route_width(self) -> int:
        model = self.model
        whole = [name for name in model.outcomes if not model.edgewise(name)]
        return (self.width - model.size(whole)) // (len(model.outcomes) - len(whole))


def replayed(
    problem: Problem, rounds: Rounds, dates: np.ndarray, key: jax.Array, rng: np.random.Generator
) -> tuple[Ranks, Fit]:
    """Every round is learnt from. In a large log, only evenly spaced ones are judged."""
    model, rows, counts = problem.traced, rounds.rows, rounds.count
    real, streams, possible = _entries(problem, rounds)
    total, width = real.shape
    settings = rounds.successes is not None, width
    replay = problem.cache.get((Replay, settings), lambda: Replay(problem, *settings))

    most = min(_MOST_DRAWN // model.size(model.drawn), _MOST_KEPT // width) // POOL
    judged = np.zeros(total, bool)
    judged[np.linspace(0, total - 1, min(total, max(most, 100), MOST_JUDGED)).astype(int)] = True
    shares = _shares(rounds)
    fades = None if problem.half_life is None else problem.lost(np.diff(dates, prepend=dates[0]))
    keys = jax.random.split(key, 4)
    room = replay.posterior.keeps_rows << (max(total * shares.shape[1], 512) - 1).bit_length()

    def blocks(places: np.ndarray) -> list[np.ndarray]:
        return np.split(places, np.arange(replay.size, len(places), replay.size))

    def advance(state: Any, own: np.ndarray, *extras: Any) -> Any:
        steps = pad(take(rows, own), replay.size), *take(extras, np.resize(own, replay.size))
        return replay.advance(keys[1], state, int(own[0]), len(own), steps)

    def pooled(own: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if replay.counted:
            predicted = rng.binomial(counts[own, None, None], np.clip(predicted, 0, 1))
            predicted = np.where(np.isnan(real[own, None]), np.nan, predicted)
        return np.concatenate([real[own, None], predicted], 1)

    state, parts = replay.start(keys[0], room), []
    for own in blocks(np.arange(total)):
        state, found = advance(state, own, judged, shares, fades)
        pool = pooled(own[judged[own]], np.asarray(found, float)[: len(own)][judged[own]])
        reach = reach_of(pool)
        parts.append((_cells(pool), reach[:, 0].copy(), (reach > REMOTE).sum(2)))
    cells, reach, remote = map(np.concatenate, zip(*parts, strict=True))
    ranks = Ranks(cells, reach, remote, streams[judged], possible, counts.cumsum()[judged])

    if fades is not None:
        state, skipped = replay.start(keys[0], room), np.zeros(total, bool)
        for own in blocks(np.arange(total)):
            state = advance(state, own, skipped, shares, np.zeros_like(fades))[0]
    parameters, fits = replay.sample(keys[2], state), []
    for own in blocks(np.flatnonzero(judged)):
        some = take(rows, np.resize(own, replay.size))
        found = np.asarray(replay.repeat(keys[3], parameters, int(own[0]), some), float)[: len(own)]
        pool, spare = pooled(own, found[:, 0]), found[:, 1]
        expected = np.nansum(spare, (1, 2)) / np.maximum((~np.isnan(spare)).sum((1, 2)), 1)
        fits.append((_cells(pool), *_moments(pool), expected))
    given = Given(*take(rows.given[:2], judged))
    return ranks, Fit._make([*map(np.concatenate, zip(*fits, strict=True)), given])


def _moments(pool: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The real value less the predictions' mean; their variance; and their interquartile range."""
    predicted = pool[:, 1:]
    count = np.maximum((~np.isnan(predicted)).sum(1, keepdims=True), 1)
    with np.errstate(all="ignore"):
        mean = np.nansum(predicted, 1, keepdims=True) / count
        variance = np.nansum(np.square(predicted - mean), 1) / count[:, 0]
        quartiles = np.take_along_axis(np.sort(predicted, 1), count * [[1], [3]] // 4, 1)
        return pool[:, 0] - mean[:, 0], variance, quartiles[:, 1] - quartiles[:, 0]


def reach_of(pool: np.ndarray) -> np.ndarray:
    """Each member's; on a logarithmic scale for entries that are always positive."""
    with np.errstate(all="ignore"):
        x = np.where((pool <= 0).any((0, 1)), pool, np.log(pool))
        others = np.isfinite(x).sum(1, keepdims=True) - 1
        centre = (np.nansum(x, 1, keepdims=True) - x) / others
        # NaN sorts last. The farthest of the others is the second, for the member that is first.
        low, high = np.sort(x, 1)[:, :2], -np.sort(-x, 1)[:, :2]
        low, high = (np.where(x == end[:, :1], end[:, 1:], end[:, :1]) for end in (low, high))
        reach = (x - centre) / (np.where(x > centre, high, low) - centre)
    return np.where(low < high, np.nan_to_num(reach, posinf=0, neginf=0), 0)


def _cells(pool: np.ndarray) -> np.ndarray:
    seen = ~np.isnan(pool)
    values = np.where(seen, np.minimum(pool, np.finfo(float).max), np.inf)
    members = np.maximum(seen.sum(1, keepdims=True), 1)
    low = (rankdata(values, "min", axis=1).astype(int) - 1) * POOL // members
    high = -(-rankdata(values, "max", axis=1).astype(int) * POOL // members)
    return np.where(seen, low * (POOL + 1) + high, 0).astype(np.int16)


def _entries(problem: Problem, rounds: Rounds) -> tuple[np.ndarray, np.ndarray, int]:
    """The real outcomes as `Replay` lays out its predictions, their streams, and the possible."""
    model, rows, count = problem.traced, rounds.rows, len(rounds.count)
    values, streams, offset = [], [], 0
    for name in model.outcomes:
        y = rows.y[name] if rounds.successes is None else rounds.successes
        y, seen = y.reshape(count, -1), rows.seen[name].reshape(count, -1)
        place = np.broadcast_to(np.arange(y.shape[1]), y.shape)
        if model.edgewise(name):
            longest = int(rows.action.sum(1).max())
            width = min(problem.actions.most_chosen, max(32, 1 << (longest - 1).bit_length()))
            place = np.argsort(~rows.action, 1, kind="stable")[:, :width]
            y, seen = np.take_along_axis(y, place, 1), np.take_along_axis(seen, place, 1)
        values.append(np.where(seen, y.astype(float), np.nan))
        streams.append(offset + place)
        offset += model.size([name])
    if not problem.actions.encoding.one_arm:
        return np.hstack(values), np.hstack(streams), offset
    by_arm = np.hstack(streams) + offset * rows.action[:, None].astype(int)
    return np.hstack(values), by_arm, offset * problem.actions.size


def _shares(rounds: Rounds) -> np.ndarray:
    """Each round's weight, or its successes' and failures'."""
    counts, hits = rounds.count, rounds.successes
    return (counts[:, None] if hits is None else np.stack([hits, counts - hits], 1)).astype(float)
