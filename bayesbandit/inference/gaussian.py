"""What the Gaussian posteriors share: the proof, and the way from standard coordinates to sites.

The state describes *standard coordinates* w, whose prior is N(0, I): the noise from which the
model's own priors make the parameters. So a hierarchy or a correlated prior needs no special case.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from bayesbandit.inference.base import Moments, Part, Posterior, Score, because, need
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.laws import GaussianLaw
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given, Values
from bayesbandit.modeling.terms import as_sum
from bayesbandit.numerics import samplers


class Proof(NamedTuple):
    """What was learnt in proving a part linear and Gaussian."""

    locations: dict[str, Form]
    """How each outcome's location depends on the standard coordinates."""
    obstacle: str
    """Why the posterior is not diagonal; empty if it is."""


def prove(model: Model, part: Part) -> Proof:
    """Show that every site is normal, with a location affine in the others and a known scale."""
    hidden, sites = (
        part.parameters + part.per_round,
        part.parameters + part.per_round + part.outcomes,
    )
    for name in sites:
        family: Any = model.sites[name].family
        need(
            model.is_gaussian(name),
            f"{name!r} is {family.__name__}, in a part that is otherwise Gaussian",
        )

    def arguments(values: Values, given: Given) -> dict[str, Any]:
        values = model.from_standard({name: values[name] for name in hidden}, values, given)
        return {name: gaussian_of(model, name, values, given)[:2] for name in sites}

    forms = model.forms(arguments, {name: tracked(name) for name in hidden})
    for name in sites:
        location, scale = forms[name]
        need(not scale.deps, f"the scale of {name!r} depends on {min(scale.deps or [''])!r}")
        need(location.linear, f"the location of {name!r} is not affine{because(location)}")

    obstacles = [f"{name!r} is shared by a round's outcomes" for name in part.per_round]
    for name in sites:
        location = forms[name][0]
        if model.inspect(name, lambda law: law.gaussian().joint):  # type: ignore[union-attr]
            obstacles.append(f"{name!r} is multivariate")
        elif location.deps and not (name in part.outcomes and location.single):
            obstacles.append(f"the location of {name!r} combines parameters")
    return Proof({name: forms[name][0] for name in part.outcomes}, next(iter(obstacles), ""))


def gaussian_of(model: Model, name: str, values: Values, given: Given | None = None) -> GaussianLaw:
    """The location and scale of a site that has been proved Gaussian."""
    gaussian: Any = model.law(name, values, given).gaussian()
    return gaussian


def is_log(model: Model, name: str) -> bool:
    """Whether it is the logarithm of a Gaussian site that is normal."""
    return bool(model.inspect(name, lambda law: law.gaussian().log))  # type: ignore[union-attr]


