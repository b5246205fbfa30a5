"""Does the prior conflict with the data?

If the truth came from the prior, then so does a draw from the posterior, however the actions were
chosen. So such a draw should not stand out among draws from the prior.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import ndtri

from bayesbandit.export.draws import independent_draws, prior_draws
from bayesbandit.problem import Problem

_PRIOR, _POSTERIOR, _MOST_ELEMENTS, _AT_ONCE = 4096, 128, 256, 2**24


class Conflict(NamedTuple):
    """The site that stands out most."""

    p: float
    site: str
    element: int | None
    """Its flat place, if one element stands out."""
    way: str
    """"above", "below", or "around" for both."""
    quantiles: dict[str, np.ndarray]
    """By site, (draws, elements): where draws from the posterior lie in the prior."""


def conflict(problem: Problem, belief: Any, key: jax.Array, rng: np.random.Generator) -> Conflict:
    """Compare each site's mean, mean square and extreme, in normal scores, with the prior's."""
    model, (first, second) = problem.traced, jax.random.split(key)
    places = {name: evenly(model.size([name]), _MOST_ELEMENTS) for name in model.parameters}

    def kept(draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: draws[name].reshape(len(draws[name]), -1)[:, own] for name, own in places.items()
        }

    size = int(np.clip(_AT_ONCE // model.size(model.parameters), 1, _PRIOR))
    parts = [kept(prior_draws(problem, k, size)) for k in jax.random.split(first, _PRIOR // size)]
    posterior = kept(independent_draws(problem, belief, second, _POSTERIOR, joint=True))
    quantiles, scores, columns = {}, {}, {}
    for name in places:
        before, quantiles[name] = _quantiles(
            np.vstack([x[name] for x in parts]), posterior[name], rng
        )
        z = ndtri(np.vstack([quantiles[name], before]))
        scores[name] = np.median(z[:_POSTERIOR], 0)
        columns[name, "element"] = np.abs(z).max(1)
        if z.shape[1] > 1:
            columns[name, "shift"] = np.abs(z.mean(1))
            columns[name, "around"] = np.sqrt(np.square(z).mean(1))
    table = np.stack([*columns.values()], 1)
    null = np.sort(table[_POSTERIOR:], 0)
    # Each statistic's tail probability, and then that of the least of them.
    above = len(null) - np.stack([*map(np.searchsorted, null.T, table.T)], 1)
    least = above.min(1)
    rarer = np.searchsorted(np.sort(least[_POSTERIOR:]), least[:_POSTERIOR], "right")
    each = (1 + rarer) / len(null)
    excess = (np.median(table[:_POSTERIOR], 0) - null.mean(0)) / null.std(0)
    worst = np.lexsort((-excess, np.median(above[:_POSTERIOR], 0)))[0]
    name, kind = [*columns][worst]
    i = int(np.abs(scores[name]).argmax())
    z = scores[name][i] if kind == "element" else scores[name].mean()
    way = "around" if kind == "around" else "above" if z > 0 else "below"
    if kind == "around" and abs(z) > scores[name].std():
        way = "above" if z > 0 else "below"
    element = int(places[name][i]) if kind == "element" else None
    # Twice the median of dependent p-values is a p-value.
    return Conflict(min(1.0, 2 * float(np.median(each))), name, element, way, quantiles)


def evenly(size: int, most: int) -> np.ndarray:
    """Up to `most` places, spread over `size`."""
    return np.linspace(0, size - 1, min(size, most)).round().astype(int)


def _quantiles(
    prior: np.ndarray, posterior: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Where each draw of the two lies among the prior's, with ties broken at random."""
    count = len(prior)
    shuffled = rng.permuted(np.broadcast_to(np.arange(count)[:, None], prior.shape), axis=0)
    order = np.lexsort((shuffled, prior), axis=0)
    own = np.empty(prior.shape)
    np.put_along_axis(own, order, (np.arange(count)[:, None] + 0.5) / count, 0)
    ordered = np.take_along_axis(prior, order, 0)
    pairs = [*zip(ordered.T, posterior.T, strict=True)]
    low = np.stack([a.searchsorted(b, "left") for a, b in pairs], 1)
    high = np.stack([a.searchsorted(b, "right") for a, b in pairs], 1)
    return own, np.clip(rng.uniform(low, high), 0.25, count - 0.25) / count
