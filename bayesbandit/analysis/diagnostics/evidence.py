"""Evidence against a model, as the winnings of fair bets on which member of a pool is real.

A bet pays `w[0] / mean(w)`, where the stakes `w` treat a round's members alike and may depend on
earlier rounds. Under the right model it pays 1 on average, however the actions were chosen and
however a round's entries depend on each other. So the product over rounds ever reaches 1 / p with
probability at most p (Ville's inequality), and so does an average of such products.
"""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp, ndtr, ndtri

from bayesbandit.analysis.diagnostics.replay import POOL, REMOTE, Ranks

_SHIFTS = np.array([0.2, 0.4, 0.8, 1.6, -0.2, -0.4, -0.8, -1.6])
_SCALES = (1.05, 1.12, 1.3, 1.7, 2.5, 0.95, 0.88, 0.75, 0.5)
_TAILS = ((3, 0.6), (3, 0.8), (3, 1.0), (6, 0.8), (6, 1.0), (15, 0.93))
"""Student's degrees of freedom and scale."""
_OUTLIERS = np.log([8, 64])
"""Log stakes on a remote value."""
_NORMAL_REACH = 0.29
"""The median under normal noise."""
_TOGETHER = np.array([0.03, 0.1, 0.3, -0.1, -0.4, -1.5])
_MEMORIES = np.array([8.0, 40.0])


class EProcess(NamedTuple):
    """The logarithm of the winnings after each round."""

    path: np.ndarray
    upward: bool = True
    """The direction of the bet that won most."""
    since: int = 0
    """The round from which it won."""

    @property
    def p(self) -> float:
        """A bound on the chance of winning this much under the right model."""
        return float(np.exp(-max(self.path.max(), 0)))


