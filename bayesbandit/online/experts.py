"""Learners that choose among arms from each arm's total reward, real or estimated."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bayesbandit.core.errors import ModelError
from bayesbandit.numerics import weights
from bayesbandit.online.arguments import Schedule, scheduled


class OnlineLearner(ABC):
    """A rule from totals to probabilities."""

    sees_all: ClassVar[bool] = True
    """Whether every arm's reward is revealed, so that the totals do not depend on the plays."""

    @abstractmethod
    def probabilities(self, totals: np.ndarray, t: Any, horizon: int) -> np.ndarray:
        """The chance of each arm, for rows of totals. `t` is a round, or a column of them."""

    def credit(self, chances: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """What a round adds to the totals, one row a run."""
        return rewards


@dataclass(frozen=True, kw_only=True)
class FollowTheLeader(OnlineLearner):
    """Play the arm with the largest total so far. `ties="first"` makes it deterministic."""

    ties: Literal["random", "first"] = "random"

    def __post_init__(self) -> None:
        if self.ties not in ("random", "first"):
            raise ModelError(f"ties must be 'random' or 'first', not {self.ties!r}.")

    def probabilities(self, totals: np.ndarray, t: Any, horizon: int) -> np.ndarray:
        leads = weights.centred(totals) == 0
        if self.ties == "first":
            leads &= leads.cumsum(axis=-1) == 1
        return leads / leads.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, kw_only=True)
class _Exponential(OnlineLearner):
    anytime: bool = False
    rate: Schedule | None = None

    def __post_init__(self) -> None:
        if self.rate is not None:
            if self.anytime:
                raise ModelError("Give a rate or anytime=True, not both.")
            scheduled("rate", self.rate, 1)

    @abstractmethod
    def _tuned(self, arms: int, rounds: Any) -> Any: ...

    def probabilities(self, totals: np.ndarray, t: Any, horizon: int) -> np.ndarray:
        rate: Any = self.rate
        if rate is None:
            rate = self._tuned(totals.shape[-1], t if self.anytime else horizon)
        elif callable(rate):
            rate = np.array([[scheduled("rate", rate, s)] for s in np.ravel(t).tolist()])
        return weights.probabilities(totals, rate)


class Hedge(_Exponential):
    """Exponential weights on the totals of all K arms, which it sees every round.

    The rate is sqrt(8 ln K / T), or sqrt(4 ln K / t) if `anytime`, unless `rate` gives a number
    or a function of the round.
    """

    def _tuned(self, arms: int, rounds: Any) -> Any:
        return weights.hedge_rate(arms, rounds, anytime=self.anytime)


class EXP3(_Exponential):
    """Hedge on unbiased estimates, made from the reward of the arm played and no other.

    The rate is sqrt(2 ln K / (K T)), or sqrt(ln K / (K t)) if `anytime`, unless `rate` gives a
    number or a function of the round.
    """

    sees_all = False

    def _tuned(self, arms: int, rounds: Any) -> Any:
        return weights.exp3_rate(arms, rounds, anytime=self.anytime)

    def credit(self, chances: np.ndarray, arms: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        return weights.exp3_estimate(chances, arms, rewards[np.arange(len(arms)), arms])
