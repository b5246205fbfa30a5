"""What theory says about regret: asymptotic lower bounds and finite-time upper bounds.

An upper bound takes one horizon, and gives a float, or an array of rounds, and gives an array.
Where a method's rate depends on the horizon, each entry is for a run tuned to end there. To
follow a single run through its rounds, give that run's horizon as `tuned_for`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.analysis.lower_bounds import (
    LowerBound,
    MarkovLowerBound,
    graves_lai_linear,
    graves_lai_markov,
    lai_robbins,
)

__all__ = [
    "LowerBound",
    "MarkovLowerBound",
    "bandit_gradient_descent",
    "epsilon_schedule",
    "exp3",
    "gradient_descent",
    "graves_lai_linear",
    "graves_lai_markov",
    "hedge",
    "lai_robbins",
    "ucb1",
]


def ucb1(means: ArrayLike, horizon: ArrayLike) -> Any:
    """A bound on UCB1's expected regret, for rewards in [0, 1].

    >>> round(ucb1([0.9, 0.8, 0.7], 1000), 2)
    830.22
    """
    gaps, t = _gaps(means), _rounds(horizon)
    return _plain(8 * np.log(t) * np.sum(1 / gaps[gaps > 0]) + (1 + np.pi**2 / 3) * gaps.sum())


def epsilon_schedule(means: ArrayLike, gap: float, horizon: ArrayLike) -> Any:
    """A bound on the expected regret of exploring with probability min(1, 6K / (gap^2 t)).

    Rewards lie in [0, 1], the other rounds play the best sample mean, and `gap` is at most the
    smallest positive gap. The bound is (6 / gap^2) sum(gaps) ln t plus a bounded term, and is
    exact until t = 6K / gap^2, while every round explores.
    """
    gaps, t, gap = _gaps(means), _rounds(horizon), _positive("gap", gap)
    arms, gaps = len(gaps), gaps[gaps > 0]
    if gap > gaps.min(initial=1.0) * (1 + 1e-9):
        raise ValueError(
            f"gap must be at most {gaps.min(initial=1.0):g}, the smallest positive gap, got {gap}."
        )
    start = 6 * arms / gap**2
    growth = np.log(np.maximum(t / start, 1))
    exploring = (np.minimum(t, start) + start * growth) * gaps.sum() / arms

    # Before round t > start an arm expects at least 2n exploring pulls, where
    # n = (start - 1 + start ln(t / start)) / 2K. It has had under n with probability at most
    # exp(-n / 4) (Chernoff), and its mean strays by half of a gap D at any count from n on with
    # probability at most exp(-n D^2 / 2) (Hoeffding's maximal inequality). A greedy mistake needs
    # one of these, on that arm or on the best. Both fall as a power of t, so their sum over rounds
    # is at most the first term plus an integral.
    def strays(rate: np.ndarray) -> np.ndarray:
        excess = rate * start / (2 * arms) - 1
        integral = -start * np.expm1(-excess * growth[..., None]) / excess
        return np.exp(-rate * (start - 1) / (2 * arms)) * (1 + integral)

    mistakes = 2 * (strays(np.array([0.25])) + strays(gaps**2 / 2))
    return _plain(exploring + (t > start) * (mistakes @ gaps))


def hedge(
    arms: int, horizon: ArrayLike, *, anytime: bool = False, tuned_for: int | None = None
) -> Any:
    """A bound on Hedge's regret, from its probabilities, on every sequence of rewards in [0, 1].

    The rate is sqrt(8 ln K / T), or sqrt(4 ln K / t) if `anytime`.
    """
    scale = np.sqrt(np.log(_count("arms", arms)))
    return _square_root(scale / np.sqrt(2), scale, horizon, anytime, tuned_for)


def exp3(
    arms: int, horizon: ArrayLike, *, anytime: bool = False, tuned_for: int | None = None
) -> Any:
    """A bound on EXP3's expected regret against any one arm, for rewards in [0, 1].

    The rate is sqrt(2 ln K / (K T)), or sqrt(ln K / (K t)) if `anytime`.
    """
    scale = np.sqrt(_count("arms", arms) * np.log(arms))
    return _square_root(np.sqrt(2) * scale, 2 * scale, horizon, anytime, tuned_for)


def gradient_descent(
    diameter: float,
    lipschitz: float,
    horizon: ArrayLike,
    *,
    anytime: bool = False,
    tuned_for: int | None = None,
) -> Any:
    """A bound on the regret of online gradient descent, on every sequence of convex costs.

    `lipschitz` bounds the norm of a gradient. The step is D / (G sqrt T), or D / (G sqrt t) if
    `anytime`.
    """
    scale = _positive("diameter", diameter, zero=True)
    scale *= _positive("lipschitz", lipschitz, zero=True)
    return _square_root(scale, 1.5 * scale, horizon, anytime, tuned_for)


def bandit_gradient_descent(
    dim: int,
    inner_radius: float,
    outer_radius: float,
    cost_bound: float,
    horizon: ArrayLike,
    *,
    lipschitz: float | None = None,
    tuned_for: int | None = None,
) -> Any:
    """A bound on the expected regret of bandit gradient descent, on convex costs fixed in advance.

    The set lies between two balls with one centre, and |cost| <= `cost_bound`. The bound is
    3 C T^(5/6) (12 d R / r)^(1/3), or 2 T^(3/4) sqrt(3 R d C (L + C / r)) with `lipschitz`. At a
    horizon too short for the method's tuning it exceeds 2 C T, and so still holds.
    """
    d, cost = _count("dim", dim), _positive("cost_bound", cost_bound)
    inner, outer = _positive("inner_radius", inner_radius), _positive("outer_radius", outer_radius)
    if inner > outer * (1 + 1e-9):
        raise ValueError(f"inner_radius ({inner}) must be at most outer_radius ({outer}).")
    t, end = _rounds_and_end(horizon, tuned_for)
    if lipschitz is None:
        total = 3 * cost * end ** (5 / 6) * (12 * d * outer / inner) ** (1 / 3)
        return _part_way(total, 1 / 6, t / end)
    slope = _positive("lipschitz", lipschitz, zero=True) + cost / inner
    return _part_way(2 * end**0.75 * np.sqrt(3 * outer * d * cost * slope), 1 / 4, t / end)


def _square_root(
    known: float, unknown: float, horizon: ArrayLike, anytime: bool, tuned_for: int | None
) -> Any:
    if anytime and tuned_for is not None:
        raise ValueError("An anytime rate is not tuned for a horizon: leave out tuned_for.")
    t, end = _rounds_and_end(horizon, tuned_for)
    return _part_way((unknown if anytime else known) * np.sqrt(end), 1 / 2, t / end)


def _part_way(total: np.ndarray, at_once: float, progress: np.ndarray) -> Any:
    """At a fixed rate, a share of a bound is owed from the start and the rest accrues evenly."""
    return _plain(total * (at_once + (1 - at_once) * progress))


def _rounds_and_end(horizon: ArrayLike, tuned_for: int | None) -> tuple[np.ndarray, np.ndarray]:
    t = _rounds(horizon)
    if tuned_for is None:
        return t, t
    if (t > _count("tuned_for", tuned_for)).any():
        raise ValueError(f"Round {t.max():g} is past the horizon tuned_for={tuned_for}.")
    return t, np.asarray(float(tuned_for))


def _rounds(horizon: ArrayLike) -> np.ndarray:
    t = np.asarray(horizon, dtype=float)
    bad = ~(np.isfinite(t) & (t >= 1))
    if bad.any():
        raise ValueError(f"A horizon must be finite and at least 1, got {t[bad][0]:g}.")
    return t


def _gaps(means: ArrayLike) -> np.ndarray:
    mu = np.asarray(means, dtype=float)
    if mu.ndim != 1 or not mu.size or not ((mu >= 0) & (mu <= 1)).all():
        raise ValueError(f"means must list one number in [0, 1] for each arm, got {means!r}.")
    return mu.max() - mu


def _positive(name: str, value: float, *, zero: bool = False) -> float:
    if not (np.isfinite(value) and (value >= 0 if zero else value > 0)):
        kind = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be {kind} and finite, got {value}.")
    return float(value)


def _count(name: str, value: int) -> int:
    if not (np.isfinite(value) and value >= 1 and value == int(value)):
        raise ValueError(f"{name} must be a whole number, at least 1, got {value}.")
    return int(value)


def _plain(values: np.ndarray) -> Any:
    return values if np.ndim(values) else float(values)
