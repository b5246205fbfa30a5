"""The events that settle decisions, or correct their outcomes."""

from itertools import compress
from numbers import Integral
from typing import Any

from bayesbandit.core.errors import AlreadySettled, DataError, UnknownId
from bayesbandit.live.drafts import Draft
from bayesbandit.live.journal import Journal
from bayesbandit.live.state import AgentState
from bayesbandit.problem import Problem
from bayesbandit.store.events import Amended, Decided, Outcome


def settle(journal: Journal, draft: Draft, id: Any, y: Any, context: Any, amend: bool) -> None:
    """Add what `observe` records."""
    earlier = journal.log.latest(int(id)) if _is_id(id, draft.now) else None
    event = _change(journal, id, earlier, y, context, journal.settings.time(), amend)
    if isinstance(event, Amended):
        draft.add_amendments([event], None)
    elif event:
        draft.add(event)


def settle_all(
    journal: Journal, draft: Draft, ids: list[Any], y: list[Any], amend: bool, contexts: Any = None
) -> None:
    """Add what `observe_many` records."""
    valid, time = [_is_id(id, draft.now) for id in ids], journal.settings.time()
    latest, new = journal.log.all_latest([*map(int, compress(ids, valid))]), list[Any]()
    listed = set()
    for id, known, *given in zip(ids, valid, y, contexts or [None] * len(ids), strict=True):
        twice, earlier = known and id in listed, latest.get(id) if known else None
        try:
            event = _change(journal, id, earlier, *given, time, amend and not twice)  # type: ignore[call-arg]
        except DataError as error:
            if twice:
                raise DataError(f"The id {id} is listed twice, with two outcomes.") from None
            raise type(error)(f"The outcome for id {id}: {error}") from None
        listed.add(id)
        if event:
            latest[id] = event.new if isinstance(event, Amended) else event
            new.append(event)
    add: Any
    for kind, add in ((Amended, draft.add_amendments), (Outcome, draft.add_outcomes)):
        if some := [x for x in new if isinstance(x, kind)]:
            add(some, lambda i, some=some: f"The outcome for id {some[i].id}")


def outcome_of(
    problem: Problem, made: Decided | Outcome, y: Any, context: Any, source: str, time: float
) -> Outcome:
    """What settles a decision. A `context` takes the place of its own."""
    read = (made.context, made.raw) if context is None else problem.traced.contexts.read(context)
    numbers, by = problem.admission.numbers(y, made.action), (made.policy, made.memo)
    more = {"decided": made.time, "raw": read[1], "holdout": made.holdout}
    return Outcome(made.id, made.action, read[0], numbers, *by, source, time, **more)  # type: ignore[arg-type]


def _change(
    journal: Journal, id: Any, earlier: Any, y: Any, context: Any, time: float, amend: bool
) -> Outcome | Amended | None:
    """None if the decision is settled so already."""
    if earlier is None:
        raise UnknownId(f"No decision has the id {id!r}. Pass a decision's `.id`.")
    outcome = outcome_of(journal.problem, earlier, y, context, "observe", time)
    if isinstance(earlier, Decided):
        return outcome
    if journal.engine.same(earlier, outcome):
        return None
    if not amend:
        how = "has expired" if earlier.source == "expire" else "is already settled"
        raise AlreadySettled(
            f"Decision {id} {how}, with another outcome. If this one is the latest, set `amend`."
        )
    new = earlier._replace(y=outcome.y, context=outcome.context, raw=outcome.raw)
    return Amended(earlier.id, time, earlier, new)


def _is_id(id: Any, now: AgentState) -> bool:
    whole = type(id) is int or (isinstance(id, Integral) and not isinstance(id, bool))
    return whole and 0 <= id < now.next_id
