"""Who sets the rewards: a table, a shipped adversary or a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.core.checks import check_count, reals
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.online.arguments import frozen

Move = Callable[[int, np.ndarray, np.ndarray], np.ndarray]
"""Rewards, one row a run, from the round, the learner's probabilities and its last plays."""


@dataclass(frozen=True, slots=True)
class History:
    """What an adversary knows in one run before a round: all but the arm about to be drawn."""

    round: int
    """The round to set rewards for, from 1."""
    actions: np.ndarray
    """The arms played so far, oldest first."""
    rewards: np.ndarray
    """Every arm's rewards so far, one row a round."""
    probabilities: np.ndarray
    """The learner's chance of playing each arm in this round."""
    rng: np.random.Generator
    """This run's own random numbers, the same against every learner."""
    memory: dict[Any, Any]
    """A place for the adversary's state, empty at the start of each run."""


class Adversary(ABC):
    """Sets the rewards of all runs at once."""

    arms: int

    @abstractmethod
    def start(self, runs: int, horizon: int, seed: int) -> Move:
        """Begin fresh runs."""


def leader_trap(horizon: int) -> np.ndarray:
    """Rewards of two arms on which the leader is always the wrong one, after the first round.

    >>> leader_trap(4).tolist()
    [[0.5, 0.0], [0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]
    """
    rewards = np.eye(2)[np.arange(check_count("horizon", horizon, 1)) % 2]
    rewards[0, 0] = 0.5
    return rewards


class Coins(Adversary):
    """An oblivious adversary whose arms pay 1 with the chances `means`, afresh in each run."""

    def __init__(self, means: ArrayLike) -> None:
        self.means = _in_unit_range("The means", means)
        if self.means.ndim != 1 or not self.means.size:
            raise DataError(f"Coins needs one mean for each arm, not {means!r}.")
        self.arms = len(self.means)

    def start(self, runs: int, horizon: int, seed: int) -> Move:
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))
        return lambda t, chances, last: (rng.random(chances.shape) < self.means).astype(float)


class Punisher(Adversary):
    """An adaptive adversary that pays 0 on the learner's likeliest arm and 1 on the others."""

    def __init__(self, arms: int) -> None:
        self.arms = check_count("arms", arms, 1)

    def start(self, runs: int, horizon: int, seed: int) -> Move:
        arms = np.arange(self.arms)
        return lambda t, chances, last: (arms != chances.argmax(axis=1)[:, None]).astype(float)


class Table(Adversary):
    """Rewards fixed in advance, one row a round."""

    def __init__(self, rewards: ArrayLike) -> None:
        self.rewards = _in_unit_range("The rewards", rewards)
        if self.rewards.ndim != 2 or not self.rewards.size:
            raise DataError(
                f"A table of rewards has shape (rounds, arms), not {self.rewards.shape}."
            )
        self.arms = self.rewards.shape[1]

    def start(self, runs: int, horizon: int, seed: int) -> Move:
        rewards = np.broadcast_to(self.rewards[:, None], (len(self.rewards), runs, self.arms))
        return lambda t, chances, last: rewards[t - 1]


class Written(Adversary):
    """A user's function from one run's `History` to the rewards."""

    def __init__(self, function: Callable[[History], ArrayLike], arms: int) -> None:
        self.function, self.arms = function, check_count("arms", arms, 1)

    def start(self, runs: int, horizon: int, seed: int) -> Move:
        actions, rewards = np.zeros((runs, horizon), int), np.zeros((runs, horizon, self.arms))
        seeds = np.random.SeedSequence(seed, spawn_key=(0,)).spawn(runs)
        each: list[Any] = [
            (frozen(actions[run]), frozen(rewards[run]), np.random.default_rng(seeds[run]), {})
            for run in range(runs)
        ]

        def move(t: int, chances: np.ndarray, last: np.ndarray) -> np.ndarray:
            if t > 1:
                actions[:, t - 2] = last
            name = f"The adversary's rewards in round {t}"
            for run, (now, own) in enumerate(zip(frozen(chances), each, strict=True)):
                played, paid, rng, memory = own
                history = History(t, played[: t - 1], paid[: t - 1], now, rng, memory)
                answer = reals(name, self.function(history))
                if answer.shape != (self.arms,):
                    raise DataError(f"{name} must have shape ({self.arms},), not {answer.shape}.")
                rewards[run, t - 1] = answer
            return _in_unit_range(name, rewards[:, t - 1])

        return move


def as_adversary(given: Any, arms: int | None, horizon: int | None) -> tuple[Adversary, int]:
    """The adversary that `given` describes, and the number of rounds to play."""
    if isinstance(given, Adversary):
        adversary = given
    elif isinstance(given, type):
        raise ModelError(f"Pass an adversary such as {given.__name__}(...), not its class.")
    elif not callable(given):
        adversary = Table(given)
    elif arms is None:
        raise ModelError("An adversary written as a function needs arms=, the number of arms.")
    else:
        adversary = Written(given, arms)
    if arms is not None and arms != adversary.arms:
        raise ModelError(f"arms={arms!r}, but the adversary has {adversary.arms} arms.")
    if not isinstance(adversary, Table):
        return adversary, check_count("horizon", horizon, 1)
    rows = len(adversary.rewards)
    if horizon is not None and check_count("horizon", horizon, 1) > rows:
        raise ModelError(f"horizon={horizon}, but the table of rewards has only {rows} rounds.")
    return adversary, int(horizon or rows)


def _in_unit_range(name: str, values: ArrayLike) -> np.ndarray:
    array = reals(name, values)
    outside = (array < 0) | (array > 1)
    if outside.any():
        raise DataError(f"{name} must lie in [0, 1], but one is {array[outside][0]}.")
    return array