class Gaussian(Posterior):
    """A normal posterior in standard coordinates. `known` holds sites that are held fixed."""

    def __init__(self, model: Model, part: Part, proof: Proof, known: Values | None = None) -> None:
        super().__init__(model, part)
        self.proof, self.known = proof, dict(known or {})
        self.size = model.size(part.parameters)

    @abstractmethod
    def mean(self, state: Any) -> jax.Array:
        """The mean of the standard coordinates."""

    @abstractmethod
    def colour(self, state: Any, noise: jax.Array) -> jax.Array:
        """S @ noise, where S S' is the covariance of the standard coordinates."""

    def sample(self, key: jax.Array, state: Any) -> dict[str, jax.Array]:
        return self.values(
            self.mean(state) + self.colour(state, samplers.normal(key, (self.size,)))
        )

    def values(self, standard: jax.Array) -> dict[str, jax.Array]:
        """The parameters at some standard coordinates."""
        values = self.model.from_standard(
            unflatten(self.model, self.part.parameters, standard), self.known
        )
        return {name: values[name] for name in self.part.parameters}

    def coordinates(self, standard: jax.Array) -> dict[str, jax.Array]:
        """The parameters, or the logarithms of log-normal ones, at some standard coordinates."""
        noise = unflatten(self.model, self.part.parameters, standard)
        values = self.known | self.values(standard)
        return {n: gaussian_of(self.model, n, values).coordinate(noise[n]) for n in noise}

    def variances(self, state: Any, slope: Callable[[jax.Array], Any], single: bool) -> Any:
        """The variance of each element of a linear function of the standard coordinates."""

        def along(direction: jax.Array) -> Any:
            return jax.tree.map(jnp.square, slope(self.colour(state, direction)))

        squares = jax.lax.map(
            lambda i: along(jax.nn.one_hot(i, self.size)), np.arange(self.size), batch_size=256
        )
        return jax.tree.map(lambda x: x.sum(0), squares)

    def moments(self, state: Any) -> Moments:
        means, slope = jax.linearize(self.coordinates, self.mean(state))
        stds = {
            n: jnp.sqrt(v) for n, v in self.variances(state, slope, not self.proof.obstacle).items()
        }
        for name in self.part.parameters:
            if is_log(self.model, name):
                means[name], stds[name] = log_normal_moments(jnp.exp(means[name]), stds[name] ** 2)
        return means, stds

    def score_form(self, score: Score) -> Form:
        """How scores depend on the standard coordinates."""
        seeds = {name: tracked(name) for name in self.part.parameters}

        def at(noise: Values) -> jax.Array:
            values = self.model.from_standard(noise, self.known)
            return score({name: values[name] for name in noise})

        return analyse(at, self.model.zeros(self.part.parameters), seeds)

    def scores(self, key: jax.Array, state: Any, score: Score) -> ScoreLaw:
        form, sampled = self.score_form(score), super().scores(key, state, score)
        if form.linear or form.log_affine:
            return NormalScores(self, state, lambda w: score(self.values(w)), form, sampled)
        if (found := as_sum(lambda w: score(self.values(w)), jnp.zeros(self.size))) is None:
            return sampled
        laws = {name: NormalScores(self, state, *x, sampled) for name, x in found.terms.items()}
        return KnownMean(
            lambda: found.total(self.mean(state), {k: x.mean() for k, x in laws.items()}), sampled
        )


@dataclass(frozen=True)
class NormalScores(ScoreLaw):
    """Scores that are affine in the standard coordinates, or multiples of such an exponential."""

    posterior: Gaussian
    state: Any
    score: Callable[[jax.Array], jax.Array]
    form: Form
    sampled: ScoreLaw

    def _centre_and_variance(self) -> tuple[jax.Array, jax.Array]:
        """The median, and the variance of the score or of its logarithm."""
        centre, slope = jax.linearize(self.score, self.posterior.mean(self.state))
        unit = 1 if self.form.linear else jnp.where(centre == 0, 1, centre)
        single = self.form.single or not self.form.deps
        return centre, self.posterior.variances(self.state, lambda w: slope(w) / unit, single)

    def mean(self) -> jax.Array:
        centre, variance = self._centre_and_variance()
        return centre if self.form.linear else log_normal_moments(centre, variance)[0]

    def std(self) -> jax.Array:
        centre, variance = self._centre_and_variance()
        return jnp.sqrt(variance) if self.form.linear else log_normal_moments(centre, variance)[1]

    def upper(self, tail: Any) -> jax.Array:
        centre, variance = self._centre_and_variance()
        reach = -ndtri(tail) * jnp.sqrt(variance)
        return centre + reach if self.form.linear else centre * jnp.exp(jnp.sign(centre) * reach)

    def covariance_with(self, weights: jax.Array) -> jax.Array:
        if not self.form.linear:
            return self.sampled.covariance_with(weights)
        slope = jax.linearize(self.score, self.posterior.mean(self.state))[1]

        def root(noise: jax.Array) -> jax.Array:
            return slope(self.posterior.colour(self.state, noise))

        return root(*jax.vjp(root, jnp.zeros(self.posterior.size))[1](weights))


def unflatten(model: Model, names: tuple[str, ...], flat: jax.Array) -> dict[str, jax.Array]:
    """Split a vector among sites, in the order of their sorted names, as `ravel_pytree` does."""
    values, start = {}, 0
    for name in sorted(names):
        size = model.size([name])
        values[name] = flat[start : start + size].reshape(model.sites[name].shape)
        start += size
    return values


def log_normal_moments(median: jax.Array, variance: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and deviation of a multiple of exp(z), where z has this variance."""
    mean = median * jnp.exp(variance / 2)
    return mean, jnp.abs(mean) * jnp.sqrt(jnp.expm1(variance))
