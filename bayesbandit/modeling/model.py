"""A frozen model together with the actions and contexts that it is given."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.forms import Form, analyse, tracked
from bayesbandit.modeling.laws import BINARY, Law
from bayesbandit.modeling.program import Given, Program, Values

# Keys for the parts of `Given` among the sites' names, which cannot clash with any.
ACTION, CONTEXT, ROUND = "the action", "the context", "the round t"
GIVEN = frozenset([ACTION, CONTEXT, ROUND])


class Row(NamedTuple):
    """One round's data. With a leading axis on every array, several rounds'."""

    action: Any
    context: Any
    y: dict[str, Any]
    """By outcome site, in the site's shape and dtype. Elements that were not seen hold anything."""
    seen: dict[str, Any]
    """Booleans in the same shapes. An element counts if it is seen and not masked."""
    weight: Any = 1.0
    """The exponent of the row's likelihood; 0 for padding."""

    @property
    def given(self) -> Given:
        """What was known before the outcome."""
        return Given(self.action, self.context)


class Model:
    """One round of a problem, or of a simulation's truth (`clocked`), as pure functions."""

    def __init__(
        self,
        function: Callable[..., Any],
        actions: ActionSpace,
        contexts: Contexts,
        clocked: bool = False,
    ) -> None:
        self.actions, self.contexts = actions, contexts
        self.example = Given(actions.examples()[0], contexts.example, 1)
        self.program = program = self.retraced(function, clocked)
        self.sites = program.sites
        self.parameters, self.per_round = program.named("parameter"), program.named("per_round")
        self.outcomes, self.factors = program.named("outcome"), program.named("factor")
        self.noise = program.named("per_round", "outcome")
        self.drawn = program.named("parameter", "per_round", "outcome")

    def retraced(self, function: Callable[..., Any], clocked: bool = False) -> Program:
        """A new trace of a function, on these actions and contexts."""
        return Program(function, self.example, clocked, self.actions.encoding.for_model)

    def edgewise(self, name: str) -> bool:
        """Whether an outcome has one element for each edge, and so is seen only where chosen."""
        site = self.sites[name]
        per_entry = self.actions.encoding.selects and site.shape == (self.actions.size,)
        return per_entry and site.role == "outcome"

    @cached_property
    def binary(self) -> bool:
        """Whether all that a round shows is one Bernoulli outcome."""
        first, *others = (self.sites[name] for name in self.outcomes)
        return not (others or first.shape) and first.family in BINARY

    def law(self, name: str, values: Values, given: Given | None = None) -> Law:
        """A site's distribution. A parameter's needs no `given`."""
        given = given or self.example
        law = self.program.law(name, values, given)
        if self.edgewise(name):
            return dataclasses.replace(law, mask=law.mask & jnp.asarray(given.action, bool))
        return law

    def zeros(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Arrays in the shapes and dtypes of some sites."""
        return {name: np.zeros(self.sites[name].shape, self.sites[name].dtype) for name in names}

    def blank_row(self, weight: Any) -> Row:
        """A row of the right shapes, in which nothing is seen."""
        y = self.zeros(self.outcomes)
        return Row(*self.example[:2], y, {name: x > 0 for name, x in y.items()}, weight)

    def size(self, names: Iterable[str]) -> int:
        """The number of elements in some sites."""
        return sum(int(np.prod(self.sites[name].shape)) for name in names)

    def forms(
        self,
        function: Callable[[Values, Given], Any],
        seeds: Mapping[str, Form],
        like: Given | None = None,
    ) -> Any:
        """How `function(values, given)` depends on the sites and parts of `Given` in `seeds`."""
        given = dict(zip((ACTION, CONTEXT, ROUND), like or self.example, strict=True))
        inputs = self.zeros(self.drawn) | given

        def call(x: dict[str, Any]) -> Any:
            values = {name: x[name] for name in self.drawn}
            return function(values, Given(x[ACTION], x[CONTEXT], x[ROUND]))

        return analyse(call, inputs, seeds)

    def depends(self, function: Callable[[Values, Given], Any]) -> frozenset[str]:
        """The sites and parts of `Given` that `function(values, given)` may depend on."""
        forms = self.forms(function, {name: tracked(name) for name in (*self.drawn, *GIVEN)})
        return frozenset().union(*(form.deps for form in jax.tree.leaves(forms)))

    @cached_property
    def parents(self) -> dict[str, frozenset[str]]:
        """For each site, the sites and parts of `Given` that its law or value depends on."""
        forms = self.forms(
            self.program.arrays, {name: tracked(name) for name in (*self.drawn, *GIVEN)}
        )
        return {name: frozenset().union(*(x.deps for x in forms[name])) for name in self.sites}

    def groups(self, names: Iterable[str], through: Iterable[str]) -> list[set[str]]:
        """Some sites, gathered where they depend on the same ones among those of `through`."""
        groups: list[set[str]] = []
        for name in names:
            tied = {name} | self.parents[name].intersection(through)
            touching = [group for group in groups if group & tied]
            groups = [group for group in groups if not group & tied] + [tied.union(*touching)]
        return groups

    @cached_property
    def fixed_factors(self) -> tuple[str, ...]:
        """The factors that belong to the prior. The others count once in every round."""
        return tuple(name for name in self.factors if self.parents[name] <= set(self.parameters))

    @cached_property
    def derived(self) -> tuple[str, ...]:
        """The deterministic sites that are functions of the parameters alone."""
        names = self.program.named("deterministic")
        return tuple(n for n in names if frozenset() < self.parents[n] <= set(self.parameters))

    def draw_parameters(self, key: jax.Array, fixed: Values | None = None) -> dict[str, jax.Array]:
        """A draw from the priors, ignoring factors. Fixing one site leaves the others' noise."""
        values = dict(fixed or {})
        for place, name in enumerate(self.parameters):
            if name not in values:
                values[name] = self.law(name, values).sample(jax.random.fold_in(key, place))
        return values

    def draw_noise(self, key: jax.Array, parameters: Values, given: Given) -> dict[str, jax.Array]:
        """The parameters, with a round's per-round sites and outcomes. Masked elements are 0."""
        values = dict(parameters)
        # Outcomes are numbered apart, so that models with and without per-round sites share noise.
        for name in self.noise:
            place = (
                self.outcomes.index(name)
                if name in self.outcomes
                else -1 - self.per_round.index(name)
            )
            law = self.law(name, values, given)
            value = law.sample(jax.random.fold_in(key, place % 2**32) if place else key)
            values[name] = value if law.mask is True else jnp.where(law.mask, value, 0)
        return values

    def row(self, values: Values, given: Given) -> Row:
        """The outcomes among `values`, as an observed row."""
        y = {name: values[name] for name in self.outcomes}
        return Row(given.action, given.context, y, {n: self.law(n, y, given).seen for n in y})

    def draw_round(self, key: jax.Array, parameters: Values, given: Given) -> Row:
        """Simulate a round."""
        return self.row(self.draw_noise(key, parameters, given), given)

    def example_values(self, given: Given, known: Values | None = None) -> dict[str, jax.Array]:
        """Typical values of every site that is not `known`; the same ones at each call."""
        values, rng = dict(known or {}), np.random.default_rng(0)
        for name in self.drawn:
            value = self.law(name, values, given).example(rng)
            values.setdefault(name, jnp.asarray(value, self.sites[name].dtype))
        return values

    def observed(self, row: Row) -> Row:
        """The row as this model sees it: `seen` includes its masks, and the rest of `y` is 0."""
        y: dict[str, jax.Array] = {}
        seen = {}
        for name in self.outcomes:
            seen[name] = self.law(name, y, row.given).seen & row.seen[name]
            y[name] = jnp.where(seen[name], row.y[name], 0).astype(self.sites[name].dtype)
        return row._replace(y=y, seen=seen)

    def from_standard(
        self, noise: Values, values: Values, given: Given | None = None
    ) -> dict[str, jax.Array]:
        """Add to `values` the Gaussian sites named in `noise`, made from standard normal noise."""
        filled = dict(values)
        for name in self.drawn:
            if name in noise:
                gaussian = self.law(name, filled, given).gaussian()
                if gaussian is None:
                    raise ModelError(f"{name!r} is not Gaussian.")
                filled[name] = gaussian.link(gaussian.coordinate(noise[name]))
        return filled

    def is_gaussian(self, name: str) -> bool:
        """Whether a site, or its logarithm, is normal."""
        return bool(self.inspect(name, lambda law: law.gaussian() is not None))

    def inspect(self, name: str, question: Callable[[Law], Any]) -> Any:
        """The answer to a question about a site's law that needs no numbers."""
        answers = []
        jax.eval_shape(
            lambda values, given: answers.append(question(self.law(name, values, given))),
            self.zeros(self.drawn),
            self.example,
        )
        return answers[0]
