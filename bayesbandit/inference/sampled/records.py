"""The form in which a sampler keeps its data: whole rounds, or the seen entries of routes."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.modeling.frozen import put_together, take_apart
from bayesbandit.modeling.gradients import guarded
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import CONTEXT, Row
from bayesbandit.modeling.program import Values
from bayesbandit.numerics.batching import run_once


class Records(ABC):
    """Pieces of data whose log likelihoods add up."""

    per_row: int = 1
    """The most records that one row makes."""
    grouped: bool
    """Whether it pays to look for equal records."""
    cost: int = 1
    """Roughly how many numbers one record's likelihood works on."""
    chunk: int
    """How many records are evaluated at once."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.model = likelihood, likelihood.model

    @abstractmethod
    def of(self, rows: Row) -> tuple[Any, jax.Array]:
        """The records of some stacked rows, and their weights."""

    @abstractmethod
    def prepare(self, values: Values) -> Any:
        """Whatever all records need of the parameters."""

    @abstractmethod
    def log_likelihoods(self, prepared: Any, records: Any) -> tuple[jax.Array, jax.Array]:
        """For each of some stacked records, the log likelihood and its numerical error."""

    def template(self) -> Any:
        """The shapes and dtypes of one record."""
        model, y = self.model, self.model.zeros(self.model.outcomes)
        row = Row(*model.example[:2], y, {name: y[name] > 0 for name in y})
        rows = jax.tree.map(lambda x: np.asarray(x, jnp.result_type(x))[None], row)
        records = jax.eval_shape(self.of, rows)[0]
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), records)


class RowRecords(Records):
    """A record is a row, less what the likelihood does not read."""

    grouped = True

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        model = self.model
        sites = likelihood.outcomes + likelihood.factors + model.per_round
        self._read = frozenset(likelihood.outcomes).union(*(model.parents[n] for n in sites))
        self.cost = likelihood.cost
        self.chunk = 32 if self.cost <= 8 else 8 if self.cost <= 256 else 2

    def of(self, rows: Row) -> tuple[Any, jax.Array]:
        names = [name for name in self.model.outcomes if name in self._read]
        record = Row(
            rows.action,
            rows.context if CONTEXT in self._read else None,
            {name: rows.y[name] for name in names},
            {name: rows.seen[name] for name in names},
            None,
        )
        tells = jnp.full(len(rows.weight), bool(self.likelihood.factors))
        for name in self.likelihood.outcomes:
            tells |= jnp.reshape(rows.seen[name], (len(tells), -1)).any(1)
        return record, jnp.where(tells, rows.weight, 0.0)

    def prepare(self, values: Values) -> Any:
        return dict(values)

    def log_likelihoods(self, prepared: Any, records: Any) -> tuple[jax.Array, jax.Array]:
        def one(row: Row) -> tuple[jax.Array, jax.Array]:
            if CONTEXT not in self._read:
                row = row._replace(context=self.model.example.context)
            return self.likelihood.with_error(prepared, row)

        return jax.vmap(one)(records)


class Entries(Records):
    """A record is an edge's place and its outcome, so untravelled edges cost nothing.

    This needs one outcome, whose entries are independent and have the same law in every round.
    """

    grouped = False

    def __init__(self, likelihood: Likelihood) -> None:
        super().__init__(likelihood)
        self.name, self.size = likelihood.outcomes[0], self.model.actions.size
        self.per_row = self.model.actions.most_chosen
        self.chunk = 128 if self.size <= 128 else 512

    @classmethod
    def suit(cls, likelihood: Likelihood) -> bool:
        """Whether the likelihood can be kept this way."""
        model = likelihood.model
        if len(likelihood.outcomes) != 1 or likelihood.plain != [*likelihood.outcomes]:
            return False
        name, entries = likelihood.outcomes[0], cls(likelihood)
        if likelihood.factors or not model.edgewise(name) or model.sites[name].scaled:
            return False
        if model.inspect(name, lambda law: law.base.event_dim):
            return False
        causes = model.depends(lambda values, given: _arrays(model.law(name, values, given))[1])
        return causes <= set(model.parameters) and entries._can_gather()

    def of(self, rows: Row) -> tuple[Any, jax.Array]:
        seen = jnp.asarray(rows.seen[self.name])
        place = jax.vmap(lambda seen: jnp.nonzero(seen, size=self.per_row)[0])(seen)
        real = jnp.arange(self.per_row) < seen.sum(1, keepdims=True)
        y = jnp.take_along_axis(jnp.asarray(rows.y[self.name]), place, 1)
        return (place.ravel(), y.ravel()), jnp.where(real, rows.weight[:, None], 0.0).ravel()

    def prepare(self, values: Values) -> Any:
        return guarded(lambda values: _arrays(self.model.law(self.name, values))[1])(dict(values))

    def log_likelihoods(self, prepared: Any, records: Any) -> tuple[jax.Array, jax.Array]:
        each = self.law(prepared, records[0]).log_prob(records[1])
        return each, jnp.zeros_like(each)

    def law(self, prepared: Any, place: Any) -> Law:
        """The law of the entries at some places."""
        skeleton = self.model.inspect(self.name, lambda law: _arrays(law)[0])
        arrays = [x[place] if x.shape[:1] == (self.size,) else x for x in prepared]
        return Law(put_together(skeleton, arrays), place.shape)

    def _can_gather(self) -> bool:
        """Whether a law's entries follow its arrays, which a distribution need not arrange."""
        model, place = self.model, np.random.default_rng(0).permutation(self.size + 1) % self.size

        def both() -> tuple[jax.Array, jax.Array]:
            values = model.example_values(model.example)
            y, law = values[self.name], model.law(self.name, values)
            whole = dataclasses.replace(law, mask=True).log_prob(y)
            return whole[place], self.log_likelihoods(self.prepare(values), (place, y[place]))[0]

        try:
            whole, gathered = run_once(both)
        except (TypeError, ValueError):  # Shapes that the distribution keeps for itself.
            return False
        return np.allclose(whole, gathered, rtol=1e-4, atol=1e-4, equal_nan=True)


def records_for(likelihood: Likelihood) -> Records:
    """The cheapest form that is right."""
    return Entries(likelihood) if Entries.suit(likelihood) else RowRecords(likelihood)


def _arrays(law: Law) -> tuple[Any, list[jax.Array]]:
    arrays: list[jax.Array] = []
    return take_apart(law.base, arrays), arrays
