"""Intervals for a weighted mean that hold however rare its large terms are.

Each end is a quantile of the Bayesian bootstrap, after one more observation is added at the worst
place for that end (Gaffke's bound). On clicks with equal weights this is Clopper and Pearson's
interval, and on rare clicks with unequal weights it is close to Fay and Feuer's.
"""

from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri


class Terms(NamedTuple):
    """An estimate that is the mean of `value` with the weights `weight * times`."""

    value: np.ndarray
    weight: np.ndarray
    times: np.ndarray
    least: float
    most: float
    """With `least`, the ends of the values that one more decision could have had."""

    def mean(self) -> float:
        """The estimate."""
        return float(np.average(self.value, weights=self.weight * self.times))

    def interval(self, level: float, added: float) -> tuple[float, float]:
        """The lower and the upper end, where the added observation counts for `added`."""
        used, mean = self.weight > 0, self.mean()
        pairs, inverse = np.unique((self.value + 1j * self.weight)[used], return_inverse=True)
        count = np.append(np.bincount(inverse, self.times[used]), added)
        weight, z = np.append(pairs.imag, pairs.imag.max()), ndtri((1 + level) / 2)
        below = _upper_quantile(mean - np.append(pairs.real, self.least), weight, count, z)
        above = _upper_quantile(np.append(pairs.real, self.most) - mean, weight, count, z)
        return mean - below, mean + above


def _upper_quantile(value: np.ndarray, weight: np.ndarray, count: np.ndarray, z: float) -> float:
    """Of the mean of `value` with the weights `weight * Gamma(count)`, at the normal score `z`."""
    if (width := np.ptp(value)) <= 1e-12 * np.abs(value).max():
        return float(value.max())
    value, shares = value / width, weight / (weight @ count)
    mean = (shares * count) @ value
    error = np.sqrt(count @ (shares * (value - mean)) ** 2)

    def excess(steps: float) -> float:
        return _normal_score(shares * (value - mean - steps * error) / error, count) - z

    # The bootstrap's tails are at most exponential, and it cannot leave the values' range.
    reach = 10 + z**2
    low, high = np.clip((np.array([value.min(), value.max()]) - mean) / error, -reach, reach)
    low, high = low * (1 - 1e-9), high * (1 - 1e-9)
    steps = high if excess(high) <= 0 else scipy.optimize.brentq(excess, low, high, xtol=1e-9)
    return float(width * (mean + steps * error))


def _normal_score(a: np.ndarray, count: np.ndarray) -> float:
    """Of the chance that `a @ Gamma(count)` is negative, by Barndorff-Nielsen's saddlepoint r*."""
    if a.max() <= 0 or a.min() >= 0:
        return 100.0 if a.max() <= 0 else -100.0
    # At the saddlepoint the shares count / (1 - s a) sum to the whole count, so none is above it.
    inside = 1 - max(0.5 * count.min() / count.sum(), 1e-15)
    s = scipy.optimize.brentq(
        lambda s: count @ (a / (1 - s * a)), inside / a.min(), inside / a.max(), disp=False
    )
    r = np.sign(s) * np.sqrt(max(2 * count @ np.log1p(-s * a), 0))
    u = s * np.sqrt(count @ (a / (1 - s * a)) ** 2)
    return float(r + np.log(u / r) / r if abs(r) > 1e-3 else r)
