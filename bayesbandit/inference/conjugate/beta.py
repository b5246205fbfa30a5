"""Beta priors with Bernoulli or binomial outcomes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesbandit.inference.base import Moments, Part, Score, because, need, weights
from bayesbandit.inference.conjugate.counting import Counting
from bayesbandit.inference.scores import KnownMean, ScoreLaw, SelectedScores
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.quantiles import beta_quantile
from bayesbandit.numerics.sums import KahanSum


class BetaState(NamedTuple):
    """Counts, without the prior's."""

    successes: KahanSum
    failures: KahanSum


class Beta(Counting):
    """Each success probability is an element of the site, one minus an element, or a constant."""

    name = "Beta"

    def __init__(self, model: Model, part: Part) -> None:
        super().__init__(model, part, "probs", (dist.BernoulliProbs, dist.BinomialProbs))
        self._uniform = model.sites[self.site].family is dist.Uniform
        for name, form in self.forms.items():
            need(
                form.chance,
                f"the probability of {name!r} is not just an element of {self.site!r}, or one "
                f"minus it{because(form)}",
            )
        if self._uniform:
            unit = run_once(lambda: jnp.all((self.prior("low") == 0) & (self.prior("high") == 1)))
            need(unit, f"the Uniform of {self.site!r} is not on (0, 1)")

    def shapes(self, state: BetaState) -> tuple[jax.Array, jax.Array]:
        """The posterior's two concentrations, flat."""
        a, b = (1, 1) if self._uniform else map(self.prior, ("concentration1", "concentration0"))
        return a + state.successes.total, b + state.failures.total

    def init(self, key: jax.Array, rows: int = 0) -> BetaState:
        return BetaState(KahanSum.zeros(self.size), KahanSum.zeros(self.size))

    def update(self, key: jax.Array, state: BetaState, rows: Row, fade: Any = None) -> BetaState:
        successes, failures = state.successes.fade(fade), state.failures.fade(fade)
        for name in self.part.outcomes:
            used, weight = self.uses(name, rows, 0.5), weights(rows, name)
            hits = rows.y[name]
            misses = jax.vmap(lambda row, name=name: self._trials(name, row))(rows) - hits
            successes = successes.add(used.spread(weight * jnp.where(used.slope > 0, hits, misses)))
            failures = failures.add(used.spread(weight * jnp.where(used.slope > 0, misses, hits)))
        return BetaState(successes, failures)

    def sample(self, key: jax.Array, state: BetaState) -> dict[str, jax.Array]:
        return self.shaped(samplers.beta(key, *self.shapes(state)))

    def moments(self, state: BetaState) -> Moments:
        mean, variance = self._mean_and_variance(state)
        return self.shaped(mean), self.shaped(jnp.sqrt(variance))

    def log_prob(self, state: BetaState, values: Values) -> jax.Array:
        return dist.Beta(*self.shapes(state)).log_prob(values[self.site].ravel()).sum()

    def scores(self, key: jax.Array, state: BetaState, score: Score) -> ScoreLaw:
        form, (a, b) = self.score_form(score), self.shapes(state)
        mean, variance = self._mean_and_variance(state)
        if not form.linear:
            return super().scores(key, state, score)
        if form.deps and not form.single:
            return KnownMean(lambda: score(self.shaped(mean)), super().scores(key, state, score))
        return SelectedScores(
            self.score_selection(score, form, 0.0),
            mean,
            variance,
            lambda take, tail, upper: beta_quantile(take(a), take(b), tail, upper),
        )

    def _mean_and_variance(self, state: BetaState) -> tuple[jax.Array, jax.Array]:
        a, b = self.shapes(state)
        return a / (a + b), a / (a + b) * (b / (a + b)) / (a + b + 1)

    def _trials(self, name: str, row: Row) -> jax.Array:
        law = self.model.law(name, row.y, row.given)
        return (
            law.argument("total_count") if law.family is dist.BinomialProbs else jnp.ones(law.shape)
        )
