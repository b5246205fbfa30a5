"""What a posterior implies about the scores: the summaries that policies act on."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from bayesbandit.inference.selection import Selection

NEAR_TAIL, FAR_TAIL = 0.1, 0.01
"""Past the far tail probability, quantiles of draws are extrapolated from those at these two."""


class ScoreLaw(ABC):
    """The joint distribution of the scores. Each summary is traced only when asked for."""

    @property
    def drawn(self) -> tuple[str, ...]:
        """The summaries that come from draws, and not from a closed form."""
        return ()

    @abstractmethod
    def mean(self) -> jax.Array:
        """The expected scores, which are not the scores of the mean parameters."""

    @abstractmethod
    def std(self) -> jax.Array:
        """Each score's standard deviation."""

    @abstractmethod
    def upper(self, tail: Any) -> jax.Array:
        """For each score, the value that it exceeds with probability `tail`."""

    @abstractmethod
    def covariance_with(self, weights: jax.Array) -> jax.Array:
        """The covariance of each score with `weights @ scores`."""


@dataclass(frozen=True)
class SampledScores(ScoreLaw):
    """Summaries of draws."""

    draws: Callable[[], tuple[jax.Array, jax.Array | None]]
    """Gives scores of shape (draws, size), and weights that sum to 1 or None if equal."""

    @property
    def drawn(self) -> tuple[str, ...]:
        return "mean", "spread"

    def _centred(self) -> tuple[jax.Array, jax.Array, jax.Array]:
        scores, weights = self.draws()
        weights = jnp.full(len(scores), 1 / len(scores)) if weights is None else weights
        scores = jnp.where(weights[:, None] > 0, scores, scores[weights.argmax()])
        mean = weights @ scores
        return mean, scores - mean, weights

    def mean(self) -> jax.Array:
        return self._centred()[0]

    def std(self) -> jax.Array:
        _, gaps, weights = self._centred()
        return jnp.sqrt(weights @ gaps**2)

    def upper(self, tail: Any) -> jax.Array:
        """Beyond `FAR_TAIL`, the normal distribution through two upper quantiles of the draws."""
        scores, weights = self.draws()
        levels = 1 - jnp.array([NEAR_TAIL, jnp.maximum(tail, FAR_TAIL)])
        if weights is None:
            near, far = jnp.quantile(scores, levels, axis=0, method="linear")
        else:
            near, far = jax.vmap(_weighted_quantiles, (1, None, None), 1)(scores, weights, levels)
        beyond = (ndtri(tail) - ndtri(FAR_TAIL)) / (ndtri(FAR_TAIL) - ndtri(NEAR_TAIL))
        return far + jnp.maximum(beyond, 0) * (far - near)

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        _, gaps, shares = self._centred()
        return (shares * (gaps @ weights)) @ gaps


@dataclass(frozen=True)
class KnownMean(ScoreLaw):
    """Another law, with a mean in closed form. If that is infinite, so is the spread."""

    known: Callable[[], jax.Array]
    rest: ScoreLaw
    rough: bool = False
    """Whether the mean is still an average over particles."""

    @property
    def drawn(self) -> tuple[str, ...]:
        return tuple(name for name in self.rest.drawn if name != "mean" or self.rough)

    def mean(self) -> jax.Array:
        return self.known()

    def std(self) -> jax.Array:
        return jnp.where(jnp.isfinite(self.known()), self.rest.std(), jnp.inf)

    def upper(self, tail: Any) -> jax.Array:
        return self.rest.upper(tail)

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        return self.rest.covariance_with(weights)


@dataclass(frozen=True)
class SelectedScores(ScoreLaw):
    """Each score is `value + slope * x`, where x is one of several uncorrelated variables."""

    selection: Selection
    means: jax.Array
    variances: jax.Array
    quantile: Callable[[Callable[[jax.Array], jax.Array], Any, jax.Array], jax.Array]
    """From (take, tail, upper); `take` picks each score's entry from an array over variables."""

    def _times_slope(self, x: jax.Array) -> jax.Array:
        slope = self.selection.slope
        return jnp.where(slope == 0, 0, slope * x)

    def mean(self) -> jax.Array:
        return self.selection.value + self._times_slope(self.selection.take(self.means))

    def std(self) -> jax.Array:
        return jnp.abs(self._times_slope(self.selection.take(jnp.sqrt(self.variances))))

    def upper(self, tail: Any) -> jax.Array:
        point = self.quantile(self.selection.take, tail, self.selection.slope > 0)
        return self.selection.value + self._times_slope(point)

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        loadings = self.selection.spread(self.selection.slope * weights)
        return self._times_slope(self.selection.take(loadings * self.variances))


def _weighted_quantiles(values: jax.Array, weights: jax.Array, levels: jax.Array) -> jax.Array:
    values, weights = jax.lax.sort((values, weights), num_keys=1)
    return jnp.interp(levels, jnp.cumsum(weights) - weights / 2, values)
