"""A log, and the standing that follows from it. Every change to either goes through here."""

import json
import math
import os
import sys
import time
import warnings
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from bayesbandit.errors import BanditWarning, DataError, InferenceWarning, ModelError
from bayesbandit.live.arms import availability, check_floor, has_arms
from bayesbandit.live.database import to_json
from bayesbandit.live.engine import LEFT_OUT, Engine
from bayesbandit.live.entries import Batch, Decided, Entry, Outcome, Remark, Standing
from bayesbandit.live.follower import Follower
from bayesbandit.live.ledger import Ledger, MemoryLedger, StoredLedger, misfit
from bayesbandit.live.snapshots import Snapshots, described, model_changes
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.base import Policy
from bayesbandit.policies.learner import CLIPPED
from bayesbandit.problem import Problem

Change = tuple[list[Entry], Standing]


class Settings(NamedTuple):
    """What an agent brings to a log, besides the problem."""

    policy: Policy
    seed: int
    """The source of choices."""
    first_seed: int
    """The source of learning: the one that the log began with, so that all its readers agree."""
    floor: float
    repeats: int | None
    clock: Callable[[], float] | None
    read_only: bool


class Journal:
    """One problem and policy over one log. Callers hold a lock, and the problem's precision.

    It goes on from `resumed`, or a store's snapshot, and else from the start.
    """

    def __init__(self, ledger: Ledger, settings: Settings, resumed: Standing | None = None) -> None:
        self.ledger, self.problem, self.settings = ledger, ledger.problem, settings
        self.engine = Engine.shared(self.problem, settings.policy)
        self.chooser = self.engine.chooser(check_floor(settings.floor, self.problem))
        self.repeats = self.chooser.repeats(settings.repeats)
        self.method = self.chooser.method(self.repeats)
        self.words, self._pid = seed_words(settings.seed).tobytes(), os.getpid()
        self._warned: set[str] = set()
        learning = seed_words(settings.first_seed).tobytes()
        self.follower, self._auditor = (
            Follower(ledger, self.engine, learning, self._report) for _ in range(2)
        )
        self._audited = self.follower.start()
        self._standing = resumed or self._audited
        self.estimates: dict[int, float] = {}
        self._snapshots, self._setup, self._name = None, None, "The log"
        if isinstance(ledger, StoredLedger):
            self._snapshots = Snapshots(self.engine, ledger.database)
            self._standing = self._snapshots.load(self._standing)
            self._setup = setup(self.problem, settings)
            self._name = str(ledger.database.path)
        self.follower.resume(self._standing)
        self.current()

    @property
    def last(self) -> Standing:
        """The standing when the log was last read."""
        return self._standing

    def time(self) -> float:
        """What the clock says."""
        return read_clock(self.settings.clock)

    def announce(self, *, warn: bool) -> None:
        """Record in a store that the model has changed, if it has."""
        old, new = self._standing.setup, self._setup
        if old and new and (changed := model_changes(self.problem, old, new)):
            if warn:
                what = " and ".join(changed).replace("_", "-")
                maybe = " (a new JAX can cause this)" * (old["versions"] != new["versions"])
                self.warn(
                    f"The {what} changed since {self._name} was last used{maybe}, so the posterior "
                    f"was rebuilt from its log of {self._standing.absorbed:,} outcomes.",
                    BanditWarning,
                )
            if not self.settings.read_only:
                self.sign()
        self.save(always=self._standing.seq > 1)

    def sign(self) -> None:
        """Record this agent's settings in its store, unless they are the latest there."""
        if self.current().setup != self._setup:
            self.commit(lambda now: self.extend(([], now), self._remark()))

    def current(self) -> Standing:
        """The standing after every entry so far, whoever wrote it."""
        self.follower.recorded(self._standing)
        for entry in self.ledger.since(self._standing.seq):
            self._standing = self._replay(self.follower, self._standing, entry)
            self.follower.recorded(self._standing)
        return self._standing

    def present(self) -> Standing:
        """The current standing, with what is known at this time."""
        return self.follower.at(self.current(), self.time())

    def commit(self, prepare: Callable[[Standing], Change]) -> list[Entry]:
        """Record the entries that `prepare` makes of the latest standing: all, or none."""
        if self._snapshots is None:
            if self._pid != os.getpid():
                raise DataError(
                    "This agent was made before a fork, and would repeat its parent's ids and "
                    "actions. Make an agent in each process, and give them one store= to share."
                )
            entries, after = prepare(self.current())
            self.ledger.append(entries)
            self._standing = after
            return entries
        # The first try holds no lock, so that compiling keeps no other writer waiting.
        before = self.current()
        entries, after = self._signed(prepare, before)
        if entries:
            with self.ledger.writing():
                if self.ledger.length() != before.seq:
                    entries, after = self._signed(prepare, self.current())
                self.ledger.append(entries)
            self._standing = after
            self.save(always=any(isinstance(entry, Batch) for entry in entries))
        return entries

    def extend(self, change: Change, entry: Entry, where: Any = None) -> Change:
        """A change with one more entry, which is checked and learnt from but not yet recorded."""
        entries, now = change
        after, reward = self.follower.after(now, entry, where)
        entries.append(entry._replace(reward=reward) if isinstance(entry, Outcome) else entry)
        return entries, after

    def decide(
        self, now: Standing, time: float, context: Any, allowed: Any, asked: bool
    ) -> Decided:
        """The next decision. Only a store estimates its propensity at once."""
        now = self.follower.at(now, time)
        action, memo, exact, clipped = self.chooser.choose(self.words, now, context, allowed)
        if clipped:
            self.warn(CLIPPED, BanditWarning)
        allowed = allowed if asked else None
        propensity = None if self.repeats and self.method != "exact" else exact
        action, id = self.problem.actions.decode(action), now.next_id
        by = self.engine.name, memo
        made = Decided(id, time, action, context, allowed, *by, propensity, self.method)
        if propensity is None and self._snapshots is not None:
            made = made._replace(propensity=self._estimate(now, made))
        return made

    def propensity(self, id: int) -> float:
        """Estimate the propensity of a decision that is in memory."""
        now, ledger = self.current(), self.ledger
        assert isinstance(ledger, MemoryLedger)
        last = ledger.entries[-1]
        if id not in self.estimates and isinstance(last, Decided) and last.id == id:
            before = now._replace(seq=now.seq - 1, next_id=id, pending=now.pending - 1)
            self._fill(self.follower.at(before, last.time), last)
        if id not in self.estimates:
            self.audit(id)
        return self.estimates[id]

    def audit(self, until: float = math.inf) -> None:
        """Estimate the propensities that were put off, by going through the log again."""
        if not isinstance(self.ledger, MemoryLedger):
            return
        entries, end = self.ledger.entries, 0
        for seq in range(self._audited.seq, len(entries)):
            if isinstance(entry := entries[seq], Decided):
                if entry.id > until:
                    break
                end = seq + 1 if entry.propensity is None else end
        self._auditor.recorded(self._audited)
        for entry in entries[self._audited.seq : end]:
            if isinstance(entry, Decided) and entry.propensity is None:
                self._fill(self._auditor.at(self._audited, entry.time), entry)
            self._audited = self._replay(self._auditor, self._audited, entry)
            self._auditor.recorded(self._audited)

    def save(self, *, always: bool) -> None:
        """Cache the standing in the store, if there is one."""
        if self._snapshots is not None and not self.settings.read_only:
            self._snapshots.save(self._standing, always=always)

    def warn(self, message: str, category: type[Warning]) -> None:
        """Warn once, at the line that called the agent."""
        if message not in self._warned:
            level, frame = 1, sys._getframe()
            while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
                level, frame = level + 1, frame.f_back
            warnings.warn(message, category, stacklevel=level)
            self._warned.add(message)

    def _signed(self, prepare: Callable[[Standing], Change], now: Standing) -> Change:
        """The change, after this agent's settings unless they are the latest in the log."""
        if now.setup == self._setup:
            return prepare(now)
        remark = self._remark()
        entries, after = prepare(now.after(remark))
        if not entries or (isinstance(entries[0], Remark) and entries[0].kind == "setup"):
            return prepare(now)
        return [remark, *entries], after

    def _remark(self) -> Remark:
        return Remark("setup", {"time": self.time()} | (self._setup or {}))

    def _report(self, trouble: str) -> None:
        if trouble == LEFT_OUT:
            self.warn(LEFT_OUT, BanditWarning)
        else:
            self.warn(self.problem.posterior.advice[trouble], InferenceWarning)

    def _replay(self, follower: Follower, now: Standing, entry: Entry) -> Standing:
        try:
            return follower.after(now, entry, lambda i: f"row {i} of a table", logged=True)[0]
        except DataError as error:
            raise misfit(self._name, entry[0], error) from None  # type: ignore[arg-type]

    def _estimate(self, now: Standing, made: Decided) -> float:
        if made.available is None:
            made = made._replace(available=availability(self.problem, None, now.retired))
        return self.chooser.estimate(self.words, now, made, self.repeats)

    def _fill(self, now: Standing, made: Decided) -> None:
        assert isinstance(self.ledger, MemoryLedger)
        self.estimates[made.id] = self._estimate(now, made)
        self.ledger.fill(now.seq, made._replace(propensity=self.estimates[made.id]))


def setup(problem: Problem, settings: Settings) -> dict[str, Any]:
    """What a store records of an agent. The seed is text, since it may exceed 64 bits."""
    body = described(problem, settings.policy)
    body |= {"seed": str(settings.seed), "floor": settings.floor}
    if has_arms(problem.actions):  # As they will be read back, so that setups can be compared.
        body["arms"] = json.loads(to_json([*problem.actions.labels]))
    return body


def read_clock(clock: Callable[[], float] | None) -> float:
    """A clock's time, if it is one."""
    if clock is None:
        return time.time()
    now = clock() if callable(clock) else clock
    if callable(clock) and isinstance(now, Real) and abs(float(now)) < 1e10:
        return float(now)
    raise ModelError(
        f"clock must be a function that gives seconds since 1970, as time.time does, not {now!r}."
    )
