"""Worlds whose parameters change with the round."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints
from numpyro.primitives import Messenger

from bayesbandit.analysis.worlds import editing
from bayesbandit.analysis.worlds.editing import COPY_OF, ChosenSites, Model, Sites, Source, Unsuited
from bayesbandit.core.checks import check_count
from bayesbandit.core.errors import ModelError
from bayesbandit.modeling.laws import Law
from bayesbandit.modeling.program import takes_round
from bayesbandit.simulation.simulate import MOST_ROUNDS

MOST_CHANGES = 64


def drift(model: Source, over: int, *, legs: int = 1, sites: Sites = None) -> Model:
    """Move the parameters in a straight line to a new draw from the prior, in `over` rounds.

    That happens `legs` times, and then they stay. The value of `theta` after 200 rounds is the
    site `theta_after_200`. `sites` names the parameters that move; by default, all continuous ones.
    """
    check_count("legs", legs, 1, MOST_CHANGES)
    check_count("over", over, 1, MOST_ROUNDS)
    span, count = int(over), int(legs)

    def between(values: jax.Array, t: Any) -> jax.Array:
        leg = jnp.clip((t - 1) // span, 0, count - 1)
        share = jnp.clip((t - 1 - leg * span) / span, 0, 1)
        return (1 - share) * values[leg] + share * values[leg + 1]

    ends = [span * (leg + 1) for leg in range(count)]
    return _world("drift", model, sites, ends, between, _check_gradual)


def abrupt_change(model: Source, after: int | Iterable[int], *, sites: Sites = None) -> Model:
    """Draw the parameters anew from the prior after a round, or after each of several.

    The value of `theta` from round 201 on is the site `theta_after_200`. `sites` names the
    parameters that change; by default, all.
    """
    several: Any = after if isinstance(after, Iterable) and not isinstance(after, str) else [after]
    rounds = [*islice(several, MOST_CHANGES + 1)]
    if not 1 <= len(rounds) <= MOST_CHANGES:
        raise ModelError(f"The number of changes must be from 1 to {MOST_CHANGES}.")
    for last in rounds:
        check_count("after", last, 1, MOST_ROUNDS)
    ends = [int(last) for last in rounds]
    if any(first >= second for first, second in pairwise(ends)):
        raise ModelError(f"The rounds in after must increase, but are {ends}.")

    def current(values: jax.Array, t: Any) -> jax.Array:
        return values[jnp.sum(t > np.array(ends))]

    return _world("abrupt_change", model, sites, ends, current, lambda law: True)


def _check_gradual(law: Law) -> bool:
    if law.discrete:
        raise Unsuited("it is discrete, so it cannot move gradually. Try abrupt_change")
    if law.base.support in (constraints.sphere, constraints.corr_cholesky):
        raise Unsuited("a straight line would leave its range. Try abrupt_change")
    return True


def _world(
    name: str,
    model: Source,
    sites: Sites,
    ends: Sequence[int],
    at_round: Callable[[jax.Array, Any], jax.Array],
    suits: Callable[[Law], bool],
) -> Model:
    """Run the model once for each draw of its parameters, and once more to play the round.

    So a later draw follows the joint prior, however the parameters depend on each other.
    """
    function, names = editing.function_of(model), editing.site_names(sites)

    def world(*args: Any, t: Any, **kwargs: Any) -> None:
        timed = takes_round(function, len(args))

        def run(handler: Any) -> Any:
            with handler:
                function(*args, **kwargs, **({"t": t} if timed else {}))
            return handler

        first = run(_Draw(ChosenSites(name, "parameter", names), suits))
        first.selection.check()
        if first.factors and first.moving != set(first.messages):
            raise ModelError(f"The prior has a factor, so {name} must change every parameter.")
        draws = [first, *(run(_Redraw(first, end)) for end in ends)]
        now = {
            site: at_round(jnp.stack([draw.messages[site]["value"] for draw in draws]), t)
            for site in sorted(first.moving)
        }
        run(_Play({site: msg["value"] for site, msg in first.messages.items()} | now))

    return editing.dressed(world, name, model, timed=True)


class _Draw(Messenger):
    """Let only the prior's sites through, and note the parameters."""

    def __init__(self, selection: ChosenSites, suits: Callable[[Law], bool]) -> None:
        super().__init__()
        self.selection, self.suits = selection, suits
        self.messages: dict[str, Any] = {}
        """By parameter. Outer handlers give each its value, and may rename it."""
        self.moving: set[str] = set()
        self.names: set[str] = set()
        self.factors = self._past_prior = False

    def process_message(self, msg: Any) -> None:
        role = editing.role_of(msg)
        if msg["type"] in ("sample", "deterministic"):
            self.names.add(msg["name"])
        if role == "factor" and self._past_prior:
            raise ModelError(
                f"{self.selection.world} cannot tell whether the factor {msg['name']!r} is part of "
                "the prior. If it is, put it before the outcomes and the per-round sites."
            )
        self.factors |= role == "factor"
        self._past_prior |= role in ("outcome", "per_round")
        if role == "parameter":
            self.messages[msg["name"]] = msg
        if self.selection.attempt(msg, self.suits):
            self.moving.add(msg["name"])
        _hide_round(msg, role)


class _Redraw(Messenger):
    """Draw the moving parameters again, under new names."""

    def __init__(self, first: _Draw, end: int) -> None:
        super().__init__()
        self.first, self.end = first, end
        self.messages: dict[str, Any] = {}

    def process_message(self, msg: Any) -> None:
        role, name = editing.role_of(msg), msg.get("name")
        if role == "parameter" and name not in self.first.moving:
            msg.update(value=self.first.messages[name]["value"], stop=True)
        elif role in ("parameter", "factor"):
            msg["name"] = editing.unused(f"{name}_after_{self.end}", self.first.names)
            msg["infer"] = {**msg["infer"], COPY_OF: (name, *msg["infer"].get(COPY_OF, ()))}
            self.first.names.add(msg["name"])
            self.messages[name] = msg
        _hide_round(msg, role)


class _Play(Messenger):
    """Give the parameters their present values, and let only the round's sites through."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__()
        self.values = values

    def process_message(self, msg: Any) -> None:
        role = editing.role_of(msg)
        if role == "parameter":
            msg["value"] = self.values[msg["name"]]
        if role in ("parameter", "factor"):
            msg["stop"] = True


def _hide_round(msg: Any, role: str | None) -> None:
    """Keep all but the prior from outer handlers. Nothing that is kept reads the placeholders."""
    if role in ("outcome", "per_round"):
        law = editing.law_of(msg)
        msg["value"] = law.filler(jnp.zeros(law.shape, int if law.discrete else float))
    if msg["type"] in ("sample", "deterministic", "plate") and role not in ("parameter", "factor"):
        msg["stop"] = True
