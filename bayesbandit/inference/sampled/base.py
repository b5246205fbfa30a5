"""What the sampled posteriors share: stored records, and summaries of weighted positions."""

from abc import abstractmethod
from typing import Any

import jax

from bayesbandit.inference.base import Moments, Part, Posterior, Score
from bayesbandit.inference.sampled import troubles
from bayesbandit.inference.sampled.target import Target
from bayesbandit.inference.scores import SampledScores, ScoreLaw
from bayesbandit.modeling.model import Model


class Sampled(Posterior):
    """A state is a named tuple with at least a `table` and the `counts` of troubles."""

    method, fits_float32 = "sampled", True

    def __init__(
        self, model: Model, part: Part, nodes: int, advice: dict[str, str], held: bool = False
    ) -> None:
        super().__init__(model, part)
        self.target = Target(model, part, nodes, held)
        integrates = any(quadrature.size for quadrature in self.target.likelihood.quadratures)
        self.advice = {k: text for k, text in advice.items() if integrates or k != troubles.ROUGH}

    @abstractmethod
    def particles(self, state: Any) -> tuple[dict[str, jax.Array], jax.Array]:
        """Stacked values of the parameters, and weights that sum to 1."""

    def moments(self, state: Any) -> Moments:
        values, weight = self.particles(state)
        laws = {
            name: SampledScores(lambda x=x: (x.reshape(len(x), -1).astype(float), weight))  # type: ignore[misc]
            for name, x in values.items()
        }
        shapes = {name: self.model.sites[name].shape for name in values}
        return (
            {name: law.mean().reshape(shapes[name]) for name, law in laws.items()},
            {name: law.std().reshape(shapes[name]) for name, law in laws.items()},
        )

    def scores(self, key: jax.Array, state: Any, score: Score) -> ScoreLaw:
        def draws() -> tuple[jax.Array, jax.Array]:
            values, weight = self.particles(state)
            return jax.vmap(score)(values), weight

        return SampledScores(draws)

    def troubles(self, state: Any) -> dict[str, jax.Array]:
        return dict(state.counts)

    def reserve(self, state: Any, rows: int) -> Any:
        table = state.table.reserve(rows * self.target.records.per_row)
        return state if table is state.table else state._replace(table=table)

    def batch_size(self, count: int) -> int:
        """Each size is compiled once for each size of the table, so there are only two."""
        most = max(1, 2**20 // self.model.size(self.model.outcomes))
        return min(256 if count <= 1024 else 16384, most)

    def stored_size(self, rows: int) -> int:
        """The numbers that a table holds after some rows."""
        records = self.target.records
        each = 4 + sum(leaf.size for leaf in jax.tree.leaves(records.template()))
        return rows * records.per_row * each

    def working_size(self, points: int) -> int:
        """Roughly the numbers that evaluating some points at once works on."""
        records = self.target.records
        return points * (8 * self.model.size(self.part.parameters) + records.chunk * records.cost)
