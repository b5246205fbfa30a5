"""What the Beta, Gamma and Dirichlet posteriors share: one site, and sums over its elements."""

from typing import Any

import jax
import jax.numpy as jnp

from bayesbandit.inference.base import Conjugate, NotProved, Part, Score, need
from bayesbandit.inference.selection import Selection, select
from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.model import Model, Row


class Counting(Conjugate):
    """A posterior over one site, whose elements each outcome uses one at a time."""

    reversible = True

    def __init__(self, model: Model, part: Part, argument: str, families: tuple[type, ...]) -> None:
        super().__init__(model, part)
        self.site, *others = part.parameters
        need(not others, f"{self.site!r} is tied to {', '.join(map(repr, others))}")
        for name in part.per_round:
            raise NotProved(f"the per-round site {name!r} is not in an all-Gaussian model")
        self.shape, self.size = model.sites[self.site].shape, model.size([self.site])
        self._argument = argument
        self.forms: dict[str, Form] = {}
        for name in part.outcomes:
            family: Any = model.sites[name].family
            prior: Any = model.sites[self.site].family
            need(
                family in families,
                f"no rule pairs the {prior.__name__} of {self.site!r} with the {family.__name__} "
                f"of {name!r}",
            )
            used, *rest = model.forms(
                lambda v, g, name=name: self._arguments(model.law(name, v, g)),  # type: ignore[misc]
                {self.site: tracked(self.site)},
            )
            need(not any(x.deps for x in rest), f"the trials of {name!r} depend on {self.site!r}")
            self.forms[name] = used

    def prior(self, argument: str) -> jax.Array:
        """An argument of the prior, flat."""
        return self.model.law(self.site, {}).argument(argument).ravel()

    def uses(self, name: str, rows: Row, point: float) -> Selection:
        """How an outcome's argument depends on the site in each row, when that is all `point`."""

        def argument(flat: jax.Array) -> jax.Array:
            def one(row: Row) -> jax.Array:
                values = {**row.y, self.site: flat.reshape(self.shape)}
                return self._arguments(self.model.law(name, values, row.given))[0]

            return jax.vmap(one)(rows)

        return select(argument, jnp.full(self.size, point, float), self.forms[name])

    def score_form(self, score: Score) -> Form:
        """How scores depend on the site."""
        return analyse(score, self.model.zeros([self.site]), {self.site: tracked(self.site)})

    def score_selection(self, score: Score, form: Form, point: float) -> Selection:
        """Which element each score uses."""
        start = jnp.full(self.size, point, float)
        return select(lambda flat: score({self.site: flat.reshape(self.shape)}), start, form)

    def shaped(self, flat: jax.Array) -> dict[str, jax.Array]:
        """A flat array as the site's value."""
        return {self.site: flat.reshape(self.shape)}

    def _arguments(self, law: Law) -> list[Any]:
        value = jnp.asarray(getattr(law.base, self._argument), float)
        events = value.shape[value.ndim - law.base.arg_constraints[self._argument].event_dim :]
        trials = jnp.asarray(getattr(law.base, "total_count", 1))
        return [jnp.broadcast_to(value, law.entries + events), trials]
