"""Requests for decisions. A unit that has had one gets the same again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.core.checks import check_name
from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.live.decider import Decider
from bayesbandit.live.drafts import Draft
from bayesbandit.live.tables import read_users
from bayesbandit.numerics.trees import take
from bayesbandit.problem import Problem
from bayesbandit.store.events import Decided


class Ask(NamedTuple):
    """The arguments of one `select`."""

    context: Any
    available: Any
    unit: str | None

    @classmethod
    def of(cls, problem: Problem, context: Any, available: Any, trip: Any, unit: Any) -> "Ask":
        """In a form that can be read twice."""
        asked = problem.actions.encoding.asked(available, trip)
        asked = [*asked] if isinstance(asked, Iterator) else asked
        return cls(context, asked, None if unit is None else check_name("unit", unit))


def select(decider: Decider, asks: list[Ask]) -> list[Decided]:
    """A decision for each request, in one write."""
    journal, problem = decider.journal, decider.journal.problem
    units, known = [ask.unit for ask in asks], dict[Any, Decided]()

    def prepare(draft: Draft) -> None:
        time, last = journal.settings.time(), None
        for place in _new(decider, units, known):
            try:
                if (ask := asks[place]) is not last:
                    read, last = problem.traced.contexts.read(ask.context), ask
                    allowed = problem.actions.encoding.mask(ask.available, draft.now.retired)
                decider.decide(draft, time, read, allowed, ask.available is not None, ask.unit)
            except DataError as error:
                if asks[0] is asks[-1]:
                    raise
                raise type(error)(f"Request {place}: {error}") from None

    return _in_order(journal.commit(prepare), units, known)


def select_for(decider: Decider, table: Any, available: Any, unit: Any) -> tuple[Any, Any]:
    """A decision for each row of a table, in one write; and the table's index."""
    journal, problem, known = decider.journal, decider.journal.problem, dict[Any, Decided]()
    users = read_users(problem.traced, _without(table, unit, problem))
    units = [None] * users.count if unit is None else _units(table, unit, users)

    def prepare(draft: Draft) -> None:
        allowed = problem.actions.encoding.mask(available, draft.now.retired)
        if new := _new(decider, units, known):
            some = users
            if len(new) < users.count:
                raw = users.raw and {name: [x[i] for i in new] for name, x in users.raw.items()}
                parts = take(users.contexts, np.array(new)), raw, len(new)
                some = type(users)(*parts, lambda i: users.where(new[i]), None)
            asked, theirs = available is not None, [units[i] for i in new]
            decider.decide_all(draft, journal.settings.time(), some, allowed, asked, theirs)

    return _in_order(journal.commit(prepare), units, known), users.index


def _without(table: Any, unit: Any, problem: Problem) -> Any:
    """A plain context is all of a table's other columns."""
    plain = not problem.traced.contexts.named and problem.traced.contexts.features is None
    has = isinstance(unit, str) and unit in getattr(table, "columns", ())
    return table.drop(columns=unit) if plain and has else table


def _units(table: Any, unit: Any, users: Any) -> list[Any]:
    if isinstance(unit, str):
        if unit not in getattr(table, "columns", ()):
            raise DataError(f"unit= names a column of a DataFrame, and there is no {unit!r}.")
        unit = table[unit]
    if not hasattr(unit, "__len__") or len(unit) != users.count:
        raise DataError(f"unit= must name a column, or list {users.count:,} units.")
    if isinstance(unit, pd.Series) and not unit.index.equals(getattr(table, "index", unit.index)):
        raise DataError("The units and the users have different indexes.")
    found = []
    for place, value in enumerate(unit):
        try:
            found.append(check_name("the unit", value))
        except DataError as error:
            raise DataError(f"{users.where(place)}: {error}") from None
    return found


def _new(decider: Decider, units: list[Any], known: dict[Any, Decided]) -> list[int]:
    """The places that need a decision. The other units' decisions are put in `known`."""
    known |= decider.journal.log.of_units([unit for unit in units if unit])
    firsts: dict[Any, int] = {}
    for place, unit in enumerate(units):
        if unit not in known:
            firsts.setdefault(unit or place, place)
    return [*firsts.values()]


def _in_order(events: list[Any], units: list[Any], known: dict[Any, Decided]) -> list[Decided]:
    made = [event for event in events if isinstance(event, Decided)]
    if not any(units):
        return made
    known |= {x.unit: x for x in made}
    others = (x for x in made if x.unit is None)
    return [known[unit] if unit else next(others) for unit in units]
