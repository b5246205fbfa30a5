"""Dirichlet priors with categorical or multinomial outcomes."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from bayesbandit.inference.base import Moments, Part, Score, because, need, weights
from bayesbandit.inference.conjugate.counting import Counting
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values
from bayesbandit.numerics import samplers
from bayesbandit.numerics.sums import KahanSum


class Dirichlet(Counting):
    """Each category's probability is an element of the site, or a constant. The state is counts."""

    name = "Dirichlet"

    def __init__(self, model: Model, part: Part) -> None:
        super().__init__(model, part, "probs", (dist.CategoricalProbs, dist.MultinomialProbs))
        for name, form in self.forms.items():
            need(
                form.copy,
                f"the probabilities of {name!r} are not just elements of {self.site!r}"
                + because(form),
            )

    def concentration(self, state: KahanSum) -> jax.Array:
        """The posterior's argument."""
        return (self.prior("concentration") + state.total).reshape(self.shape)

    def init(self, key: jax.Array, rows: int = 0) -> KahanSum:
        return KahanSum.zeros(self.size)

    def update(self, key: jax.Array, state: KahanSum, rows: Row, fade: Any = None) -> KahanSum:
        state = state.fade(fade)
        for name in self.part.outcomes:
            used, weight, counts = self.uses(name, rows, 0.5), weights(rows, name), rows.y[name]
            if self.model.sites[name].family is dist.CategoricalProbs:
                weight, counts = weight[..., None], jax.nn.one_hot(counts, used.value.shape[-1])
            state = state.add(used.spread(weight * counts))
        return state

    def sample(self, key: jax.Array, state: KahanSum) -> dict[str, jax.Array]:
        return self.shaped(samplers.dirichlet(key, self.concentration(state)))

    def moments(self, state: KahanSum) -> Moments:
        law = dist.Dirichlet(self.concentration(state))
        total = law.concentration.sum(-1, keepdims=True)
        rest = (total - law.concentration) / total
        return self.shaped(law.mean), self.shaped(jnp.sqrt(law.mean * rest / (total + 1)))

    def log_prob(self, state: KahanSum, values: Values) -> jax.Array:
        return dist.Dirichlet(self.concentration(state)).log_prob(values[self.site]).sum()

    def scores(self, key: jax.Array, state: KahanSum, score: Score) -> ScoreLaw:
        sampled = super().scores(key, state, score)
        if not self.score_form(score).linear:
            return sampled
        return KnownMean(lambda: score(self.moments(state)[0]), sampled)
