"""What users can ask of an agent's posterior."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import leaders
from bayesbandit.core.checks import check_count, check_number, some_seed
from bayesbandit.core.errors import ModelError, SolverError
from bayesbandit.core.lazy import pd
from bayesbandit.export import to_arviz
from bayesbandit.export.draws import independent_draws, with_derived
from bayesbandit.export.rows import Observations
from bayesbandit.live.state import AgentState
from bayesbandit.numerics.batching import stored
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.policies.base import evenly
from bayesbandit.policies.learner import FAILED
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

_DRAWS_AT_ONCE = 2048
_NUMBERS_AT_ONCE = 2**21
ARM_DRAWS = 2**17
"""Gives probabilities a standard error of 0.0014 at most, where the posterior is exact."""
SOLVED_DRAWS = 2**10


class PosteriorView:
    """Summaries of the posterior as it now stands. Looking never changes later decisions."""

    def __init__(
        self,
        problem: Callable[[], Problem],
        now: Callable[[], AgentState],
        observations: Callable[[], Observations],
    ) -> None:
        self._problem, self._now, self._observations = problem, now, observations

    def __repr__(self) -> str:
        return f"Posterior({self.problem.inference.name}, {self._now().absorbed} outcomes)"

    @property
    def problem(self) -> Problem:
        """The agent's problem."""
        return self._problem()

    def mean(self) -> dict[str, np.ndarray]:
        """Each parameter's mean, by site; exact if the posterior is."""
        return self._by_site(self._call("moments", self.problem.posterior.moments)[0])

    def std(self) -> dict[str, np.ndarray]:
        """Each parameter's standard deviation, by site; exact if the posterior is."""
        return self._by_site(self._call("moments", self.problem.posterior.moments)[1])

    def draws(
        self, n: int, seed: int | None = None, *, deterministic: bool = False
    ) -> dict[str, np.ndarray]:
        """`n` draws of each parameter, draws first; if asked, of their deterministic sites too."""
        check_count("n", n, 1)
        with self.problem.precision():
            draws = independent_draws(
                self.problem, self._belief(), as_key(seed_words(some_seed(seed))), n
            )
            return self._by_site(with_derived(self.problem, draws) if deterministic else draws)

    def rewards(self, context: Any = None, *, level: float = 0.95) -> "pd.DataFrame":
        """The `mean`, `std` and central interval, `lower` to `upper`, of each score.

        A score is the expected reward of an arm, or what an edge or a coordinate adds to it.
        """
        check_number("level", level, 0.01, 0.9999)

        def summarise(belief: Any, context: Any, tail: Any) -> tuple[Any, ...]:
            law = Turn(self.problem, belief, 1, context).law(as_key(seed_words(0)))
            ends = jax.vmap(law.upper)(jnp.array([1 - tail, tail]))
            return (law.mean(), law.std(), *ends), "mean" in law.drawn, "spread" in law.drawn

        given, tail = self.problem.admission.context(context), (1 - level) / 2
        found, rough_mean, rough_spread = self._call("rewards", summarise, given, tail)
        columns = np.array(found, float)
        if (
            rough_spread and self.problem.posterior.method == "conjugate"
        ):  # A policy's few draws would not do.
            count, keep = self._draw_count(), lambda turn, key, scores: scores
            scores = np.concatenate(self._over_draws("scores", keep, count, context, None, 0))
            columns[0] = scores.mean(0, float) if rough_mean else columns[0]
            columns[1] = np.where(np.isinf(columns[1]), np.inf, scores.std(0, float))
            columns[2:] = np.quantile(scores, [tail, 1 - tail], axis=0)
        if rough_spread:  # Draws give numbers even where these moments do not exist.
            first, second = self._infinite_moments(given)
            columns[0] = np.where(rough_mean & (first != 0), first, columns[0])
            columns[1] = np.where(second != 0, np.inf, columns[1])
        return pd.DataFrame(
            columns.T, _index(self.problem.actions.labels), ["mean", "std", "lower", "upper"]
        )

    def probability_best(
        self, context: Any = None, *, available: Iterable[Any] | None = None, seed: int = 0
    ) -> "pd.Series":
        """The chance that each action is best, from draws.

        On arms, every label is listed, tied arms share a draw, and retired ones have none.
        Otherwise only the actions that were best in some draw are listed, likeliest first.
        """
        actions = self.problem.actions
        if actions.encoding.one_arm:
            shares = self._average("best", lambda x: evenly(leaders(x)), context, available, seed)
            return by_label(shares / shares.sum(), actions.labels, "probability_best")

        def solve(turn: Turn, key: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
            choices = jax.vmap(turn.best)(jax.random.split(key, len(scores)), scores)
            return choices.action, jnp.any(jnp.asarray(choices.failed))

        counts: Counter[Any] = Counter()
        for chosen, failed in self._over_draws(
            "best", solve, SOLVED_DRAWS, context, available, seed
        ):
            if failed:
                raise SolverError(FAILED)
            counts.update(map(actions.encoding.label, chosen))
        labels, wins = zip(*counts.most_common(), strict=True)
        return by_label(np.array(wins) / sum(wins), labels, "probability_best")

    def expected_loss(
        self, context: Any = None, *, available: Iterable[Any] | None = None, seed: int = 0
    ) -> "pd.Series":
        """The expected reward a round that is given up by settling on each arm, from draws.

        It is measured against the best of the available arms. The others' is NaN.
        """
        if not self.problem.actions.encoding.one_arm:
            raise ModelError("expected_loss needs bb.Arms. Elsewhere, see probability_best.")
        losses = self._average("loss", shortfalls, context, available, seed)
        losses = np.where(np.isinf(losses), np.nan, losses)
        return by_label(losses, self.problem.actions.labels, "expected_loss")

    def to_arviz(self, **settings: Any) -> Any:
        """The posterior, prior, data and predictions for ArviZ; see `export.to_arviz`."""
        return to_arviz(self.problem, self._observations(), **settings)

    def _belief(self) -> Any:
        return self._now().known.belief

    def _infinite_moments(self, context: Any) -> np.ndarray:
        moments = self.problem.rewards.moments
        with self.problem.precision():
            if not moments.of_prior.any():
                return moments.of_prior
            draw = {name: x[0] for name, x in self.draws(1, seed=0).items()}
            return moments.of_posterior(draw, self._observations().weighted, context)

    def _average(
        self, name: str, of_scores: Any, context: Any, available: Any, seed: int
    ) -> np.ndarray:
        """The posterior mean of a function of the available arms' scores."""

        def mean(turn: Turn, key: jax.Array, scores: jax.Array) -> jax.Array:
            return jax.vmap(lambda x: of_scores(turn.restrict(x)))(scores).mean(0)

        parts = self._over_draws(name, mean, self._draw_count(), context, available, seed)
        average = np.mean(parts, 0, dtype=float)
        if np.isnan(average).any():
            raise SolverError(FAILED)
        return average

    def _draw_count(self) -> int:
        if not self.problem.posterior.cheap:
            return 4 * _DRAWS_AT_ONCE
        return max(SOLVED_DRAWS, min(ARM_DRAWS, 2**25 // self.problem.actions.size))

    def _over_draws(
        self, name: str, reduce: Any, count: int, context: Any, available: Any, seed: int
    ) -> list[Any]:
        """`reduce(turn, key, scores)` for each of several sets of draws."""
        problem, size = self.problem, self._at_once(min(count, _DRAWS_AT_ONCE))

        def some(belief: Any, words: jax.Array, place: Any, context: Any, allowed: Any) -> Any:
            first, second = jax.random.split(jax.random.fold_in(as_key(words), place))
            turn = Turn(problem, belief, 1, context, allowed, problem.actions.cold_start())
            return reduce(turn, second, turn.draws(first, size))

        now = self._now()
        allowed = problem.actions.encoding.mask(available, now.retired)
        given = problem.admission.context(context), allowed
        words, belief = seed_words(some_seed(seed)), now.known.belief
        return [
            self._call(name, some, words, i, *given, belief=belief)
            for i in range(-(-count // size))
        ]

    def _at_once(self, most: int) -> int:
        model = self.problem.traced
        return max(
            1, min(most, _NUMBERS_AT_ONCE // (model.size(model.parameters) + model.actions.size))
        )

    def _call(
        self, name: Any, function: Callable[..., Any], *arguments: Any, belief: Any = None
    ) -> Any:
        """`function(belief, *arguments)`, compiled once for the problem, as NumPy arrays."""
        compiled = self.problem.cache.jit((PosteriorView, name), function)
        with self.problem.precision():
            result = compiled(self._belief() if belief is None else belief, *arguments)
            return jax.tree.map(np.array, result)

    def _by_site(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[name] for name in self.problem.traced.sites if name in values}


def shortfalls(scores: jax.Array) -> jax.Array:
    """How far each score is below the highest."""
    scores = stored(scores)
    return scores.max() - scores


def by_label(values: np.ndarray, labels: Iterable[Any], name: str) -> "pd.Series":
    """A Series indexed by action."""
    return pd.Series(values, _index(labels), name=name)


def _index(labels: Iterable[Any]) -> "pd.Index":
    return pd.Index(list(labels), name="action", tupleize_cols=False)
