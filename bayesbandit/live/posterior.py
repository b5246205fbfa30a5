"""What users can ask of an agent's posterior."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from bayesbandit.actions.choices import leaders
from bayesbandit.core.checks import check_count, check_number, some_seed
from bayesbandit.core.errors import DataError, ModelError, SolverError
from bayesbandit.core.lazy import pd
from bayesbandit.core.progress import showing
from bayesbandit.export import to_arviz
from bayesbandit.export.draws import independent_draws, with_derived
from bayesbandit.export.rows import Observations
from bayesbandit.inference.base import Cost
from bayesbandit.inference.evidence import Weighing
from bayesbandit.inference.scores import KnownMean, SampledScores
from bayesbandit.live.packing import as_words
from bayesbandit.live.state import AgentState
from bayesbandit.live.tables import Users, read_users
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import stored
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import joined, take
from bayesbandit.policies.base import evenly
from bayesbandit.policies.learner import FAILED
from bayesbandit.policies.turn import Turn
from bayesbandit.problem import Problem

_DRAWS_AT_ONCE, _DRAWS_FOR_USER = 2048, 64
_NUMBERS_AT_ONCE = 2**21
ARM_DRAWS = 2**17
"""Gives probabilities a standard error of 0.0014 at most, where the posterior is exact."""
SOLVED_DRAWS = 2**10
_SUMMARIES = ["mean", "std", "lower", "upper"]


class PosteriorView:
    """Summaries of the posterior as it now stands. Looking never changes later decisions."""

    def __init__(
        self,
        problem: Callable[[], Problem],
        now: Callable[[], AgentState],
        observations: Callable[[], Observations],
        lock: Any,
    ) -> None:
        self._problem, self._now, self._observations, self._lock = problem, now, observations, lock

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
        with self._lock, self.problem.precision():
            draws = independent_draws(
                self.problem, self._belief(), as_key(seed_words(some_seed(seed))), n
            )
            return self._by_site(with_derived(self.problem, draws) if deterministic else draws)

    def rewards(
        self,
        context: Any = None,
        *,
        level: float = 0.95,
        available: Any = None,
        actions: Any = None,
    ) -> "pd.DataFrame":
        """The `mean`, `std` and central interval, `lower` to `upper`, of each score.

        A score is the expected reward of an arm, or what an edge or a coordinate adds to it.
        On `Candidates`, `available` gives the items. With a list of `actions`, the rows are their
        expected rewards instead.
        """
        check_number("level", level, 0.01, 0.9999)
        if actions is not None:
            return self._rewards_of(actions, context, level)
        (problem := self.problem).rewards.require_scores("A table by entry")

        def summarise(belief: Any, context: Any, request: Any, tail: Any) -> tuple[Any, ...]:
            law = _turn(problem, belief, context, request).law(as_key(seed_words(0)))
            ends = jax.vmap(law.upper)(jnp.array([1 - tail, tail]))
            return (law.mean(), law.std(), *ends), "mean" in law.drawn, "spread" in law.drawn

        given, tail = self.problem.admission.context(context), (1 - level) / 2
        labels, request = self._request(available)
        found, rough_mean, rough_spread = self._call("rewards", summarise, given, request, tail)
        columns = np.array(found, float)
        if (
            rough_spread and self.problem.posterior.method == "conjugate"
        ):  # A policy's few draws would not do.
            count, keep = self._draw_count(), lambda turn, key, scores: scores
            scores = np.concatenate(self._over_draws("scores", keep, count, context, available, 0))
            columns[0] = scores.mean(0, float) if rough_mean else columns[0]
            columns[1] = np.where(np.isinf(columns[1]), np.inf, scores.std(0, float))
            columns[2:] = np.quantile(scores, [tail, 1 - tail], axis=0)
        if (
            rough_spread and not self.problem.actions.encoding.brings_items
        ):  # Draws give numbers even where these moments do not exist.
            first, second = self._infinite_moments(given)
            columns[0] = np.where(rough_mean & (first != 0), first, columns[0])
            columns[1] = np.where(second != 0, np.inf, columns[1])
        return pd.DataFrame(columns.T[: len(labels)], _index(labels), _SUMMARIES)

    def predict(self, contexts: Any, *, available: Any = None) -> "pd.DataFrame":
        """The posterior mean of each score, with a row for each row of a DataFrame of contexts."""
        problem = self.problem

        def mean(belief: Any, context: Any, request: Any) -> jax.Array:
            return _turn(problem, belief, context, request).law(as_key(seed_words(0))).mean()

        users, (labels, request) = self._users(contexts), self._request(available)
        means = self._over_users("predict", mean, users, 129 * len(labels), request)
        return pd.DataFrame(means[:, : len(labels)], users.index, _index(labels))

    def probability_best(
        self,
        context: Any = None,
        *,
        available: Iterable[Any] | None = None,
        trip: Any = None,
        seed: int = 0,
    ) -> "pd.Series":
        """The chance that each action is best, from draws.

        On arms, every label is listed, tied arms share a draw, and retired ones have none.
        Otherwise only the actions that were best in some draw are listed, likeliest first.
        With a DataFrame of several contexts, it is the average over them.
        """
        actions = self.problem.actions
        available = actions.encoding.asked(available, trip)
        if actions.encoding.one_score:
            shares = self._average("best", lambda x: evenly(leaders(x)), context, available, seed)
            return by_label(shares / shares.sum(), self._request(available)[0], "probability_best")

        def solve(turn: Turn, key: jax.Array, drawn: Any) -> tuple[jax.Array, jax.Array]:
            def search(pair: Any) -> Any:
                given = Given(turn.problem.traced.example.action, turn.context)
                return turn.problem.rewards.best(pair[0], pair[1], given, turn.request)

            pairs = jax.random.split(key, len(jax.tree.leaves(drawn)[0])), drawn
            if turn.problem.rewards.search:
                choices = jax.lax.map(search, pairs)
            else:
                choices = jax.vmap(turn.best)(*pairs)
            return choices.action, jnp.any(jnp.asarray(choices.failed))

        counts: Counter[Any] = Counter()
        label = actions.encoding.label
        if trip is not None:
            label = partial(actions.encoding.chosen, mask=actions.encoding.mask(trip))
        for chosen, failed in self._over_draws(
            "best", solve, SOLVED_DRAWS, context, available, seed
        ):
            if failed:
                raise SolverError(FAILED)
            counts.update(map(label, chosen))
        labels, wins = zip(*counts.most_common(), strict=True)
        return by_label(np.array(wins) / sum(wins), labels, "probability_best")

    def expected_loss(
        self, context: Any = None, *, available: Iterable[Any] | None = None, seed: int = 0
    ) -> "pd.Series":
        """The expected reward a round that is given up by settling on each arm, from draws.

        It is measured against the best of the available arms. The others' is NaN.
        """
        if not self.problem.actions.encoding.one_score:
            raise ModelError(
                "expected_loss needs bb.Arms or bb.Candidates. Elsewhere, see probability_best."
            )
        losses = self._average("loss", shortfalls, context, available, seed)
        losses = np.where(np.isinf(losses), np.nan, losses)
        return by_label(losses, self._request(available)[0], "expected_loss")

    def to_arviz(self, **settings: Any) -> Any:
        """The posterior, prior, data and predictions for ArviZ; see `export.to_arviz`.

        For a mixture it is a dict by member, as `az.compare` takes.
        """
        with showing("Exporting to ArviZ"):
            found, members = self._observations(), self.problem.members
            if not members:
                return to_arviz(self.problem, found, **settings)
            pairs = zip(members.items(), found.belief, strict=True)
            return {
                k: to_arviz(x, found._replace(belief=own.state), **settings)
                for (k, x), own in pairs
            }

    def log_evidence(self) -> float:
        """The log probability that the model gave to all the outcomes, before it saw any.

        It is exact if the posterior is, and otherwise estimated. Each outcome's likelihood has the
        exponent that a power and a half-life give it.
        """
        problem = self.problem
        if problem.members:
            return float(scipy.special.logsumexp(self._log_masses()))
        if flat := problem.traced.program.flat:
            raise ModelError(f"The prior of {flat[0]!r} is flat, which leaves no evidence.")
        with self._lock, problem.precision():
            found = self._observations()
            weighing = problem.cache.get(
                Weighing, lambda: Weighing(problem.posterior, problem.admission)
            )
            return weighing.measure(found.belief, found.weighted)

    def model_probabilities(self) -> "pd.Series":
        """The posterior probability of each member of a mixture."""
        if not self.problem.members:
            raise ModelError(
                "There is one model. To compare several, give bb.mixture({name: model})."
            )
        index = pd.Index([*self.problem.members], name="model")
        return pd.Series(scipy.special.softmax(self._log_masses()), index, name="probability")

    def _log_masses(self) -> np.ndarray:
        return self._call("masses", self.problem.posterior.log_masses)  # type: ignore[attr-defined]

    def _belief(self) -> Any:
        with self.problem.precision():
            self.problem.require_proper(belief := self._now().known.belief)
        return belief

    def _rewards_of(self, actions: Any, context: Any, level: float) -> "pd.DataFrame":
        problem, encoding = self.problem, self.problem.actions.encoding
        if encoding.brings_items or not len(actions := [*actions]):
            raise DataError(
                "actions= lists some arms, slates, routes or points. For items, use available=."
            )
        encoded, tail = np.array([*map(problem.actions.encode, actions)]), (1 - level) / 2
        if encoding.one_arm:
            return self.rewards(context, level=level).iloc[encoded]
        count = self._at_once(_DRAWS_AT_ONCE * 4)

        def summarise(belief: Any, context: Any, encoded: Any, tail: Any) -> Any:
            key = as_key(seed_words(0))
            law = Turn(problem, belief, 1, context).law_of(key, encoded)
            if "spread" in law.drawn:  # A policy's few draws would not do.
                draws = problem.posterior.draws(key, belief, count)
                scores = jax.vmap(lambda x: problem.rewards.scores(x, context, 1, encoded))(draws)
                sampled = SampledScores(lambda: (scores, None))
                law = sampled if "mean" in law.drawn else KnownMean(law.mean, sampled)
            return law.mean(), law.std(), law.upper(1 - tail), law.upper(tail)

        found = self._call("listed", summarise, problem.admission.context(context), encoded, tail)
        labels = map(encoding.label, encoded)
        if encoding.brings_trips:  # An encoded route has no direction.
            labels = map(encoding.accepted, actions)
        return pd.DataFrame(np.transpose(found), _index(labels), _SUMMARIES)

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
        problem = self.problem

        def mean(turn: Turn, key: jax.Array, scores: jax.Array) -> jax.Array:
            return jax.vmap(lambda x: of_scores(turn.restrict(x)))(scores).mean(0)

        def for_user(belief: Any, numbered: Any, request: Any, words: Any) -> jax.Array:
            turn = _turn(problem, belief, numbered[1], request)
            key = jax.random.fold_in(as_key(words), numbered[0])
            return mean(turn, key, turn.draws(key, _DRAWS_FOR_USER))

        labels, request = self._request(available)
        if isinstance(context, pd.DataFrame) and len(context) != 1:
            if not (users := self._users(context)).count:
                raise DataError("There are no contexts to average over.")
            rows = np.tile(
                np.arange(users.count), -(-self._draw_count() // _DRAWS_FOR_USER // users.count)
            )
            users = users._replace(
                contexts=(np.arange(len(rows)), take(users.contexts, rows)), count=len(rows)
            )
            width = _DRAWS_FOR_USER * (len(labels) + self._drawn_size())
            parts = self._over_users(
                (name, "users"), for_user, users, width, request, seed_words(some_seed(seed))
            )
        else:
            parts = self._over_draws(name, mean, self._draw_count(), context, available, seed)
        average = np.mean(parts, 0, dtype=float)[: len(labels)]
        if np.isnan(average).any():
            raise SolverError(FAILED)
        return average

    def _draw_count(self) -> int:
        if self.problem.posterior.cost > Cost.FILTER:
            return 4 * _DRAWS_AT_ONCE
        return max(SOLVED_DRAWS, min(ARM_DRAWS, 2**25 // self.problem.actions.size))

    def _over_draws(
        self, name: str, reduce: Any, count: int, context: Any, available: Any, seed: int
    ) -> list[Any]:
        """`reduce(turn, key, scores)` for each of several sets of draws.

        Where there are no scores, it gets the parameters.
        """
        problem, size = self.problem, self._at_once(min(count, _DRAWS_AT_ONCE))

        def some(belief: Any, words: jax.Array, place: Any, context: Any, request: Any) -> Any:
            first, second = jax.random.split(jax.random.fold_in(as_key(words), place))
            turn = _turn(problem, belief, context, request)
            if problem.rewards.search:
                return reduce(turn, second, problem.posterior.draws(first, belief, size))
            return reduce(turn, second, turn.draws(first, size))

        given = problem.admission.context(context), self._request(available)[1]
        words, belief = seed_words(some_seed(seed)), self._belief()
        return [
            self._call(name, some, words, i, *given, belief=belief)
            for i in range(-(-count // size))
        ]

    def _users(self, contexts: Any) -> Users:
        with self.problem.precision():
            users = read_users(self.problem.traced, contexts)
        self.problem.admission.check_contexts(users.contexts, users.where)
        return users

    def _over_users(self, name: Any, function: Any, users: Users, width: int, *shared: Any) -> Any:
        """`function(belief, context, *shared)` for each user, stacked. `width` is its work."""
        size, belief = (
            min(256, 2 ** (2 * _NUMBERS_AT_ONCE // width or 1).bit_length() // 2),
            self._belief(),
        )

        def some(belief: Any, contexts: Any, steps: Any, *shared: Any) -> Any:
            return jax.vmap(lambda context, _: function(belief, context, *shared))(contexts, steps)

        if not users.count:
            return np.zeros((0, width))
        steps = np.arange(size)
        chunks = (
            take(users.contexts, np.minimum(i + steps, users.count - 1))
            for i in range(0, users.count, size)
        )
        return joined(
            (self._call(name, some, x, steps, *shared, belief=belief) for x in chunks), users.count
        )

    def _request(self, available: Any) -> tuple[Any, np.ndarray]:
        """The labels of the scores, and what is on offer as words."""
        encoding = self.problem.actions.encoding
        mask = encoding.mask(available, self._now().retired)
        return encoding.offered(mask)[0], as_words(encoding.pack(mask))

    def _drawn_size(self) -> int:
        model = self.problem.traced
        return 1 if model.contexts.sparse else model.size(model.parameters)

    def _at_once(self, most: int) -> int:
        return max(
            1, min(most, _NUMBERS_AT_ONCE // (self._drawn_size() + self.problem.actions.size))
        )

    def _call(
        self, name: Any, function: Callable[..., Any], *arguments: Any, belief: Any = None
    ) -> Any:
        """`function(belief, *arguments)`, compiled once for the problem, as NumPy arrays."""
        compiled = self.problem.cache.jit((PosteriorView, name), function)
        with self._lock, self.problem.precision():
            result = compiled(self._belief() if belief is None else belief, *arguments)
            return jax.tree.map(np.array, result)

    def _by_site(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: values[name] for name in self.problem.traced.sites if name in values}


def _turn(problem: Problem, belief: Any, context: Any, request: Any) -> Turn:
    """Compiled functions outlive an agent, so they hold its problem and never its view."""
    request = problem.actions.encoding.unpack(request)._replace(warm=problem.actions.cold_start())
    return Turn(problem, belief, 1, context, *request)


def shortfalls(scores: jax.Array) -> jax.Array:
    """How far each score is below the highest."""
    scores = stored(scores)
    return scores.max() - scores


def by_label(values: np.ndarray, labels: Iterable[Any], name: str) -> "pd.Series":
    """A Series indexed by action."""
    return pd.Series(values, _index(labels), name=name)


def _index(labels: Iterable[Any]) -> "pd.Index":
    return pd.Index(list(labels), name="action", tupleize_cols=False)
