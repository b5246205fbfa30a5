"""Normal outcomes with unknown variance: one for the whole part, or one for each mean."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.base import (
    Conjugate,
    Moments,
    Part,
    Score,
    because,
    need,
    weights,
)
from bayesbandit.inference.conjugate.dense import DenseGaussian
from bayesbandit.inference.conjugate.diagonal import DiagonalGaussian
from bayesbandit.inference.conjugate.gamma import gamma_moments
from bayesbandit.inference.conjugate.gaussian import ConjugateGaussian
from bayesbandit.inference.gaussian import gaussian_of, is_log, prove
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.inference.selection import Selection, select
from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given, Values
from bayesbandit.numerics import samplers
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.quantiles import student_quantile
from bayesbandit.numerics.sums import KahanSum


class VarianceState(NamedTuple):
    """The means' posterior at unit variance, and what the data say of each variance."""

    means: Any
    samples: KahanSum
    squares: KahanSum


class UnknownVariance(Conjugate):
    """An InverseGamma variance, or a Gamma precision, scales every Gaussian site of the part."""

    name = "Gaussian with unknown variance"

    def __init__(self, model: Model, part: Part) -> None:
        super().__init__(model, part)
        self.site = site = part.parameters[0]
        self.shape, self.size = model.sites[site].shape, model.size([site])
        self._inverse = model.sites[site].family is dist.InverseGamma
        rest = part._replace(parameters=part.parameters[1:])
        proof = prove(model, rest)
        self._scales = self._prove_scales(rest)
        if self.size > 1:
            need(not proof.obstacle, f"{site!r} holds several variances, and {proof.obstacle}")
            need(len(rest.parameters) <= 1, f"{site!r} holds variances for several sites")
        family = DenseGaussian if proof.obstacle else DiagonalGaussian
        self.gaussian: ConjugateGaussian = family(model, rest, proof, {site: np.ones(self.shape)})  # type: ignore[dict-item]
        self.advice = self.gaussian.advice

    def _prove_scales(self, rest: Part) -> dict[str, Form]:
        model, site = self.model, self.site
        names = rest.parameters + rest.per_round + rest.outcomes

        def arguments(values: Values, given: Given) -> dict[str, Any]:
            return {name: gaussian_of(model, name, values, given)[:2] for name in names}

        forms = model.forms(arguments, {name: tracked(name) for name in self.part.parameters})
        root = f"the square root of {site!r}" if self._inverse else f"1 / sqrt({site})"
        for name in names:
            location, scale = forms[name]
            need(site not in location.deps, f"the location of {name!r} depends on {site!r}")
            need(
                scale.deps == {site} and not scale.mixed and scale.power == self._inverse - 0.5,
                f"the scale of {name!r} is not a multiple of {root}{because(scale)}",
            )
            if name in rest.parameters:
                need(not is_log(model, name), f"{name!r} is log-normal")
            if self.size > 1 and name in rest.parameters:
                need(self._in_step(name, scale), f"{name!r} and {site!r} do not pair off in order")
            elif self.size > 1 and location.deps:
                need(
                    scale.route is not None and scale.route == location.route,
                    f"{name!r} may pair a mean with another mean's variance",
                )
        return {name: forms[name][1] for name in rest.outcomes}

    def _in_step(self, name: str, form: Form) -> bool:
        """Whether element i of a prior's scale uses variance i."""

        def scale(flat: jax.Array) -> jax.Array:
            return gaussian_of(self.model, name, {self.site: flat.reshape(self.shape)}).scale

        if self.model.sites[name].shape != self.shape or form.route == ():
            return self.model.sites[name].shape == self.shape
        places = run_once(lambda: select(scale, jnp.ones(self.size), form).place)
        return np.array_equal(places.ravel(), np.arange(self.size))

    def shape_and_rate(self, state: VarianceState) -> tuple[jax.Array, jax.Array]:
        """The arguments of each precision's gamma posterior, flat."""
        law = self.model.law(self.site, {})
        shape, rate = (law.argument(name).ravel() for name in ("concentration", "rate"))
        return shape + state.samples.total / 2, rate + state.squares.total / 2

    def init(self, key: jax.Array, rows: int = 0) -> VarianceState:
        return VarianceState(
            self.gaussian.init(key), KahanSum.zeros(self.size), KahanSum.zeros(self.size)
        )

    def update(self, key: jax.Array, state: VarianceState, rows: Row, fade: Any = None) -> Any:
        means, count, squares = state.means, state.samples.fade(fade), state.squares.fade(fade)
        if fade is not None:
            before, means = self.gaussian.mean(means), self.gaussian.forget(means, fade)
            squares = squares.add(self._by_variance(fade * before * self.gaussian.mean(means)))
        means, moved, residuals = self.gaussian.condition(means, rows)
        squares = squares.add(self._by_variance(moved))
        for name in self.part.outcomes:
            spread = jnp.sum if self.size == 1 else self._uses(name, rows).spread
            count = count.add(spread(weights(rows, name)))
            if name in residuals:
                squares = squares.add(spread(residuals[name]))
        return VarianceState(means, count, squares)

    def sample(self, key: jax.Array, state: VarianceState) -> dict[str, jax.Array]:
        first, second = jax.random.split(key)
        shape, rate = self.shape_and_rate(state)
        # Vague priors give precisions that underflow; their means must still be comparable.
        limit = np.log(jnp.finfo(float).max) * 0.9
        log_variance = jnp.clip(jnp.log(rate) - samplers.log_gamma(first, shape), -limit, limit)
        noise = self.gaussian.colour(state.means, samplers.normal(second, (self.gaussian.size,)))
        standard = (
            self.gaussian.mean(state.means) + self._per_mean(jnp.exp(log_variance / 2)) * noise
        )
        value = jnp.exp(log_variance if self._inverse else -log_variance)
        return {self.site: value.reshape(self.shape)} | self.gaussian.values(standard)

    def moments(self, state: VarianceState) -> Moments:
        shape, rate = self.shape_and_rate(state)
        means, stds = self.gaussian.moments(state.means) if self.gaussian.size else ({}, {})
        typical = jnp.sqrt(gamma_moments(shape, rate, inverse=True)[0])
        stds = {n: x * typical.reshape(x.shape if self.size > 1 else ()) for n, x in stds.items()}
        mean, variance = (x.reshape(self.shape) for x in gamma_moments(shape, rate, self._inverse))
        return {self.site: mean} | means, {self.site: jnp.sqrt(variance)} | stds

    def centre(self, state: VarianceState) -> Values:
        shape, rate = self.shape_and_rate(state)
        typical = rate / shape if self._inverse else shape / rate
        return self._centre(state) | {self.site: typical.reshape(self.shape)}

    def log_prob(self, state: VarianceState, values: Values) -> jax.Array:
        value = values[self.site].ravel()
        family = dist.InverseGamma if self._inverse else dist.Gamma
        scale = self._per_mean(jnp.sqrt(value if self._inverse else 1 / value))
        standard, log_jacobian = self.gaussian.standardise(values)
        noise, log_det = self.gaussian.whiten(
            state.means, standard - self.gaussian.mean(state.means)
        )
        normal = jax.scipy.stats.norm.logpdf(noise, scale=scale).sum() - log_det + log_jacobian
        return family(*self.shape_and_rate(state)).log_prob(value).sum() + normal

    def scores(self, key: jax.Array, state: VarianceState, score: Score) -> ScoreLaw:
        names, sampled = self.part.parameters, super().scores(key, state, score)
        form = analyse(score, self.model.zeros(names), {name: tracked(name) for name in names})
        in_means = analyse(score, self.model.zeros(names), {n: tracked(n) for n in names[1:]})
        if in_means.log_affine:  # The exponential of a Student variable.
            return KnownMean(lambda: _unbounded(score(self._centre(state))), sampled)
        if self.site in form.deps or not form.affine or not (self.size == 1 or form.single):
            return sampled

        def at_unit(values: Values) -> jax.Array:
            return score({**values, **self.gaussian.known})

        shape, rate = self.shape_and_rate(state)
        if self.size > 1:
            used = select(lambda w: at_unit(self.gaussian.values(w)), jnp.zeros(self.size), form)
            shape, rate = used.take(shape), used.take(rate)
        return _StudentScores(self.gaussian.scores(key, state.means, at_unit), shape, rate)

    def troubles(self, state: VarianceState) -> dict[str, jax.Array]:
        return self.gaussian.troubles(state.means)

    def footprint(self, rows: int) -> int:
        return self.gaussian.footprint(rows) + 8 * self.size

    def _centre(self, state: VarianceState) -> dict[str, jax.Array]:
        return self.gaussian.known | self.gaussian.values(self.gaussian.mean(state.means))

    def _by_variance(self, by_mean: jax.Array) -> jax.Array:
        return by_mean if self.size > 1 and self.gaussian.size else by_mean.sum()

    def _per_mean(self, by_variance: jax.Array) -> jax.Array:
        return by_variance if self.gaussian.size else jnp.ones(())

    def _uses(self, name: str, rows: Row) -> Selection:
        def scales(flat: jax.Array) -> jax.Array:
            values = {self.site: flat.reshape(self.shape)}
            return jax.vmap(lambda r: gaussian_of(self.model, name, values | r.y, r.given).scale)(
                rows
            )

        return select(scales, jnp.ones(self.size), self._scales[name])


def _unbounded(signs: jax.Array) -> jax.Array:
    return jnp.where(signs == 0, 0, signs * jnp.inf)


@dataclass(frozen=True)
class _StudentScores(ScoreLaw):
    """Normal scores at unit variance, mixed over a gamma precision."""

    unit: ScoreLaw
    shape: jax.Array
    rate: jax.Array

    def _mixed(self, at_unit: jax.Array, power: float) -> jax.Array:
        variance = gamma_moments(self.shape, self.rate, inverse=True)[0]
        return jnp.where(at_unit == 0, 0, at_unit * variance**power)

    def mean(self) -> jax.Array:
        return self.unit.mean()

    def std(self) -> jax.Array:
        return self._mixed(self.unit.std(), 0.5)

    def upper(self, tail: Any) -> jax.Array:
        scale = self.unit.std() * jnp.sqrt(self.rate / self.shape)
        return self.mean() + scale * student_quantile(2 * self.shape, tail)

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        return self._mixed(self.unit.covariance_with(weights), 1)
