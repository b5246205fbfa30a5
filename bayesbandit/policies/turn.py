"""What a policy may look at and do when it chooses."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.search.base import Listing, Worth
from bayesbandit.core.errors import ModelError
from bayesbandit.inference.scores import ScoreLaw
from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.rewards.scores import RoundScores
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.problem import Problem

_AVERAGED = 256


@dataclass(frozen=True)
class Turn:
    """One decision. *Scores* are expected rewards: by arm, by edge or by coordinate."""

    problem: Problem
    belief: Any
    """The posterior's state."""
    t: Any
    """1 + outcomes absorbed + decisions pending."""
    context: Any = None
    available: jax.Array | None = None
    """On arms and slates, booleans by arm that say which may be played; None for all."""
    warm: Any = ()
    items: jax.Array | None = None
    """On candidates, the encoded items of this request."""
    trip: jax.Array | None = None
    """On trips, the numbers of the source and the target."""

    @property
    def actions(self) -> ActionSpace:
        """The action space."""
        return self.problem.actions

    @property
    def request(self) -> Request:
        """What the action space is told."""
        return Request(self.available, self.warm, self.items, self.trip)

    @property
    def allowed(self) -> jax.Array:
        """`available`, in full."""
        return jnp.ones(self.actions.size, bool) if self.available is None else self.available

    def scores(self, parameters: Values) -> jax.Array:
        """The scores, were these the parameters."""
        return self._scores(parameters)

    def draw(self, key: jax.Array, scale: float = 1) -> jax.Array:
        """The scores under one draw from the posterior, `scale` times as far from its mean."""
        return self.problem.posterior.score_draws(key, self.belief, self._scores, None, scale)

    def draws(self, key: jax.Array, count: int) -> jax.Array:
        """The scores under many draws, shaped (count, size)."""
        return self.problem.posterior.score_draws(key, self.belief, self._scores, count)

    def law(self, key: jax.Array) -> ScoreLaw:
        """The scores' posterior `mean()`, `std()`, `upper(tail)` and `covariance_with(weights)`."""
        return self.problem.posterior.scores(key, self.belief, self._scores)

    def restrict(self, scores: jax.Array) -> jax.Array:
        """The scores, with -inf for the arms that are not available."""
        return self.request.restrict(scores)

    def best(self, key: jax.Array, scores: jax.Array) -> Choice:
        """The available action with the greatest total score.

        On slates, the top arms go into the slots in order of their posterior mean weight.
        """
        choice = self.actions.maximise(key, scores, self.request)
        if (ranking := self.problem.rewards.ranking) is None:
            return choice

        def weights() -> jax.Array:
            weigh = partial(ranking.weights, context=self.context)
            posterior = self.problem.posterior
            return posterior.scores(jax.random.fold_in(key, 1), self.belief, weigh).mean()

        return choice._replace(action=ranking.arrange(choice.action, weights))

    def best_for_draw(self, key: jax.Array, scale: float = 1) -> Choice:
        """The best action under one draw from the posterior, for any reward."""
        (first, second), rewards = jax.random.split(key), self.problem.rewards
        if rewards.search is None:
            return self.best(second, self.draw(first, scale))
        drawn = self.problem.posterior.sample(first, self.belief)
        if scale == 1:
            given = Given(self.problem.traced.example.action, self.context)
            return rewards.best(second, drawn, given, self.request)
        own, mean = rewards.worth(drawn, self.context), self._mean(jax.random.fold_in(first, 1))
        return self._searched(second, lambda x: scale * own(x) + (1 - scale) * mean(x))

    def best_on_average(self, key: jax.Array) -> Choice:
        """The action with the greatest posterior mean reward, for any reward."""
        (first, second), search = jax.random.split(key), self.problem.rewards.search
        if search is None:
            return self.best(second, self.law(first).mean())
        if isinstance(search, Listing):
            return search.pick(second, self.law_of(first, search.listed).mean(), self.request)
        return self._searched(second, self._mean(first))

    def law_of(self, key: jax.Array, actions: Any) -> ScoreLaw:
        """As `law`, for the expected rewards of some stacked actions."""
        scores = partial(self.problem.rewards.scores, context=self.context, items=actions)
        return self.problem.posterior.scores(key, self.belief, scores)

    def random(self, key: jax.Array) -> Choice:
        """An available action to explore with."""
        return self.actions.encoding.random(key, self.request)

    def _searched(self, key: jax.Array, worth: Worth) -> Choice:
        problem = self.problem
        given = Given(problem.traced.example.action, self.context)
        typical = problem.posterior.moments(self.belief)[0]
        return problem.rewards.searched(key, worth, typical, given, self.request)

    def _mean(self, key: jax.Array) -> Worth:
        """The posterior mean reward: exact if it is affine in the parameters, or from draws."""
        model, rewards, posterior = (
            self.problem.traced,
            self.problem.rewards,
            self.problem.posterior,
        )
        if model.forms(rewards.expected, {x: tracked(x) for x in model.parameters}).linear:
            return rewards.worth(posterior.moments(self.belief)[0], self.context)
        draws = posterior.draws(key, self.belief, _AVERAGED)
        return lambda action: jax.vmap(lambda x: rewards.worth(x, self.context)(action))(
            draws
        ).mean()

    @property
    def _scores(self) -> RoundScores:
        return RoundScores(self.problem.rewards, self.context, self.items)


def require_finite(problem: Problem, policy: object, summary: str) -> None:
    """Refuse a policy that needs the scores' "mean" or "std" where the prior's is infinite."""
    if problem.rewards.unusable:
        return

    def at_the_start(words: jax.Array) -> tuple[jax.Array, bool]:
        key = as_key(words)
        law = Turn(problem, problem.posterior.init(key), 1, problem.traced.example.context).law(key)
        return getattr(law, summary)(), {"mean": "mean", "std": "spread"}[summary] in law.drawn

    def find() -> np.ndarray:
        exact = problem.posterior.method == "conjugate" and not problem.rewards.search
        found, drawn = run_once(at_the_start, seed_words(0)) if exact else (0.0, True)
        # An average of draws is a number even where there is no mean.
        hidden = problem.rewards.moments.of_prior[int(summary == "std")] if drawn else 0.0
        return np.isfinite(found + hidden)

    if not (finite := problem.cache.get(("finite", summary), find)).all():
        what = {"mean": "mean", "std": "standard deviation"}[summary]
        actions, place = problem.actions, int(finite.argmin())
        searched = problem.rewards.search
        label = actions.decode(actions.examples()[place]) if searched else actions.labels[place]
        raise ModelError(
            f"{type(policy).__name__} needs the {what} of each expected reward, and under this "
            f"prior it is infinite for {label!r}. Use a prior "
            "with lighter tails, or Thompson, which needs no moments."
        )
