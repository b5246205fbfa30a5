"""One Beta-Bernoulli arm against a safe reward: the problem behind indices and discounted values.

Each round the player pulls the arm or retires for good on `safe` per round. With n = a + b, the
surplus a - safe * n moves like a random walk, and only a band of it matters, however large n is.
In units of 1 / sqrt(1 - discount), retiring is right below about -0.35, and the discounted chance
of coming back from x above falls like exp(-2.8 x). Backward induction therefore covers that band
alone: it retires below it and pulls for ever above it. Every value is that of a real stopping
rule, and so is never too high.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

_BLOCK = 16384
"""States worked on at once: few enough to stay in the processor's cache."""


class Band(NamedTuple):
    """The states that backward induction visits."""

    discount: float
    depth: int
    below: int
    above: int

    @classmethod
    def reaching(cls, discount: float, lifetimes: float) -> "Band":
        """A band whose error, relative to the value of learning, is about exp(-lifetimes)."""
        life = 1 / (1 - discount)
        below, above = 0.4 * math.sqrt(life) + 2, lifetimes * math.sqrt(life) / 4 + 3
        return cls(discount, math.ceil(lifetimes * life), math.ceil(below), math.ceil(above))

    @property
    def width(self) -> int:
        return self.below + self.above

    def blocks(self, problems: int) -> Iterator[slice]:
        size = max(1, _BLOCK // self.width)
        return (slice(start, start + size) for start in range(0, problems, size))


class Level(NamedTuple):
    """Pulling once and then acting well, from the band's states after some number of pulls.

    Arrays have shape (band.width, problems). States whose successes are not between 0 and
    `pulls` cannot be reached, and their entries mean nothing.
    """

    pulls: int
    successes: np.ndarray
    gain: np.ndarray
    """The expected discounted reward, less that of retiring now."""
    time: np.ndarray
    """The expected discounted number of pulls."""


def levels(a: Any, b: Any, safe: np.ndarray, band: Band) -> Iterator[Level]:
    """Backward induction from `band.depth` pulls to none, for each entry of `safe`."""
    g, life = band.discount, 1 / (1 - band.discount)
    places = np.arange(band.width + 1.0)[:, None] - band.below
    start, total = safe * (a + b) - a, a + b

    # Gain and time under the best choice, with a state more at each end.
    best = np.zeros((2, band.width + 2, len(safe)))
    best[1, -1] = life
    centre = np.floor(start + safe * band.depth)
    edge = np.maximum(np.clip((a + centre + places) / (total + band.depth), 0, 1) - safe, 0)
    best[0, 1:], best[1, 1:-1] = life * edge, life * (edge[:-1] > 0)

    for pulls in range(band.depth - 1, -1, -1):
        later, centre = centre, np.floor(start + safe * pulls)
        successes, count = centre + places, total + pulls
        p = np.minimum(np.maximum(a + successes, 0), count) / count
        edge = p - safe
        after = np.where(later > centre, best[:, :-1], best[:, 1:])
        pull = after[:, 1:] - after[:, :-1]
        pull *= p[:-1]
        pull += after[:, :-1]
        pull *= g
        pull[0] += edge[:-1]
        pull[1] += 1
        yield Level(pulls, successes[:-1], pull[0], pull[1])
        np.multiply(pull, pull[0] > 0, out=best[:, 1:-1])
        best[0, -1] = life * edge[-1]


def first_pull(a: Any, b: Any, safe: np.ndarray, band: Band) -> tuple[np.ndarray, np.ndarray]:
    """The gain and time of pulling Beta(a, b) once and then acting well, for each safe reward.

    Both are 0 where the arm is so poor that it lies below the band.
    """
    a, b, safe = np.broadcast_arrays(a, b, safe)
    gain, time = np.empty((2, len(safe)))
    for at in band.blocks(len(safe)):
        last = next(level for level in levels(a[at], b[at], safe[at], band) if not level.pulls)
        here, above = last.successes == 0, last.successes[-1] < 0
        for_ever = above / (1 - band.discount)
        gain[at] = (last.gain * here).sum(0) + for_ever * (a[at] / (a[at] + b[at]) - safe[at])
        time[at] = (last.time * here).sum(0) + for_ever
    return gain, time


def beta_parameters(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    """Checked float64 copies of one shape, with a + b brought to 1e12 at most.

    No horizon within the limits can move the mean of so sure a prior, and its sums stay exact.
    """
    a, b = np.broadcast_arrays(np.asarray(a, dtype=float), np.asarray(b, dtype=float))
    bad = ~(np.isfinite(a) & np.isfinite(b) & (a > 0) & (b > 0))
    if bad.any():
        raise ValueError(
            f"A Beta prior needs positive, finite a and b, got ({a[bad][0]:g}, {b[bad][0]:g})."
        )
    scale = 5e11 / np.maximum(np.maximum(a, b), 5e11)
    return np.maximum(a * scale, np.minimum(a, 1e-300)), np.maximum(
        b * scale, np.minimum(b, 1e-300)
    )


def prior_list(priors: Any) -> np.ndarray:
    """Checked priors, as an array with a row (a, b) for each arm."""
    message = "priors must be a list with one pair (a, b) for each arm, such as [(1, 1), (2, 3)]."
    try:
        pairs = np.asarray(priors, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(message)
    return np.stack(beta_parameters(*pairs.T), axis=1)
