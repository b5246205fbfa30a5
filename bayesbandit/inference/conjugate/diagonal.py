"""Independent normal or log-normal parameters, each outcome using one of them, with known noise."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.inference.base import Score, weights
from bayesbandit.inference.conjugate.gaussian import ConjugateGaussian
from bayesbandit.inference.gaussian import NormalScores, gaussian_of
from bayesbandit.inference.scores import KnownMean, ScoreLaw
from bayesbandit.inference.selection import select
from bayesbandit.modeling.laws import GaussianLaw
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.sums import KahanSum

_NODES, _REACH = 256, 8.0


class DiagonalState(NamedTuple):
    """The data's share of the precision, and of precision times mean, in standard coordinates."""

    precision: KahanSum
    shift: KahanSum


class DiagonalGaussian(ConjugateGaussian):
    """Time and memory are linear in the number of parameters."""

    name, reversible = "independent Gaussian", True

    def init(self, key: jax.Array, rows: int = 0) -> DiagonalState:
        return DiagonalState(KahanSum.zeros(self.size), KahanSum.zeros(self.size))

    def mean(self, state: DiagonalState) -> jax.Array:
        return state.shift.total / (1 + state.precision.total)

    def colour(self, state: DiagonalState, noise: jax.Array) -> jax.Array:
        return noise * jax.lax.rsqrt(1 + state.precision.total)

    def whiten(self, state: DiagonalState, gap: jax.Array) -> tuple[jax.Array, jax.Array]:
        return gap * jnp.sqrt(1 + state.precision.total), -jnp.log1p(
            state.precision.total
        ).sum() / 2

    def variances(self, state: Any, slope: Callable[[jax.Array], Any], single: bool) -> Any:
        if not single:
            return super().variances(state, slope, single)
        return jax.tree.map(jnp.square, slope(self.colour(state, jnp.ones(self.size))))

    def scores(self, key: jax.Array, state: DiagonalState, score: Score) -> ScoreLaw:
        law = super().scores(key, state, score)
        if isinstance(law, NormalScores | KnownMean) or not self.score_form(score).single:
            return law

        def by_quadrature() -> jax.Array:
            # The trapezoid rule: exact to rounding for smooth scores, and mild with a step.
            nodes = np.linspace(-_REACH, _REACH, _NODES)
            shares = np.exp(-(nodes**2) / 2)
            points = self.mean(state) + nodes[:, None] * self.colour(state, jnp.ones(self.size))
            values = jax.vmap(lambda point: score(self.values(point)))(points)
            return (shares[:, None] / shares.sum() * values).sum(0)

        return KnownMean(by_quadrature, law)

    def forget(self, state: DiagonalState, fade: Any) -> DiagonalState:
        return DiagonalState(state.precision.fade(fade), state.shift.fade(fade))

    def condition(
        self, state: DiagonalState, rows: Row
    ) -> tuple[Any, jax.Array, dict[str, jax.Array]]:
        (precision, shift), fits = state, {}
        for name, form in self.proof.locations.items():

            def laws(standard: jax.Array, name: str = name) -> tuple[jax.Array, ...]:
                values = self.known | self.values(standard)

                def one(row: Row) -> tuple[jax.Array, ...]:
                    law: GaussianLaw = gaussian_of(self.model, name, values | row.y, row.given)
                    return law.loc, law.scale, law.unlink(row.y[name])

                return jax.vmap(one)(rows)

            origin, weight = jnp.zeros(self.size), weights(rows, name)
            used = select(lambda w: laws(w)[0], origin, form, len(self.part.parameters) == 1)
            _, scale, coordinate = laws(origin)
            slope = jnp.where(weight != 0, used.slope / scale, 0)
            gap = jnp.where(weight != 0, (coordinate - used.value) / scale, 0)
            precision = precision.add(used.spread(weight * slope**2))
            shift = shift.add(used.spread(weight * slope * gap))
            fits[name] = used, weight, slope, gap

        new = DiagonalState(precision, shift)
        mean = self.mean(new)
        # Measured from the new mean, so that no large terms cancel.
        squares = {n: w * (gap - h * used.take(mean)) ** 2 for n, (used, w, h, gap) in fits.items()}
        return new, (mean - self.mean(state)) ** 2 * (1 + state.precision.total), squares
