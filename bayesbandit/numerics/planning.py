"""Bayes-optimal play of independent Beta-Bernoulli arms: its value, and the arms that attain it.

A state lists 2K counts, the successes and failures of each arm in turn. With c_j the sum of the
first j counts, the state's rank is the sum of C(c_j + j - 1, j) over j. Ranks leave no gaps, and
put states in order of total pulls. Without its last term, the rank is a state's place among those
of its own total, and that place does not depend on the total, so one map to successors serves
every round.
"""

import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.numerics.gittins import GittinsTable, gittins_index, gittins_table
from bayesbandit.numerics.retirement import Band, first_pull, prior_list

MAX_STATE_ARMS = 300_000_000
"""The limit on states times arms, for a finite horizon."""

MAX_RETIREMENT_STATES = 4_000_000_000
"""The limit on one-arm states, over all distinct priors and safe rewards, for an endless one."""

_TIE = 1e-13
_DOUBT = 5e-7
_BLOCK = 65536


def bayes_optimal_value(
    priors: ArrayLike, *, horizon: int | None = None, discount: float | None = None
) -> float:
    """The most that any policy can expect to earn from Bernoulli arms, to within 1e-6.

    `priors` lists each arm's Beta prior as (a, b). The value is the expected sum of
    discount^(t - 1) times the reward of round t, over `horizon` rounds or else for ever. Give
    either or both. A problem that is too large raises ValueError at once, with its size.

    >>> round(bayes_optimal_value([(1, 1), (1, 1)], horizon=3), 6)
    1.666667
    """
    pairs, (horizon, g) = prior_list(priors), _checked(horizon, discount)
    if len(pairs) == 1:
        rounds = math.inf if horizon is None else horizon
        return float(pairs[0, 0] / pairs.sum() * (rounds if g == 1 else (1 - g**rounds) / (1 - g)))
    if horizon is None or g**horizon < 1e-7 * (1 - g):
        return _endless_value(pairs, g)
    _check_size(len(pairs), horizon)
    return next(float(q.max()) for pulls, _, q in _backward(pairs, horizon, g) if not pulls)


