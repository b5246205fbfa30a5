"""A labelled table as the truth of a simulation."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import pd
from bayesbandit.data import cells, match_labels, read_table
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.numerics.trees import take
from bayesbandit.problem import Problem


class RowContexts(Contexts):
    """The truth's context is a row's number, and the agent is shown that row."""

    def __init__(self, count: int, rows: Any) -> None:
        super().__init__(np.arange(count))
        self._rows = rows

    def shown(self, context: Any, agent: Contexts) -> Any:
        return agent.shown(take(self._rows, jnp.asarray(context)), agent)


class LabelledTable:
    """It becomes a model once it meets a problem, whose arms and encoding it then uses."""

    def __init__(self, table: Any, label: str) -> None:
        self.__name__ = "table"
        self._table, self._label = table.copy() if isinstance(table, pd.DataFrame) else table, label
        if not len(read_table(table, [label]).labels(label)[0]):
            raise DataError("The table has no rows.")

    def traced(self, problem: Problem) -> Model:
        """The truth for a problem."""
        model, actions = problem.traced, problem.actions
        if not actions.encoding.one_arm or model.size(model.outcomes) != 1:
            raise ModelError("A labelled table needs a problem on bb.Arms, with one outcome.")
        table = read_table(self._table, [self._label])
        codes, labels = table.labels(self._label)
        if None in (arms := match_labels(labels, actions.labels)):
            raise ModelError(f"The label {labels[arms.index(None)]!r} is not one of {actions!r}.")
        right = np.array(arms)[codes]

        def truth(arm: jax.Array, row: jax.Array) -> None:
            paid = jnp.asarray(right)[row] == jnp.arange(actions.size)[arm]
            numpyro.sample(model.outcomes[0], dist.Bernoulli(paid.astype(float)))

        rows = problem.cache.get((self, "rows"), lambda: self._encoded(model.contexts))
        return Model(truth, actions, RowContexts(len(table), rows))

    def _encoded(self, contexts: Contexts) -> Any:
        features = contexts.features
        needed = features.needed if features else [*contexts.specs] if contexts.named else []
        if self._label in needed:
            raise ModelError(
                f"The problem's contexts include {self._label!r}. Leave the label out."
            )
        if features or not contexts:
            return features and features.encode(self._table)
        if contexts.named:
            columns = {name: name for name in needed}
        elif isinstance(self._table, pd.DataFrame):
            needed = [name for name in self._table.columns if name != self._label]
            columns = dict.fromkeys(contexts.specs, needed)
        else:
            raise ModelError("For contexts that are plain vectors, give the table as a DataFrame.")
        try:
            table, specs = read_table(self._table, needed), contexts.specs
            return contexts.pack(
                {k: cells.numbers(table, x, specs[k].shape) for k, x in columns.items()}
            )
        except DataError as error:
            raise ModelError(f"The table does not give the problem's contexts. {error}") from None
