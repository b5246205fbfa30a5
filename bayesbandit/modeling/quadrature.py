"""Average per-round sites out numerically: enumerate discrete ones, and integrate the others."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from bayesbandit.core.errors import ModelError
from bayesbandit.modeling import unconstrained
from bayesbandit.modeling.forms import tracked
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values

MOST_CASES = 256
MOST_DIMENSIONS = 2
_REACH = 3.6  # Nodes lie at sinh(t) standard deviations, for t up to this: 18 of them.
_MOST_ZOOMS = 16

Terms = Callable[[Values, Row], list[jax.Array]]


class Quadrature:
    """log ∫ p(hidden) exp(sum of `terms`), where `terms` are the log densities of `users`.

    Continuous sites use the trapezoid rule in sinh coordinates, on a grid that is moved and scaled
    until it fits the integrand. A site with one element for each element of the outcomes is
    integrated element by element.
    """

    def __init__(
        self,
        model: Model,
        hidden: Sequence[str],
        users: Sequence[str],
        terms: Terms,
        nodes: int,
        separable: bool = True,
    ) -> None:
        self.model, self.hidden, self.terms = model, tuple(hidden), terms
        self.elementwise = separable and self._is_elementwise(users)
        self.cells = model.sites[hidden[0]].shape if self.elementwise else ()
        discrete = [name for name in hidden if model.inspect(name, lambda law: law.discrete)]
        self.shapes = {
            name: () if self.elementwise else model.inspect(name, unconstrained.shape)
            for name in hidden
            if name not in discrete
        }
        self.size = sum(map(math.prod, self.shapes.values()))
        if self.size > MOST_DIMENSIONS:
            raise self._refusal(f"they have {self.size} continuous elements")
        self.cases = self._cases(discrete)
        line = np.arange(nodes | 1)
        grid = np.array([*itertools.product(line, repeat=self.size)], int)
        self.spacing = 2 * _REACH / line[-1]
        self.t, self.coarse = grid * self.spacing - _REACH, (grid % 2 == 0).all(1)
        self.ends = ((grid == 0) | (grid == line[-1])).any(1)
        self.cost = len(grid) * max(map(len, self.cases.values()), default=1)

    def log_prob(self, values: Values, row: Row) -> tuple[jax.Array, jax.Array]:
        """The log density, and an estimate of its error."""

        def integral(case: dict[str, Any]) -> tuple[jax.Array, jax.Array]:
            return self._integral(case, values, row)

        if not self.cases:
            total, error = integral({})
        else:
            each, errors = jax.vmap(integral)(self.cases)
            total = logsumexp(each, 0)
            error = jnp.where(each > -jnp.inf, jnp.exp(each - total) * errors, 0).sum(0)
        return total.sum(), jax.lax.stop_gradient(error.max())

    def _integral(self, case: Values, values: Values, row: Row) -> tuple[jax.Array, jax.Array]:
        if not self.size:
            total = self._integrand(jnp.zeros(0), case, values, row)
            return total, jnp.zeros_like(total)
        t = jnp.asarray(self.t).reshape(self.t.shape + (1,) * len(self.cells))

        def masses(centre: jax.Array, scale: jax.Array, values: Values) -> jax.Array:
            points = centre + scale * jnp.sinh(t)
            heights = jax.vmap(lambda z: self._integrand(z, case, values, row))(points)
            heights = jnp.where(jnp.isnan(heights), -jnp.inf, heights)  # Overflow, far out.
            return heights + jnp.log(scale * self.spacing * jnp.cosh(t)).sum(1)

        fixed = jax.lax.stop_gradient(values)

        def zoom(state: tuple[Any, ...]) -> tuple[Any, ...]:
            count, _, centre, scale = state
            each = masses(centre, scale, fixed)
            shares = jax.nn.softmax(each, 0)[:, None]
            shift = (shares * jnp.sinh(t)).sum(0)
            # Mass on a single node may lie anywhere in its cell.
            blur = jnp.square(self.spacing * jnp.cosh(t)) / 4
            ratio = jnp.sqrt((shares * (jnp.square(jnp.sinh(t) - shift) + blur)).sum(0))
            found = jnp.isfinite(ratio)
            shift, ratio = jnp.where(found, shift, 0), jnp.where(found, ratio, 1)
            fits = jnp.all((ratio > 0.3) & (ratio < 3) & (jnp.abs(shift) < 4))
            return count + 1, fits, centre + scale * shift, scale * ratio

        *_, centre, scale = jax.lax.while_loop(
            lambda state: ~state[1] & (state[0] < _MOST_ZOOMS),
            zoom,
            (0, jnp.array(False), *self._start(case, fixed, row)),
        )
        each = masses(centre, scale, values)
        total = logsumexp(each, 0)
        shares = jnp.exp(each - total)
        error = jnp.abs(2**self.size * shares[self.coarse].sum(0) - 1) + shares[self.ends].sum(0)
        return total, error

    def _integrand(self, z: jax.Array, case: Values, values: Values, row: Row) -> jax.Array:
        values, terms, start = dict(values), [], 0
        for name in self.hidden:
            law = self.model.law(name, values, row.given)
            if name in case:
                values[name] = jnp.broadcast_to(case[name], law.shape)
                terms.append(law.log_prob(values[name]))
            else:
                stop = start + math.prod(self.shapes[name])
                piece = z[start:stop].reshape(self.shapes[name] + self.cells)
                values[name], density = unconstrained.constrain(law, piece)
                terms, start = [*terms, density], stop
        terms += self.terms(values, row)
        return jnp.asarray(sum(term if self.elementwise else term.sum() for term in terms))

    def _start(self, case: Values, values: Values, row: Row) -> tuple[jax.Array, jax.Array]:
        """The middle and the spread of the sites' own laws."""
        values, centres, scales = dict(values), [], []
        for name in self.hidden:
            law = self.model.law(name, values, row.given)
            if name in case:
                values[name] = jnp.broadcast_to(case[name], law.shape)
                continue
            zero = jnp.zeros(self.shapes[name] + self.cells)
            centre, scale = unconstrained.location_scale(law) or (zero, zero + 1)
            values[name] = unconstrained.constrain(law, centre)[0]
            centres.append(centre.reshape(-1, *self.cells))
            scales.append(scale.reshape(-1, *self.cells))
        return jnp.concatenate(centres), jnp.concatenate(scales)

    def _cases(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        """Every joint value of the discrete sites, stacked."""
        shapes = {name: () if self.elementwise else self.model.sites[name].shape for name in names}
        supports = {name: self._support(name) for name in names}
        count = math.prod(len(supports[name]) ** math.prod(shapes[name]) for name in names)
        if count > MOST_CASES:
            raise self._refusal(f"they have more than {MOST_CASES} joint values")
        lists = [
            np.reshape([*itertools.product(supports[n], repeat=math.prod(shape))], (-1, *shape))
            for n, shape in shapes.items()
        ]
        return dict(
            zip(names, map(np.stack, zip(*itertools.product(*lists), strict=True)), strict=True)
        )

    def _support(self, name: str) -> range:
        model = self.model

        def bounds(law: Law) -> list[Any]:
            support = law.base.support
            if law.base.event_dim or not law.base.has_enumerate_support:
                raise self._refusal(f"the values of {name!r} cannot be listed")
            return [getattr(support, "lower_bound", 0), getattr(support, "upper_bound", 1)]

        if model.depends(lambda values, given: bounds(model.law(name, values, given))):
            raise self._refusal(f"the support of {name!r} changes")
        low, high = bounds(model.law(name, {}, model.example))
        return range(int(np.min(low)), int(np.max(high)) + 1)

    def _is_elementwise(self, users: Sequence[str]) -> bool:
        model, names = self.model, (*self.hidden, *users)
        if len({model.sites[name].shape for name in names}) > 1 or model.size(names[:1]) < 2:
            return False
        if any(model.inspect(name, lambda law: law.base.event_dim) for name in names):
            return False
        forms = model.forms(model.program.arrays, {name: tracked(name) for name in self.hidden})
        return all(form.route == () for name in names for form in forms[name] if form.deps)

    def _refusal(self, cause: str) -> ModelError:
        return ModelError(
            f"The per-round sites {[*self.hidden]} cannot be averaged out: {cause}. That works for "
            "any number of Gaussian sites that shift a Gaussian outcome; otherwise for "
            f"{MOST_DIMENSIONS} continuous elements and {MOST_CASES} listed values, in all or for "
            "each element of the outcome. Use an outcome distribution that includes the noise, "
            "such as StudentT, NegativeBinomial2 or BetaBinomial."
        )