class Plan(NamedTuple):
    """The optimal arms in every state before a horizon. Made by `optimal_plan`; a pytree."""

    priors: np.ndarray
    """Shape (arms, 2)."""
    terms: np.ndarray
    """The terms of a rank, by j - 1 and c_j. Shape (2 * arms, horizon)."""
    bits: np.ndarray
    """By rank, a bit for each arm that is optimal, eight arms to a byte."""

    def optimal(self, successes: Any, failures: Any) -> jax.Array:
        """Which arms are optimal, from whole counts of shape (..., arms) that leave out the prior.

        The counts also tell how many rounds are left. Past the horizon, as in its last round,
        the arms with the best mean are returned.
        """
        pairs = jnp.stack(jnp.broadcast_arrays(jnp.asarray(successes), jnp.asarray(failures)), -1)
        (parts, horizon), arms = self.terms.shape, np.arange(len(self.priors))
        counts = jnp.round(jnp.minimum(pairs.astype(float), horizon)).astype(int)
        sums = counts.reshape(*counts.shape[:-2], parts).cumsum(axis=-1)
        rank = jnp.asarray(self.terms)[np.arange(parts), jnp.minimum(sums, horizon - 1)].sum(-1)
        planned = (jnp.asarray(self.bits)[rank[..., None], arms // 8] >> arms % 8) & 1
        posterior = pairs.astype(float) + self.priors
        mean = posterior[..., 0] / posterior.sum(axis=-1)
        greedy = mean == mean.max(axis=-1, keepdims=True)
        return jnp.where(sums[..., -1:] < horizon, planned == 1, greedy)


def optimal_plan(
    priors: ArrayLike, *, horizon: int | None = None, discount: float | None = None
) -> Plan | GittinsTable:
    """The policy that earns `bayes_optimal_value`, as a table with a traceable `optimal` method.

    With no horizon the optimal arms are those with the largest Gittins index.
    """
    pairs, (horizon, g) = prior_list(priors), _checked(horizon, discount)
    if horizon is None:
        return gittins_table(pairs, g)
    _check_size(len(pairs), horizon)
    terms = _terms(2 * len(pairs), horizon + 1)
    bits = np.empty((terms[-1, -1], -(-len(pairs) // 8)), np.uint8)
    for pulls, at, q in _backward(pairs, horizon, g):
        best = q >= q.max(axis=0) * (1 - _TIE)
        bits[terms[-1, pulls] :][at] = np.packbits(best, axis=0, bitorder="little").T
    return Plan(pairs, terms[:, :-1].astype(np.int32), bits)


def _checked(horizon: int | None, discount: float | None) -> tuple[int | None, float]:
    if horizon is not None and not (1 <= horizon < math.inf and horizon == int(horizon)):
        raise ValueError(f"horizon must be a whole number, at least 1, got {horizon}.")
    if discount is not None and not 0 <= discount <= 1:
        raise ValueError(f"discount must be between 0 and 1, got {discount}.")
    g = 1.0 if discount is None else float(discount)
    if horizon is None and g == 1:
        raise ValueError("Give a horizon, or a discount under 1: otherwise the value is infinite.")
    return None if horizon is None else int(horizon), g


def _check_size(arms: int, horizon: int) -> None:
    states = math.comb(horizon + 2 * arms, 2 * arms)
    if states * arms > MAX_STATE_ARMS:
        size = f"{states:,}" if states < 10**30 else f"{Decimal(states):.2e}"
        raise ValueError(
            f"{arms} arms over {horizon} rounds have {size} states, and the limit for {arms} arms "
            f"is {MAX_STATE_ARMS // arms:,}. Use a shorter horizon, or a discount and no horizon."
        )


def _terms(parts: int, sums: int) -> np.ndarray:
    """C(c + j - 1, j) for j = 1..parts and c = 0..sums - 1."""
    rows = [np.arange(sums)]
    for _ in range(parts - 1):
        rows.append(rows[-1].cumsum())
    return np.array(rows)


def _blocks(states: int, arms: int) -> Iterator[slice]:
    size = max(256, _BLOCK // arms)
    return (slice(start, min(start + size, states)) for start in range(0, states, size))


def _states(terms: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """By place in a round: the sums c_j, and the place reached by adding 1 to each count."""
    parts, states = len(terms), terms[-2, horizon]
    sums = np.zeros((parts, states), np.min_scalar_type(horizon))
    successors = np.empty((parts, states), np.int32)
    for at in _blocks(states, 1):
        successors[-1, at] = rest = np.arange(at.start, at.stop)
        for j in range(parts - 2, -1, -1):
            sums[j + 1, at] = c = np.searchsorted(terms[j], rest, side="right") - 1
            rest = rest - terms[j, c]
            successors[j, at] = successors[j + 1, at] + terms[j, c + 1] - terms[j, c]
    return sums, successors


def _backward(pairs: np.ndarray, horizon: int, g: float) -> Iterator[tuple[int, slice, np.ndarray]]:
    """From the last round back: total pulls, some places, and each arm's value at those places."""
    terms = _terms(2 * len(pairs), horizon + 1)
    sums, successors = _states(terms, horizon)
    a, total, later = pairs[:, :1], pairs.sum(axis=1, keepdims=True), None
    for pulls in range(horizon - 1, -1, -1):
        value = np.empty(terms[-2, pulls + 1])
        for at in _blocks(len(value), len(pairs)):
            before = sums[::2, at]
            counts = np.diff(before, axis=0, append=np.full_like(before[:1], pulls))
            q = p = (a + (sums[1::2, at] - before)) / (total + counts)
            if later is not None:
                won, lost = later.take(successors[::2, at]), later.take(successors[1::2, at])
                q = p + g * (lost + p * (won - lost))
            value[at] = q.max(axis=0)
            yield pulls, at, q
        later = value


def _endless_value(pairs: np.ndarray, g: float) -> float:
    """Whittle's formula, which needs each arm alone against a safe reward l.

    With f_k(l) the expected discount at the time arm k is retired, the value is the integral of
    1 - prod f_k over l in [0, 1], over 1 - g. Each f_k rises in steps, and is the slope of that
    arm's value, so its mean over an interval is known exactly. That brackets the mean of the
    product, and the loosest intervals are halved until the brackets add up to the tolerance.
    """
    distinct, copies = np.unique(pairs, axis=0, return_counts=True)
    life = 1 / (1 - g)
    band = Band.reaching(g, 12 + math.log(life) / 2)
    states = len(distinct) * band.depth * band.width * math.ceil(250 * math.sqrt(life))
    if states > MAX_RETIREMENT_STATES:
        raise ValueError(
            f"{len(distinct)} distinct priors at discount {g} need about {states:,} states, and "
            f"the limit is {MAX_RETIREMENT_STATES:,}. Use a lower discount."
        )

    def solved(safe: np.ndarray) -> np.ndarray:
        """Each arm's value per round, and f. Shape (2, distinct priors, safe rewards)."""
        gain, time = np.stack([first_pull(a, b, safe, band) for a, b in distinct], axis=1)
        return np.stack([safe + np.maximum(gain, 0) / life, 1 - (gain > 0) * time / life])

    # Above the largest index every arm is retired at once, and nothing is added.
    safe = np.linspace(0, gittins_index(distinct[:, 0], distinct[:, 1], g).max(), 17)
    known = solved(safe)
    while True:
        steps = np.diff(safe)
        f = np.clip(known[1], 0, 1)
        means = np.divide(np.diff(known[0]), steps, out=f[:, 1:].copy(), where=steps > 0)
        least, most = _product_bracket(f[:, :-1], means, f[:, 1:], copies[:, None])
        doubt = life * steps * (most - least) / 2
        if doubt.sum() < _DOUBT:
            return float(life * steps @ (1 - (least + most) / 2))
        loose = np.flatnonzero(doubt >= min(doubt.max(), _DOUBT / len(doubt)))
        middles = safe[loose] + steps[loose] / 2
        safe = np.insert(safe, loose + 1, middles)
        known = np.insert(known, loose + 1, solved(middles), axis=-1)


def _product_bracket(
    low: np.ndarray, mean: np.ndarray, high: np.ndarray, powers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on the mean of a product of powers of rising functions, one to a row.

    It is least if each stays at its mean, and most if each jumps once from low to high.
    """
    high = np.maximum(low, high)
    mean = np.clip(mean, low, high)
    jump = np.divide(high - mean, high - low, out=np.zeros_like(low), where=high > low)
    order, one = np.argsort(jump, axis=0), np.ones_like(low[:1])
    low, high, jump = (np.take_along_axis(x, order, 0) for x in (low**powers, high**powers, jump))
    risen = np.concatenate([one, high.cumprod(axis=0)])
    waiting = np.concatenate([low[::-1].cumprod(axis=0)[::-1], one])
    spans = np.diff(jump, axis=0, prepend=0, append=1)
    return (mean**powers).prod(axis=0), (spans * risen * waiting).sum(axis=0)
