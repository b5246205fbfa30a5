"""Decisions, and their propensities."""

import hashlib
import math
from contextlib import suppress
from functools import cached_property
from typing import Any

from bayesbandit.core.errors import DataError, SolverError
from bayesbandit.live.drafts import Draft
from bayesbandit.live.follower import Follower, grouped
from bayesbandit.live.journal import Journal
from bayesbandit.live.state import AgentState
from bayesbandit.live.tables import Users
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.floor import check_floor, check_holdout
from bayesbandit.policies.learner import CLIPPED
from bayesbandit.store.base import Record
from bayesbandit.store.events import Decided, Notice

_REPEATS_IN_BATCH = 100


class Decider:
    """A durable store records each propensity at once. Elsewhere estimates wait to be asked for.

    `estimates` holds those, by the decision's id.
    """

    def __init__(self, journal: Journal, estimates: dict[int, float]) -> None:
        self.journal, self.estimates, settings = journal, estimates, journal.settings
        self.chooser = journal.engine.chooser(
            check_floor(settings.floor, journal.problem, settings.policy),
            check_holdout(settings.holdout, journal.problem, settings.policy),
        )
        self._repeats = self.chooser.repeats(settings.repeats)
        self._method = self.chooser.method(self._repeats)
        self._words = seed_words(settings.seed).tobytes()
        self._follower = Follower(journal.log, journal.engine, settings.first_seed, journal.warn)
        self._encoding = journal.problem.actions.encoding
        self._at_once = journal.log.store.durable or self._encoding.brings_items
        self._items: dict[Any, tuple[Any, ...]] = {}
        self._items_read = 0

    @cached_property
    def _reached(self) -> AgentState:
        """Where the last `catch_up` stopped."""
        return self._follower.start()

    def decide(
        self, draft: Draft, time: float, read: Any, allowed: Any, asked: bool, unit: str | None
    ) -> None:
        """Add the next decision. `asked` is whether the caller listed the available arms."""
        journal, encoding, (context, raw) = self.journal, self._encoding, read
        self._list_items(draft, time, allowed)
        now, words = self._ready(draft, time), draft.words or self._words
        group = self._group(words, now.next_id, unit)
        chosen = action, memo, propensity, clipped = self.chooser.choose(
            words, now, context, allowed, bool(group and group[1])
        )
        if clipped:
            journal.warn(CLIPPED)
        if self._at_once and self._repeats and math.isnan(propensity):
            propensity = self.chooser.estimate(words, now, context, allowed, chosen, self._repeats)
        action, offered = encoding.chosen(action, allowed), self._kept(allowed, asked)
        how = journal.engine.name, memo, propensity, self._method
        draft.add(Decided(now.next_id, time, action, context, offered, *how, raw, group, unit))

    def decide_all(
        self, draft: Draft, time: float, users: Users, allowed: Any, asked: bool, units: list[Any]
    ) -> None:
        """Add a decision for each user."""
        journal, repeats = self.journal, self._repeats
        repeats = min(repeats, _REPEATS_IN_BATCH) if journal.settings.repeats is None else repeats
        self._list_items(draft, time, allowed)
        now, words = self._ready(draft, time), draft.words or self._words
        groups = [self._group(words, id, unit) for id, unit in enumerate(units, now.next_id)]
        held = [bool(group and group[1]) for group in groups]
        *chosen, clipped = self.chooser.choose_all(words, now, users, allowed, held, repeats)
        if clipped:
            journal.warn(CLIPPED)
        actions = [self._encoding.chosen(action, allowed) for action in chosen[0]]
        offered, name = self._kept(allowed, asked), journal.engine.name
        (contexts, raws), method = users.each(), self.chooser.method(repeats)
        how = chosen[1].tolist(), chosen[2].tolist(), [method] * len(units), raws, groups, units
        rows: Any = enumerate(zip(actions, contexts, *how, strict=True), now.next_id)
        draft.add_decisions([Decided(id, time, *x[:2], offered, name, *x[2:]) for id, x in rows])  # type: ignore[call-arg]

    def rehearse(self, now: AgentState) -> None:
        """Compile a choice and its propensity, for each form of request."""
        context = self.journal.problem.traced.example.context
        for allowed in self._encoding.example_masks():
            with suppress(DataError, SolverError):  # It has compiled by then.
                chosen = self.chooser.choose(self._words, now, context, allowed)
                if self._repeats and math.isnan(chosen.propensity):
                    self.chooser.estimate(self._words, now, context, allowed, chosen, self._repeats)

    def propensity(self, id: int) -> float:
        """The estimate for a decision whose propensity was deferred."""
        if id not in self.estimates:
            now = self.journal.current()
            [last] = self.journal.log.since(now.seq - 1, 1)
            if isinstance(last, Decided) and last.id == id:  # The usual case needs no replay.
                before = now._replace(seq=now.seq - 1, next_id=id, pending=now.pending - 1)
                then = self.journal.follower.at(before, last.time)
                self.estimates[id] = self._estimate(then, last)
            else:
                self.catch_up(id)
        return self.estimates.get(id, math.nan)

    def catch_up(self, until: float = math.inf) -> None:
        """Estimate the deferred propensities up to an id, by going through the log again."""
        if self._at_once:
            return
        events, end = [], 0
        for event in self.journal.log.since(self._reached.seq):
            if isinstance(event, Decided) and event.id > until:
                break
            events.append(event)
            end = len(events) if self._is_due(event) else end
        self._follower.recorded(self._reached)
        for group in grouped(iter(events[:end])):
            if isinstance(event := group[0], Decided) and self._is_due(event):
                then = self._follower.at(self._reached, event.time)
                self.estimates[event.id] = self._estimate(then, event)
            self._reached = self._follower.replay(self._reached, group)
            self._follower.recorded(self._reached)

    def records(self) -> list[Record]:
        """The log as plain values, with every propensity."""
        self.catch_up()
        records = [*self.journal.log.records()]
        for kind, id, body in records:
            if kind == "decision" and id in self.estimates:
                body["propensity"] = self.estimates[id]
        return records

    def _ready(self, draft: Draft, time: float) -> AgentState:
        now = self.journal.follower.at(draft.now, time)
        if self.journal.settings.policy.uses_posterior:
            self.journal.problem.require_proper(now.known.belief)
        return now

    def _group(self, words: bytes, id: int, unit: str | None) -> tuple[float, bool] | None:
        """The holdout's share, and whether a unit is in it. With no unit, a decision is its own."""
        if not (share := self.chooser.holdout):
            return None
        name = (words, id) if unit is None else (self.journal.settings.first_seed, unit)
        digest = hashlib.sha256(ascii(name).encode()).digest()
        return share, int.from_bytes(digest[:8]) < share * 2**64

    def _is_due(self, event: Any) -> bool:
        return isinstance(event, Decided) and event.deferred and event.id not in self.estimates

    def _estimate(self, now: AgentState, made: Decided) -> float:
        allowed = made.available
        if allowed is None:
            allowed = self._encoding.mask_of(made.action, now.retired)
        chosen = self.journal.problem.actions.encode(made.action), made.memo
        return self.chooser.estimate(self._words, now, made.context, allowed, chosen, self._repeats)

    def _kept(self, allowed: Any, asked: bool) -> Any:
        if self._encoding.brings_items:
            return allowed.ids
        return allowed if asked and self._encoding.has_arms else None

    def _list_items(self, draft: Draft, time: float, offer: Any) -> None:
        """Record the features of the items that are new to the log, or have changed."""
        if not self._encoding.brings_items:
            return
        known, store = self._items, self.journal.log.store
        if store.length() > self._items_read:
            for seq in store.places("items", self._items_read):
                body = next(self.journal.log.since(seq - 1, 1)).body  # type: ignore[union-attr]
                known |= {id: (*body["columns"], *row) for id, *row in body["rows"]}
            self._items_read = store.length()
        rows = [[id, *row] for id, row in zip(offer.ids, offer.rows, strict=True)]
        whole = Notice("items", {"columns": [*offer.columns], "rows": rows}, time)
        if draft.offers and next(reversed(draft.offers.values())).body == whole.body:
            return
        new = [row for row in rows if known.get(row[0]) != (*offer.columns, *row[1:])]
        if new := rows if draft.offers else new:
            draft.add(whole._replace(body=whole.body | {"rows": new}))
        draft.offers[len(draft.events)] = whole
