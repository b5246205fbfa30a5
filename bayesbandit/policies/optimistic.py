"""Policies that act on an optimistic view of the posterior."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri

from bayesbandit.actions.choices import Choice
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import BanditWarning, ModelError
from bayesbandit.inference.scores import FAR_TAIL
from bayesbandit.policies import ellipsoid
from bayesbandit.policies.base import IndexPolicy
from bayesbandit.policies.turn import Turn, require_finite
from bayesbandit.problem import Problem


class _Optimist(IndexPolicy):
    """Uses its `index` where scores are optimistic one by one, and otherwise searches."""

    def is_exact(self, problem: Problem) -> bool:
        """Whether the most promising action is sure to be found."""
        return not self._searches(problem) or problem.actions.candidates() is not None

    def check(self, problem: Problem) -> None:
        problem.rewards.require_scores(type(self).__name__)
        if not self.is_exact(problem):
            warnings.warn(
                f"{type(self).__name__} is heuristic on {problem.actions!r}: the actions are too "
                f"many to list, so it climbs from {ellipsoid.STARTS} starts, and may stop at a "
                "local optimum.",
                BanditWarning,
                stacklevel=5,
            )

    def choose(self, key: jax.Array, state: Any, turn: Turn) -> Choice:
        if self._searches(turn.problem):
            return self._search(key, turn)
        if not turn.actions.can_circle:
            return super().choose(key, state, turn)
        # A bonus must not make a negative cycle out of costs that the posterior keeps positive.
        first, second = jax.random.split(key)
        index, law = self.index(first, state, turn), turn.law(first)
        highest = law.upper(jnp.asarray(FAR_TAIL if "spread" in law.drawn else 1e-30))
        return turn.best(second, jnp.where(highest <= 0, jnp.minimum(index, 0), index))

    def _searches(self, problem: Problem) -> bool:
        return problem.actions.encoding.continuous

    def _search(self, key: jax.Array, turn: Turn) -> Choice:
        return ellipsoid.best_on_ellipsoid(key, turn, self._radius(turn))

    def _radius(self, turn: Turn) -> jax.Array:
        raise NotImplementedError


@dataclass(frozen=True)
class BayesUCB(_Optimist):
    """Maximise the posterior quantile of the expected reward at the level 1 - 1 / max(t, 2).

    On paths each edge takes its own quantile. On regions the reward is taken to be normal.
    """

    def check(self, problem: Problem) -> None:
        if self._searches(problem):
            require_finite(problem, self, "std")
        super().check(problem)

    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        return turn.law(key).upper(self._tail(turn))

    def _radius(self, turn: Turn) -> jax.Array:
        return -ndtri(self._tail(turn))

    def _tail(self, turn: Turn) -> jax.Array:
        return 1 / jnp.maximum(jnp.asarray(turn.t, float), 2)


@dataclass(frozen=True)
class PosteriorUCB(_Optimist):
    """Maximise the posterior mean of the expected reward plus `beta` × its deviation × sqrt(ln t).

    On paths each edge takes its own bonus.
    """

    beta: float

    traced = ("beta",)

    def __post_init__(self) -> None:
        check_number("beta", self.beta)

    def check(self, problem: Problem) -> None:
        require_finite(problem, self, "std")
        super().check(problem)

    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        law = turn.law(key)
        return law.mean() + self._radius(turn) * law.std()

    def _radius(self, turn: Turn) -> jax.Array:
        return self.beta * jnp.sqrt(jnp.log(jnp.asarray(turn.t, float)))


@dataclass(frozen=True)
class LevelSetUCB(_Optimist):
    """Maximise the highest expected reward over a plausible set, of radius sqrt(`beta` ln t).

    The "ellipsoid" is a level set of a normal or log-normal posterior; under any other it has the
    scores' mean and covariance. The "box" gives each score an interval of its own, between the
    quantiles that lie so many deviations out in a normal. `beta` is `PosteriorUCB`'s squared.
    """

    beta: float
    shape: Literal["ellipsoid", "box"] = "ellipsoid"

    traced = ("beta",)

    def __post_init__(self) -> None:
        check_number("beta", self.beta)
        if self.shape not in ("ellipsoid", "box"):
            raise ModelError(f"shape must be 'ellipsoid' or 'box', not {self.shape!r}.")

    def check(self, problem: Problem) -> None:
        if self.shape == "ellipsoid":
            if problem.rewards.ranking:
                kind = type(problem.actions).__name__
                raise ModelError(f"LevelSetUCB has no ellipsoid on {kind}. Use shape='box'.")
            require_finite(problem, self, "std")
        super().check(problem)

    def index(self, key: jax.Array, state: Any, turn: Turn) -> jax.Array:
        law, radius = turn.law(key), self._radius(turn)
        if self.shape == "box" or ellipsoid.is_log_normal(law):
            return ellipsoid.end_of_interval(law, radius)
        return law.mean() + radius * law.std()

    def _searches(self, problem: Problem) -> bool:
        encoding = problem.actions.encoding
        return encoding.linear if self.shape == "ellipsoid" else encoding.continuous

    def _search(self, key: jax.Array, turn: Turn) -> Choice:
        if self.shape == "box":
            return ellipsoid.best_in_box(key, turn, self._radius(turn))
        return ellipsoid.best_on_ellipsoid(key, turn, self._radius(turn), in_logs=True)

    def _radius(self, turn: Turn) -> jax.Array:
        return jnp.sqrt(self.beta * jnp.log(jnp.asarray(turn.t, float)))
