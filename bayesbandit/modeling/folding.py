"""Average Gaussian per-round sites out of Gaussian outcomes, in closed form."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.laws import GaussianLaw
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Given, Values

_UNROLLED = 6  # Up to this size, plain arithmetic beats a call to LAPACK for each matrix.


class Folding:
    """The joint density of `outcomes`, whose locations are affine in the noise of `hidden`."""

    def __init__(self, model: Model, hidden: Sequence[str], outcomes: Sequence[str]) -> None:
        self.model, self.hidden, self.outcomes = model, tuple(hidden), tuple(outcomes)
        self.holds = self.elementwise = False
        sites = [model.sites[name] for name in outcomes]
        if not hidden or any(site.scaled or site.role != "outcome" for site in sites):
            return
        if not all(map(model.is_gaussian, (*hidden, *outcomes))):
            return

        def arguments(values: Values, given: Given) -> list[Any]:
            noise = {name: values[name] for name in hidden}
            return [law[:2] for law in self._laws(noise, values, given)]

        forms = model.forms(arguments, {name: tracked(name) for name in hidden})
        self.holds = all(loc.linear and not scale.deps for loc, scale in forms)
        self.elementwise = (
            len(hidden) == len(outcomes) == 1
            and forms[0][0].route == ()
            and not model.inspect(outcomes[0], lambda law: law.gaussian().joint)  # type: ignore[union-attr]
        )

    def log_prob(self, values: Values, row: Row) -> jax.Array:
        """The density of what was seen. `values` holds the parameters and the outcomes."""
        zero, unravel = ravel_pytree(self.model.zeros(self.hidden))

        def locations(noise: jax.Array) -> tuple[list[jax.Array], list[GaussianLaw]]:
            laws = self._laws(unravel(noise), values, row.given)
            return [law.loc for law in laws], [law.scale for law in laws]

        laws = self._laws(unravel(zero), values, row.given)
        if self.elementwise:
            slope = jax.jvp(locations, (zero,), (jnp.ones_like(zero),))[1][0][0]
            law = laws[0]._replace(scale=jnp.hypot(laws[0].scale, slope))
            name = self.outcomes[0]
            stack, rest = _whiten(law, row.y[name], row.seen[name], slope[..., None][..., :0])
            return rest - jnp.square(stack).sum() / 2
        slopes = jax.jacfwd(locations, has_aux=True)(zero)[0]
        pieces = [
            _whiten(law, row.y[name], row.seen[name], slope)
            for name, law, slope in zip(self.outcomes, laws, slopes, strict=True)
        ]
        stack = jnp.concatenate([stack for stack, _ in pieces])
        return sum(rest for _, rest in pieces) + _integral(stack[:, 1:], stack[:, 0])

    def _laws(self, noise: Values, values: Values, given: Given) -> list[Any]:
        values = self.model.from_standard(noise, values, given)
        return [self.model.law(name, values, given).gaussian() for name in self.outcomes]


def _whiten(
    law: GaussianLaw, y: jax.Array, seen: jax.Array, slopes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The residual beside the slopes, in units of the outcome's own noise; and the constant."""
    coordinate = law.unlink(jnp.where(seen, y, 1))
    stack = jnp.concatenate([(coordinate - law.loc)[..., None], slopes], -1)
    stack = jnp.where(seen[..., None], stack, 0)
    if law.joint:
        both = seen[..., :, None] & seen[..., None, :]
        root = jnp.linalg.cholesky(jnp.where(both, law.scale @ law.scale.mT, jnp.eye(y.shape[-1])))
        stack, scale = solve_triangular(root, stack, lower=True), jnp.diagonal(root, 0, -2, -1)
    else:
        scale = jnp.where(seen, law.scale, 1)
        stack /= scale[..., None]
    each = jnp.log(scale) + math.log(2 * math.pi) / 2 + law.log * coordinate
    return stack.reshape(-1, stack.shape[-1]), -jnp.where(seen, each, 0).sum()


def _integral(slopes: jax.Array, residual: jax.Array) -> jax.Array:
    """log E exp(-|residual - slopes @ e|² / 2), for standard normal e."""
    outcomes, size = slopes.shape
    if size > _UNROLLED and size > outcomes:
        root = jnp.linalg.cholesky(jnp.eye(outcomes) + slopes @ slopes.T)
        gap = solve_triangular(root, residual, lower=True)
        return -gap @ gap / 2 - jnp.log(jnp.diagonal(root)).sum()
    if size > _UNROLLED:
        root = jnp.linalg.cholesky(jnp.eye(size) + slopes.T @ slopes)
        best = jax.scipy.linalg.cho_solve((root, True), residual @ slopes)
        gap = residual - slopes @ best
        return -(gap @ gap + best @ best) / 2 - jnp.log(jnp.diagonal(root)).sum()
    # Gram-Schmidt on the least-squares problem, with the prior as extra rows.
    columns = [*jnp.concatenate([slopes, jnp.eye(size)]).T, jnp.pad(residual, (0, size))]
    total = jnp.zeros(())
    while len(columns) > 1:
        first, *columns = columns
        length = jnp.sum(first * first)
        total += jnp.log(length)
        columns = [column - first * (jnp.sum(column * first) / length) for column in columns]
    return -(total + jnp.sum(columns[0] ** 2)) / 2
