"""OSSB: explore at the rates that the lower bound's programme gives for the current estimate."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, leaders
from bayesbandit.core.checks import check_number
from bayesbandit.core.errors import ModelError, SolverError
from bayesbandit.numerics.allocation import linear_gaps, linear_rates
from bayesbandit.numerics.batching import block_max, run_once
from bayesbandit.numerics.divergences import bernoulli_kl, gaussian_kl
from bayesbandit.numerics.trees import either
from bayesbandit.policies.assumptions import require_plain_arms, require_unit_rewards, reward_range
from bayesbandit.policies.base import Feedback, Policy, evenly
from bayesbandit.policies.counts import Counts
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

GROWTH = 1.2
"""For linear arms, the rates are solved again once an arm's pulls have grown by this factor."""
_MOST_RATE = 1e30


class Solved(NamedTuple):
    """The last solution for linear arms, and the pulls that it was made from."""

    pulls: jax.Array
    gaps: jax.Array
    rates: jax.Array


class State(NamedTuple):
    """What OSSB keeps."""

    counts: Counts
    explored: jax.Array
    """Rounds that did not exploit."""
    solved: Solved | tuple[()]


@dataclass(frozen=True)
class OSSB(Policy):
    """Exploit once each arm has (1 + gamma) × its rate × ln t pulls, and otherwise catch up.

    Parameters
    ----------
    gamma
        The margin over the lower bound's rates.
    epsilon
        Every arm gets at least this share of the exploring rounds. Under 1 / K; 0.3 / K if None.
    variance
        That of the noise, for Gaussian rewards. If None, rewards lie in [0, 1], and the rates
        are those of Bernoulli arms.
    features
        One row for each arm, where mean rewards are linear in them. Needs `variance`.
    """

    gamma: float = 0.05
    epsilon: float | None = None
    _: KW_ONLY
    variance: float | None = None
    features: Any = None

    traced = ("gamma", "epsilon")
    uses_posterior = False

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)
        if self.epsilon is not None:
            check_number("epsilon", self.epsilon, 0, 1)
        if self.variance is not None:
            check_number("variance", self.variance, 1e-30)
        if self.features is None:
            return
        if self.variance is None:
            raise ModelError("With features, give OSSB the variance of the noise too.")
        try:
            table = np.asarray(self.features, float)
        except (TypeError, ValueError):
            table = np.empty(0)
        if table.ndim != 2 or not table.size or not np.isfinite(table).all():
            raise ModelError("features must be finite numbers, with one row for each arm.")
        object.__setattr__(self, "features", tuple(map(tuple, table.tolist())))

    def check(self, problem: Problem) -> None:
        require_plain_arms(problem, self)
        arms = problem.actions.size
        if self.epsilon is not None and self.epsilon * arms >= 1:
            raise ModelError(f"With {arms} arms, OSSB's epsilon must be under 1/{arms}.")
        if self.variance is not None:
            reward_range(problem)  # Refuses a reward that cannot be observed.
        else:
            try:
                require_unit_rewards(problem, self)
            except ModelError as error:
                raise ModelError(f"{error} For Gaussian rewards, give OSSB a variance.") from None
        if self.features is not None:
            _require_linear(problem, np.array(self.features))

    def init(self, problem: Problem) -> State:
        counts = Counts.zeros(problem.actions.size)
        solved = () if self.features is None else Solved(counts.pulls, counts.means, counts.means)
        return State(counts, jnp.zeros((), int), solved)

    def choose(self, key: jax.Array, state: State, turn: Turn) -> Choice:
        index, exploring = self._index(state, turn)
        return turn.best(key, index)._replace(memo=exploring)

    def probabilities(self, key: jax.Array, state: State, turn: Turn) -> jax.Array:
        return evenly(leaders(turn.restrict(self._index(state, turn)[0])))

    def update(self, state: State, feedback: Feedback) -> State:
        counts, solved = state.counts.add(feedback), state.solved
        if isinstance(solved, Solved):
            solved = self._refreshed(solved, counts)
        return State(counts, state.explored + (feedback.memo == 1), solved)

    def _index(self, state: State, turn: Turn) -> tuple[jax.Array, jax.Array]:
        """Scores whose leaders are the arms to play, and whether that is exploring."""
        pulls, (leading, rates) = state.counts.pulls.astype(float), self._rates(state, turn)
        rates = jnp.where(leading | ~turn.allowed, 0, jnp.minimum(rates, _MOST_RATE))
        fewest = jnp.where(turn.allowed, pulls, jnp.inf).min()
        behind = jnp.any(pulls < (1 + self.gamma) * rates * jnp.log(jnp.asarray(turn.t, float)))
        epsilon = 0.3 / len(pulls) if self.epsilon is None else self.epsilon
        starved = (fewest == 0) | behind & (fewest <= epsilon * (state.explored + 1))
        catch_up = jnp.where(rates > 0, -pulls / rates, -jnp.inf)
        index = jnp.where(behind, catch_up, jnp.where(leading, -pulls, -jnp.inf))
        return jnp.where(starved, -pulls, index), behind & (fewest > 0)

    def _rates(self, state: State, turn: Turn) -> tuple[jax.Array, jax.Array]:
        """Which arms lead, and the others' pulls per unit of ln t."""
        counts = state.counts
        if isinstance(state.solved, Solved):
            return leaders(turn.restrict(-state.solved.gaps)), state.solved.rates
        if self.variance is None:
            # A leader whose mean was exactly 1 would make every rate 0.
            means = (counts.rewards.total + 0.5) / (counts.pulls + 1)
            divergence = bernoulli_kl(means, turn.restrict(means).max())
        else:
            means = counts.means
            divergence = gaussian_kl(means, turn.restrict(means).max(), self.variance)
        return leaders(turn.restrict(means)), 1 / divergence

    def _refreshed(self, solved: Solved, counts: Counts) -> Solved:
        stale = jnp.any(counts.pulls > GROWTH * solved.pulls)

        def solve() -> Solved:
            shape = jax.ShapeDtypeStruct((2, *solved.gaps.shape), solved.gaps.dtype)
            inputs = stale, counts.pulls, counts.means
            found = jax.pure_callback(self._solve, shape, *inputs, vmap_method="broadcast_all")
            new = Solved(counts.pulls, found[0], found[1])
            return either(stale, new, solved)

        return jax.lax.cond(block_max(stale), solve, lambda: solved)

    def _solve(self, stale: Any, pulls: Any, means: Any) -> np.ndarray:
        """On the host, in float64: gaps and rates at each stale run's least-squares estimate."""
        stale, pulls, means = map(np.asarray, (stale, pulls, means))
        features, variance = np.array(self.features), self.variance or 1.0
        units = np.maximum(abs(features).max(axis=0), np.finfo(float).tiny)
        features = features / units
        found = np.zeros((*stale.shape, 2, len(features)), means.dtype)
        for run in map(tuple, np.argwhere(stale)):
            weight = np.sqrt(pulls[run])
            theta = np.linalg.lstsq(features * weight[:, None], means[run] * weight)[0]
            gaps = linear_gaps(features, theta)
            try:
                rates = linear_rates(features, theta, variance)
            except SolverError:  # Near a tie. The rates of unrelated arms are always enough.
                rates = 2 * variance / np.where(gaps > 0, gaps, np.inf) ** 2
            found[run] = gaps, np.minimum(rates, _MOST_RATE)
        return found


def _require_linear(problem: Problem, features: np.ndarray) -> None:
    """Refuse features that do not fit the mean rewards at typical parameters."""
    model, arms = problem.traced, problem.actions.size
    if len(features) != arms:
        raise ModelError(f"OSSB's features have {len(features)} rows, and there are {arms} arms.")

    def typical_means() -> jax.Array:
        values = model.example_values(model.example)
        return problem.rewards.scores({name: values[name] for name in model.parameters})

    means = problem.cache.get("typical means", lambda: run_once(typical_means)).astype(float)
    misfit = abs(means - features @ np.linalg.lstsq(features, means)[0])
    if misfit.max() > 1e-4 * abs(means).max():
        raise ModelError("The model's mean rewards are not linear in the features given to OSSB.")
