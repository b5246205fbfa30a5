"""The constants c with liminf regret / ln T >= c for every uniformly good policy."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.numerics.allocation import finite_rates, linear_gaps, linear_rates
from bayesbandit.numerics.divergences import bernoulli_kl, gaussian_kl, poisson_kl

MAX_LAWS = 10_000


@dataclass(frozen=True, eq=False)
class LowerBound:
    """A Graves-Lai constant, with the exploration that attains it."""

    constant: float
    """The least regret per unit of ln T."""
    rates: np.ndarray
    """Rounds per unit of ln T for each arm or law. Optimal ones are free, and have 0."""
    gaps: np.ndarray
    """The regret of one round of each arm or law."""

    def __float__(self) -> float:
        return self.constant


@dataclass(frozen=True, eq=False)
class MarkovLowerBound(LowerBound):
    """A `LowerBound` over control laws, with the parts of its linear programme."""

    laws: np.ndarray
    """The action of each law in each state."""
    means: np.ndarray
    """The long-run reward per round of each law."""
    information: dict[Hashable, np.ndarray]
    """For each other parameter, the evidence against it from one round of each law."""
    bad_set: tuple[Hashable, ...]
    """The parameters that no optimal law can detect, and under which none stays optimal."""


def lai_robbins(
    means: ArrayLike, family: str = "bernoulli", *, variance: ArrayLike | None = None
) -> float:
    """The Lai-Robbins constant: over suboptimal arms, the sum of gap / KL(arm || best mean).

    `family` is "bernoulli", "gaussian" or "poisson". Gaussian arms have a known `variance`, one
    for all or one each, which is 1 unless given. Finite-time regret can lie below c ln T.

    >>> round(lai_robbins([0.9, 0.8, 0.7]), 4)
    3.5536
    """
    mu = _finite("means", means, "(arms,)", 1)
    best = mu.max()
    if family not in ("bernoulli", "gaussian", "poisson"):
        raise ValueError(f"family must be 'bernoulli', 'gaussian' or 'poisson', got {family!r}.")
    if family == "gaussian":
        divergence = gaussian_kl(mu, best, _variance(1 if variance is None else variance, mu.shape))
    elif variance is not None:
        raise ValueError(f"variance is for family='gaussian' only, not {family!r}.")
    elif mu.min() < 0 or (family == "bernoulli" and best > 1):
        allowed = "lie in [0, 1]" if family == "bernoulli" else "be non-negative"
        raise ValueError(f"{family.capitalize()} means must {allowed}, got {mu.tolist()}.")
    else:
        divergence = (bernoulli_kl if family == "bernoulli" else poisson_kl)(mu, best)
    return float(np.sum((best - mu[mu < best]) / divergence[mu < best]))


def graves_lai_linear(arms: ArrayLike, theta: ArrayLike, variance: float = 1.0) -> LowerBound:
    """The bound for rewards N(arm @ theta, variance), where `arms` has a row for each arm.

    The arms need not span the space. If several tie for best, all of their pulls are free.

    >>> bound = graves_lai_linear([[1, 0], [0, 1], [0.9, 0.2]], [1, 0])
    >>> round(bound.constant, 6), bound.rates.round(6).tolist()
    (8.0, [0.0, 8.0, 0.0])
    """
    arms = _finite("arms", arms, "(arms, features)", 2)
    theta = _finite("theta", theta, "(features,)", 1)
    if len(theta) != arms.shape[1]:
        raise ValueError(f"arms have {arms.shape[1]} features, but theta has {len(theta)}.")
    rates, gaps = linear_rates(arms, theta, float(_variance(variance))), linear_gaps(arms, theta)
    return LowerBound(float(rates @ gaps), rates, gaps)


def graves_lai_markov(
    transitions: Mapping[Any, ArrayLike] | Sequence[ArrayLike] | np.ndarray,
    rewards: ArrayLike,
    truth: Hashable,
    *,
    laws: ArrayLike | None = None,
    tolerance: float = 1e-9,
) -> MarkovLowerBound:
    """The bound for a controlled Markov chain whose parameter is one of finitely many.

    `transitions[name][x, a, y]` is the chance of moving from state x to y under action a, for
    each parameter in a dict or list, and `truth` names the true one. `rewards[x, a]` is known.
    `laws` has a row of actions, by state, for each control law; the default is all of them, in
    lexicographic order. Each must give an irreducible chain under the truth, and a single
    recurrent class under the others. Probabilities within a relative `tolerance` count as equal,
    as do mean rewards within `tolerance` times the range of the rewards.
    """
    rewards = _finite("rewards", rewards, "(states, actions)", 2)
    named = transitions.items() if isinstance(transitions, Mapping) else enumerate(transitions)
    kernels = {name: _kernel(name, kernel, rewards.shape) for name, kernel in named}
    if truth not in kernels:
        raise ValueError(f"truth must be one of the parameters {list(kernels)}, got {truth!r}.")
    if not 0 <= tolerance < 1:
        raise ValueError(f"tolerance must be at least 0 and under 1, got {tolerance}.")
    laws = _laws(laws, *rewards.shape)
    used = np.arange(len(rewards)), laws
    surplus = (rewards - rewards.min())[used]

    def gaps_of(stationary: np.ndarray) -> np.ndarray:
        means = (stationary * surplus).sum(axis=1)
        return np.where(means.max() - means > tolerance * surplus.max(), means.max() - means, 0.0)

    true = kernels.pop(truth)
    stationary = _stationary(truth, true[used], laws, irreducible=True)
    gaps = gaps_of(stationary)
    optimal, information, bad = gaps == 0, {}, []
    for name, kernel in kernels.items():
        same = np.isclose(true, kernel, rtol=tolerance, atol=1e-15)
        divergence = np.where(same, 0, poisson_kl(true, kernel)).sum(axis=-1)
        information[name] = (stationary * divergence[used]).sum(axis=1)
        if not information[name][optimal].any():
            other = _stationary(name, kernel[used], laws, irreducible=False)
            bad += [name] if gaps_of(other)[optimal].all() else []

    rows = np.reshape([information[name] for name in bad], (len(bad), len(laws)))
    rates = np.zeros(len(laws))
    rates[~optimal] = finite_rates(gaps[~optimal], rows[:, ~optimal])
    means = (stationary * rewards[used]).sum(axis=1)
    return MarkovLowerBound(float(rates @ gaps), rates, gaps, laws, means, information, tuple(bad))


def _stationary(
    name: Hashable, chains: np.ndarray, laws: np.ndarray, *, irreducible: bool
) -> np.ndarray:
    """The stationary law of each chain in a stack."""
    identity = np.eye(chains.shape[-1])
    reach = np.sign(chains + identity)
    for _ in range(len(identity).bit_length()):
        reach = np.sign(reach @ reach)
    recurrent = reach.all(axis=1)
    fit = recurrent.all(axis=1) if irreducible else recurrent.any(axis=1)
    if not fit.all():
        fault = "is not irreducible" if irreducible else "has several recurrent classes"
        raise ValueError(
            f"Under parameter {name!r} the chain of law {laws[fit.argmin()].tolist()} {fault}. "
            "Pass laws= without it."
        )
    # Outflow is summed, not taken from 1, so that a slowly mixing chain keeps its digits.
    moves = chains * (1 - identity)
    balance = (moves - identity * moves.sum(axis=-1, keepdims=True)).mT.copy()
    balance[:, -1] = 1
    return np.maximum(np.linalg.solve(balance, identity[-1]), np.finfo(float).tiny)


def _kernel(name: Hashable, value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    label = f"transitions[{name!r}]"
    kernel = _finite(label, value, "(states, actions, states)", 3)
    if kernel.shape != (*shape, shape[0]):
        raise ValueError(
            f"{label} must have shape {(*shape, shape[0])} to match rewards, got {kernel.shape}."
        )
    bad = (kernel < 0).any(axis=-1) | (abs(kernel.sum(axis=-1) - 1) > 1e-6)
    if bad.any():
        x, a = np.argwhere(bad)[0]
        raise ValueError(
            f"{label}[{x}, {a}] must be non-negative and sum to 1, got {kernel[x, a].tolist()}."
        )
    return kernel / kernel.sum(axis=-1, keepdims=True)


def _laws(laws: ArrayLike | None, states: int, actions: int) -> np.ndarray:
    if laws is None:
        if actions**states > MAX_LAWS:
            raise ValueError(
                f"There are {actions}^{states} control laws, and the limit is {MAX_LAWS:,}. "
                "Pass those that matter as laws=."
            )
        return np.array(list(product(range(actions), repeat=states)))
    given = _finite("laws", laws, "(laws, states)", 2)
    if given.shape[1] != states or not np.isin(given, np.arange(actions)).all():
        raise ValueError(f"Each law must list {states} actions, each from 0 to {actions - 1}.")
    return given.astype(int)


def _finite(name: str, value: ArrayLike, shape: str, ndim: int) -> np.ndarray:
    array = np.asarray(value, dtype=float)
    if array.ndim != ndim or not array.size:
        raise ValueError(f"{name} must be non-empty with shape {shape}, got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return array


def _variance(value: ArrayLike, shape: tuple[int, ...] = ()) -> np.ndarray:
    variance = np.asarray(value, dtype=float)
    if variance.shape not in ((), shape) or not (np.isfinite(variance) & (variance > 0)).all():
        each = ", or one for each arm" if shape else ""
        raise ValueError(f"variance must be a positive, finite number{each}, got {value!r}.")
    return variance
