"""The log prior of a model, and the log likelihood of a round with its noise averaged out."""

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp

from bayesbandit.modeling.folding import Folding
from bayesbandit.modeling.gradients import guarded
from bayesbandit.modeling.model import Model, Row
from bayesbandit.modeling.program import Values
from bayesbandit.modeling.quadrature import Quadrature

NODES = 25


class Likelihood:
    """Densities of a whole model, or of independent `sites` of it. All are traced by JAX.

    Raises `ModelError` if the per-round sites cannot be averaged out. `nodes` is the number of
    points along each dimension of a numerical integral.
    """

    def __init__(
        self, model: Model, sites: Collection[str] | None = None, nodes: int = NODES
    ) -> None:
        def own(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(name for name in names if sites is None or name in sites)

        self.model = model
        self.parameters, self.outcomes = own(model.parameters), own(model.outcomes)
        self.fixed_factors = own(model.fixed_factors)
        self.factors = tuple(name for name in own(model.factors) if name not in self.fixed_factors)
        self.plain: list[str] = []
        """The outcomes and factors that no per-round site touches."""
        self.foldings: list[Folding] = []
        self.quadratures: list[Quadrature] = []
        for hidden, users in _groups(model, self.outcomes + self.factors):
            if not hidden:
                self.plain += users
            elif (folding := Folding(model, hidden, users)).holds:
                self.foldings.append(folding)
            else:
                self.quadratures.append(self._quadrature(hidden, users, nodes))
        self.masked = any(
            model.sites[name].masked or model.edgewise(name)
            for name in self.outcomes + self.factors
        )

    @property
    def cost(self) -> int:
        """Roughly how many numbers one row's likelihood works on."""
        size = max(1, self.model.size(self.outcomes))
        widths = [1 if f.elementwise else 1 + self.model.size(f.hidden) for f in self.foldings]
        return size * max([1, *widths, *(quadrature.cost for quadrature in self.quadratures)])

    def log_prior(self, values: Values) -> jax.Array:
        """The log density of the parameters, with the factors that count once. Not normalised."""
        each = (self.model.law(n, values).log_prob(values[n]).sum() for n in self.parameters)
        return sum(each, self.log_fixed_factors(values))

    def log_fixed_factors(self, values: Values) -> jax.Array:
        """The factors that depend on the parameters alone."""
        row = Row(*self.model.example[:2], {}, {})
        each = (self._term(name, values, row).sum() for name in self.fixed_factors)
        return sum(each, jnp.zeros(()))

    def log_likelihood(self, values: Values, row: Row) -> jax.Array:
        """Of one row that has been through `Model.observed`. Its weight is not applied."""
        return self.with_error(values, row)[0]

    def total(self, values: Values, rows: Row) -> jax.Array:
        """Of some stacked rows, with their weights."""
        each = jax.vmap(lambda row: self.log_likelihood(values, row))(rows)
        return jnp.where(rows.weight > 0, rows.weight * each, 0).sum()

    def with_error(self, values: Values, row: Row) -> tuple[jax.Array, jax.Array]:
        """`log_likelihood`, and an estimate of the error that numerical integrals leave in it."""
        row = row._replace(weight=None)
        return (guarded(self._row) if self.masked else self._row)(dict(values), row)

    def pointwise(self, draws: Values, rows: Row) -> jax.Array:
        """The log likelihood of each of some stacked rows under each draw: (draws, rows)."""
        rows = rows._replace(weight=None)
        return jax.lax.map(
            lambda values: jax.vmap(lambda row: self.log_likelihood(values, row))(rows), dict(draws)
        )

    def _row(self, values: Values, row: Row) -> tuple[jax.Array, jax.Array]:
        values = {**values, **row.y}
        total = sum((self._term(name, values, row).sum() for name in self.plain), jnp.zeros(()))
        total += sum(folding.log_prob(values, row) for folding in self.foldings)
        error = jnp.zeros(())
        for quadrature in self.quadratures:
            term, slack = quadrature.log_prob(values, row)
            total, error = total + term, error + slack
        return total, error

    def _term(self, name: str, values: Values, row: Row) -> jax.Array:
        law = self.model.law(name, values, row.given)
        if name in row.y:
            return law.log_prob(row.y[name], row.seen[name])
        observed = self.model.program.value(name, values, row.given)
        return law.log_prob(jnp.broadcast_to(observed, law.shape))

    def _quadrature(self, hidden: list[str], users: list[str], nodes: int) -> Quadrature:
        """Integrate numerically over as few of the sites as the closed form leaves."""
        model = self.model
        gaussian = [name for name in hidden if model.is_gaussian(name)]
        rest = [name for name in hidden if name not in gaussian]
        if not any(model.parents[name].intersection(gaussian) for name in rest):
            folding = Folding(model, gaussian, users)
            if folding.holds:
                return Quadrature(
                    model, rest, users, lambda v, row: [folding.log_prob(v, row)], nodes, False
                )
        return Quadrature(
            model, hidden, users, lambda v, row: [self._term(n, v, row) for n in users], nodes
        )


def _groups(model: Model, users: Sequence[str]) -> list[tuple[list[str], list[str]]]:
    """Outcomes and factors that share per-round sites, with those sites."""
    groups = model.groups((*model.per_round, *users), model.per_round)
    pairs = [
        ([n for n in model.per_round if n in group], [n for n in users if n in group])
        for group in groups
    ]
    return [pair for pair in pairs if pair[1]]