class Residuals:
    """Ranks as normal scores: standard normal under the right model, or less where values tie."""

    def __init__(self, ranks: Ranks, rng: np.random.Generator) -> None:
        self.ranks, self.cells = ranks, ranks.cells
        self.scores, self.seen = normal_scores(self.cells), self.cells[:, 0] > 0
        low, high = np.divmod(self.cells[:, 0], POOL + 1)
        self.uniform = np.where(self.seen, rng.uniform(low, high) / POOL, np.nan)
        """The real entries' ranks with ties broken at random, to describe and plot them."""
        self.variance = self.scores.var(1)
        self.members = np.maximum((self.cells > 0).sum(2), 1)

    @cached_property
    def has_pairs(self) -> bool:
        """Whether any round had two entries."""
        return bool((self.seen.sum(1) > 1).any())

    @cached_property
    def spread(self) -> float:
        """The scale of the middle half of the residuals, which outliers hardly affect."""
        return float(np.median(np.abs(ndtri(self.uniform[self.seen]))) / ndtri(0.75))

    def extremes(self) -> tuple[int, float]:
        """How many entries lay beyond all predictions, and how many `spread` would explain."""
        uniform = self.uniform[self.seen]
        chance = 2 * ndtr(ndtri(1 / POOL) / self.spread)
        return int((np.minimum(uniform, 1 - uniform) < 1 / POOL).sum()), chance * len(uniform)

    def beyond_any_scale(self) -> bool:
        """Whether there are too many extremes, or too remote ones, for noise of another size."""
        reach, (far, explained) = self.ranks.reach[self.seen], self.extremes()
        scale = max(self.spread, np.median(reach) / _NORMAL_REACH)
        remote = (reach > REMOTE * scale).sum()
        chances = stats.poisson.sf([far - 1, remote - 1], [1.2 * explained, len(reach) / 1000])
        return bool(chances.min() < 0.01)

    def correlation(self) -> tuple[float, float]:
        """The mean correlation between a round's entries: real, and predicted."""
        products = (self.scores.sum(2) ** 2 - (self.scores**2).sum(2)).sum(0)
        squares = ((self.members - 1) * (self.scores**2).sum(2)).sum(0)
        each = products / np.maximum(squares, 1e-9)
        return float(each[0]), float(each[1:].mean())

    def dispersion(self) -> EProcess:
        """Bets on residuals that are all wider, or all narrower."""
        return _best(self._by_round(_tables()[2]), np.array(_SCALES) > 1)

    def tails(self) -> EProcess:
        """Bets on residuals that follow Student's t, or that hold outliers."""
        remote = _gains(self.ranks.remote[..., None] * _OUTLIERS)
        gains = np.hstack([self._by_round(_tables()[3]), remote])
        return _best(gains, np.ones(gains.shape[1], bool))

    def together(self) -> EProcess:
        """Bets on the entries of a round erring in one direction, or in opposite ones."""
        pairs = (self.scores.sum(2) ** 2 - (self.scores**2).sum(2)) / self.members
        gains = _gains(pairs[..., None] * _TOGETHER)
        return _tempered(lambda x: _best(x, _TOGETHER > 0), gains, self._noise**2)

    def first_sights(self) -> EProcess:
        """Bets on the first outcomes of arms or edges, which only the prior predicts."""
        order, starts = self._streams
        new = np.zeros(self.seen.shape, bool)
        new.flat[order[starts]] = True
        # A stake may not depend on which member is real, so it covers entries that any member has.
        sums = (self.scores * new[:, None]).sum(2)
        gains = _gains(sums[..., None] * _SHIFTS)
        return _tempered(lambda x: _best(x, _SHIFTS > 0), gains, self._shared_noise)

    def drift(self) -> EProcess:
        """Bets, begun at any round, on a shift in all streams, in one, or in each its own way."""
        sums = self.scores.sum(2) / np.sqrt(self.members)
        wide = self._shared_noise
        bets = [
            _tempered(_from_any_round, _gains(sums[..., None] * _SHIFTS), wide),
            _tempered(self._one_stream, self._by_entry(), self._noise),
            _tempered(_from_any_round, self._persistence(), wide),
        ]
        best = max(bets, key=lambda bet: bet.path.max())
        return best._replace(path=np.max([bet.path for bet in bets], 0) - np.log(len(bets)))

    @cached_property
    def _streams(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat places of entries that any member has, by stream; and where each one starts."""
        places = np.flatnonzero((self.cells > 0).any(1))
        streams = self.ranks.streams.ravel()[places]
        order = np.argsort(streams, kind="stable")
        return places[order], np.unique(streams[order], return_index=True)[1]

    @cached_property
    def _noise(self) -> float:
        """How much noisier than predicted the entries are, from steps that a drift leaves alone."""
        order = self._streams[0]
        return _roughness(self.scores[:, 0].ravel()[order], self.variance.ravel()[order])

    @cached_property
    def _shared_noise(self) -> float:
        sums = self.scores.sum(2)
        return max(self._noise, _roughness(sums[:, 0], sums.var(1)))

    def _by_round(self, table: np.ndarray) -> np.ndarray:
        return np.concatenate([_gains(table[cells].sum(2)) for cells in self._pieces()])

    def _by_entry(self) -> np.ndarray:
        table = np.exp(_tables()[1])
        gains = [table[cells[:, 0]] / table[cells].mean(1) for cells in self._pieces()]
        return np.log(np.concatenate(gains))

    def _pieces(self) -> list[np.ndarray]:
        return np.array_split(self.cells, min(len(self.cells), 1 + self.cells.size // 2**18))

    def _one_stream(self, gains: np.ndarray) -> EProcess:
        (order, starts), (count, width) = self._streams, self.seen.shape
        path, best = np.full(count, -np.inf), EProcess(np.array([-np.inf]))
        for own in np.split(order, starts[1:]):
            rounds = own // width
            bet = _from_any_round(gains.reshape(count * width, -1)[own], rounds, count)
            path[rounds] = np.maximum(path[rounds], bet.path)
            best = max(best, bet, key=lambda bet: bet.path.max())
        return best._replace(path=path - np.log(self.ranks.possible))

    def _persistence(self) -> np.ndarray:
        """Stake on each entry erring as its stream lately has."""
        streams = np.unique(self.ranks.streams, return_inverse=True)[1].reshape(self.seen.shape)
        sums, totals = np.zeros((2, streams.max() + 1, len(_MEMORIES)))
        slopes, keep = np.zeros((*streams.shape, len(_MEMORIES))), 1 - 1 / _MEMORIES
        real, variance = self.scores[:, 0, :, None], self.variance[..., None]
        for t, own in enumerate(streams):
            slopes[t] = sums[own] / (totals[own] + _MEMORIES / 4)
            sums[own] = keep * sums[own] + real[t]
            totals[own] = keep * totals[own] + variance[t]
        return _gains(self.scores @ slopes)


def normal_scores(cells: np.ndarray) -> np.ndarray:
    """The mean of a standard normal over the ranks that each cell spans; 0 if not seen."""
    return _tables()[0][cells]


def _gains(stakes: np.ndarray) -> np.ndarray:
    """Log payoffs, (rounds, bets), from log stakes, (rounds, members, bets)."""
    stakes = stakes - stakes.max(1, keepdims=True)
    return stakes[:, 0] - np.log(np.exp(stakes).mean(1))


def _best(gains: np.ndarray, upward: np.ndarray) -> EProcess:
    wealth = gains.cumsum(0)
    path = logsumexp(wealth, 1) - np.log(gains.shape[1])
    return EProcess(path, bool(upward[wealth.max(0).argmax()]))


def _from_any_round(
    gains: np.ndarray, rounds: np.ndarray | None = None, count: int = 0
) -> EProcess:
    """Share the stake evenly among the `count` rounds at which the bets might begin."""
    rounds, count = (np.arange(len(gains)), len(gains)) if rounds is None else (rounds, count)
    wealth = gains.cumsum(0)
    entry = np.log(np.diff(rounds, prepend=-1) / count)[:, None] - (wealth - gains)
    each = wealth + np.logaddexp.accumulate(entry, 0)
    end, bet = np.unravel_index(each.argmax(), each.shape)
    path = np.logaddexp.reduce(each, 1) - np.log(gains.shape[1])
    return EProcess(path, since=int(rounds[(gains - wealth)[: end + 1, bet].argmax()]))


def _tempered(total: Callable[[np.ndarray], EProcess], gains: np.ndarray, by: float) -> EProcess:
    """Discount winnings that extra noise alone would bring. That can only remove alarms."""
    plain = total(gains)
    if by <= 1 or plain.path.max() <= 0:
        return plain
    return plain._replace(path=np.minimum(plain.path, total(gains / by).path))


def _roughness(real: np.ndarray, variance: np.ndarray) -> float:
    return float(np.square(np.diff(real)).sum() / max((variance[1:] + variance[:-1]).sum(), 1e-9))


@cache
def _tables() -> tuple[np.ndarray, ...]:
    """By cell: the mean normal score, and log likelihood ratios for shifts, scales and tails."""
    low, high = np.divmod(np.arange((POOL + 1) ** 2), POOL + 1)
    edges, real = ndtri(np.arange(POOL + 1) / POOL), low < high

    def mean(integral: np.ndarray, blank: float) -> np.ndarray:
        each = POOL * (integral[high] - integral[low]) / np.where(real, high - low, 1)
        return np.where(real, each, blank)

    def ratios(distributions: Iterable[np.ndarray]) -> np.ndarray:
        return np.log(np.stack([mean(cdf, 1) for cdf in distributions], 1))

    return (
        mean(-stats.norm.pdf(edges), 0),
        ratios(ndtr(edges - shift) for shift in _SHIFTS),
        ratios(ndtr(edges / scale) for scale in _SCALES),
        ratios(stats.t.cdf(edges / scale, df) for df, scale in _TAILS),
    )
