"""Gamma priors on the rates of Poisson or exponential outcomes."""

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
from bayesbandit.numerics.quantiles import gamma_quantile
from bayesbandit.numerics.sums import KahanSum


class GammaState(NamedTuple):
    """Totals, without the prior's."""

    events: KahanSum
    exposure: KahanSum


class Gamma(Counting):
    """Each rate is a known multiple of one element of the site, or a constant."""

    name = "Gamma"

    def __init__(self, model: Model, part: Part) -> None:
        super().__init__(model, part, "rate", (dist.Poisson, dist.Exponential))
        for name, form in self.forms.items():
            need(
                form.power == 1,
                f"the rate of {name!r} is not a multiple of one element of {self.site!r}"
                + because(form),
            )

    def shape_and_rate(self, state: GammaState) -> tuple[jax.Array, jax.Array]:
        """The posterior's arguments, flat."""
        exponential = self.model.sites[self.site].family is dist.Exponential
        shape = 1 if exponential else self.prior("concentration")
        return shape + state.events.total, self.prior("rate") + state.exposure.total

    def init(self, key: jax.Array, rows: int = 0) -> GammaState:
        return GammaState(KahanSum.zeros(self.size), KahanSum.zeros(self.size))

    def update(self, key: jax.Array, state: GammaState, rows: Row, fade: Any = None) -> GammaState:
        events, exposure = state.events.fade(fade), state.exposure.fade(fade)
        for name in self.part.outcomes:
            used, weight = self.uses(name, rows, 1.0), weights(rows, name)
            counts = self.model.sites[name].family is dist.Poisson
            count, span = (rows.y[name], 1) if counts else (1, rows.y[name])
            events = events.add(used.spread(weight * count))
            exposure = exposure.add(
                used.spread(jnp.where(weight != 0, weight * span * used.slope, 0))
            )
        return GammaState(events, exposure)

    def sample(self, key: jax.Array, state: GammaState) -> dict[str, jax.Array]:
        shape, rate = self.shape_and_rate(state)
        return self.shaped(samplers.gamma(key, shape) / rate)

    def moments(self, state: GammaState) -> Moments:
        mean, variance = gamma_moments(*self.shape_and_rate(state), inverse=False)
        return self.shaped(mean), self.shaped(jnp.sqrt(variance))

    def log_prob(self, state: GammaState, values: Values) -> jax.Array:
        return dist.Gamma(*self.shape_and_rate(state)).log_prob(values[self.site].ravel()).sum()

    def scores(self, key: jax.Array, state: GammaState, score: Score) -> ScoreLaw:
        form, (shape, rate) = self.score_form(score), self.shape_and_rate(state)
        if form.deps and form.shifted_power not in (1, -1):
            sampled = super().scores(key, state, score)
            return (
                KnownMean(lambda: score(self.shaped(shape / rate)), sampled)
                if form.affine
                else sampled
            )
        inverse = form.shifted_power == -1
        used = self.score_selection(score, form, 1.0 if inverse else 0.0)
        if inverse:  # b + c / x has the value b + c and the slope -c at 1.
            used = used._replace(value=used.value + used.slope, slope=-used.slope)

        def quantile(take: Any, tail: Any, upper: jax.Array) -> jax.Array:
            point = gamma_quantile(take(shape), tail, upper ^ inverse) / take(rate)
            return 1 / point if inverse else point

        return SelectedScores(used, *gamma_moments(shape, rate, inverse), quantile)


def gamma_moments(shape: jax.Array, rate: jax.Array, inverse: bool) -> tuple[jax.Array, jax.Array]:
    """The mean and variance of a gamma variable or of its reciprocal; infinite if they are."""
    if not inverse:
        return shape / rate, shape / rate**2
    mean = jnp.where(shape > 1, rate / (shape - 1), jnp.inf)
    return mean, jnp.where(shape > 2, mean**2 / (shape - 2), jnp.inf)
