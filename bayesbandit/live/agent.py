"""A stateful agent for real decisions."""

import math
import os
import pickle
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import reduce
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from bayesbandit.errors import DataError, ModelError, StoreError
from bayesbandit.live import codec, frames
from bayesbandit.live.arms import availability, check_floor, places
from bayesbandit.live.database import Database, Record
from bayesbandit.live.entries import (
    Decided,
    Entry,
    Observations,
    Outcome,
    Remark,
    Retired,
    Standing,
)
from bayesbandit.live.journal import Change, Journal, Settings, read_clock, setup
from bayesbandit.live.ledger import Decision, Ledger, MemoryLedger, StoredLedger
from bayesbandit.live.loads import check_times, is_repeat, load_key
from bayesbandit.live.posterior import PosteriorView, by_label
from bayesbandit.live.tables import Columns, read_batch
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.base import Policy, check_number, check_policy
from bayesbandit.problem import Problem
from bayesbandit.simulation.simulate import check_count

if TYPE_CHECKING:
    import pandas as pd


class Agent:
    """Chooses actions by a policy, and learns from outcomes that may come in any order.

    Its decisions depend only on the seed, the calls that change it, and their times. A call that
    raises has changed nothing. Threads may share an agent, and processes a store. An agent with no
    store can be copied and pickled.

    Parameters
    ----------
    seed
        By default the store's latest, or else a random one.
    store
        An SQLite file, which is created if it is missing and otherwise resumed.
    floor
        On arms, the least probability of each available one. By default the store's latest, or 0.
    propensity_draws
        The repeats that estimate a propensity that is not known exactly; 0 for no estimate.
    timeout
        The seconds to wait for another writer of the store.
    clock
        The source of all the agent's times, in seconds since 1970. By default `time.time`.
    read_only
        Whether to leave the store as it is. Calls that would change it then raise.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> problem = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(["red", "blue"]))
    >>> agent = bb.Agent(problem, bb.Greedy(), seed=0)
    >>> agent.update("blue", 1)
    >>> agent.select().action
    'blue'
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        *,
        seed: int | None = None,
        store: str | os.PathLike[str] | None = None,
        floor: float | None = None,
        propensity_draws: int | None = None,
        timeout: float = 30.0,
        clock: Callable[[], float] | None = None,
        read_only: bool = False,
    ) -> None:
        _check(problem, policy)
        least = check_floor(0 if floor is None else floor, problem)
        own = secrets.randbits(63) if seed is None else seed
        check_count("seed", own, 0)
        check_count("propensity_draws", propensity_draws or 0, 0, 10**6)
        check_number("timeout", timeout, 0, 10**6)
        if read_only and store is None:
            raise ModelError("read_only= needs a store= to read.")
        settings = Settings(policy, own, own, least, propensity_draws, clock, read_only)
        created, self._lock = {"time": read_clock(clock)}, threading.RLock()
        self._database: Any = None
        with problem.precision():
            if store is None:
                self._journal = Journal(MemoryLedger(problem), settings)
                return
            codec.check_labels(problem)
            first = None if read_only else Record("setup", None, created | setup(problem, settings))
            database = self._database = Database(store, timeout, first)
            try:
                latest = self._database.find("setup").body
                settings = settings._replace(
                    seed=int(latest["seed"]) if seed is None else seed,
                    first_seed=int(database.entry(1).body["seed"]),
                    floor=float(latest["floor"]) if floor is None else least,
                )
                self._journal = Journal(StoredLedger(problem, database), settings)
                self._journal.announce(warn=True)
            except BaseException:
                database.close()
                raise

    def __repr__(self) -> str:
        now = self._journal.last
        counts = f"{now.absorbed} outcomes, {now.pending} pending"
        return f"Agent({self.policy!r}, {self.problem.actions!r}, {counts})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> "Agent":
        return _resumed(*self._state())

    def __deepcopy__(self, _: object) -> "Agent":
        return self.__copy__()  # What the two share never changes.

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Models are often closures.

        return _unpickled, (cloudpickle.dumps(self._state()),)

    @property
    def policy(self) -> Policy:
        """What makes the choices."""
        return self._journal.settings.policy

    @property
    def seed(self) -> int:
        """The source of the choices' randomness."""
        return self._journal.settings.seed

    @property
    def floor(self) -> float:
        """The least probability of each available arm."""
        return self._journal.settings.floor

    @property
    def problem(self) -> Problem:
        """The problem in force."""
        return self._journal.problem

    @property
    def posterior(self) -> PosteriorView:
        """A view that follows the agent as it learns."""
        return PosteriorView(lambda: self.problem, self._now, self._observations)

    @property
    def retired(self) -> tuple[Any, ...]:
        """The labels of the retired arms."""
        with self._lock, self.problem.precision():
            return self._journal.current().retired

    def select(self, context: Any = None, *, available: Iterable[Any] | None = None) -> Decision:
        """Choose an action; on arms and slates, among the labels in `available` if given."""
        return self._select(1, context, available)[0]

    def select_many(
        self, n: int, context: Any = None, *, available: Iterable[Any] | None = None
    ) -> list[Decision]:
        """Make `n` decisions, each from a draw of its own, as `n` calls of `select` would."""
        check_count("n", n, 0, 10**7)
        return self._select(n, context, available)

    def observe(self, id: int, y: Any, *, context: Any = None) -> None:
        """Settle a decision. A `context` here corrects the one that it was made in.

        Repeating a call changes nothing. Another outcome for a settled decision is an error.
        """

        def prepare(now: Standing) -> Change:
            whole = type(id) is int or (isinstance(id, Integral) and not isinstance(id, bool))
            earlier = self._ledger.latest(int(id)) if whole and 0 <= id < now.next_id else None
            if earlier is None:
                raise DataError(f"No decision has the id {id!r}. Pass a decision's `.id`.")
            outcome = self._settling(earlier, y, context, "observe", self._journal.time())
            if isinstance(earlier, Decided):
                return self._journal.extend(([], now), outcome)
            if not self._journal.engine.same(earlier, outcome):
                how = "has expired" if earlier.source == "expire" else "is already settled"
                raise DataError(f"Decision {id} {how}, with another outcome.")
            return [], now

        with self._lock, self.problem.precision():
            self._journal.commit(prepare)

    def update(self, action: Any, y: Any, context: Any = None) -> None:
        """Learn from an action that was chosen elsewhere."""
        with self._lock, self.problem.precision():
            problem, journal = self.problem, self._journal
            context = problem.traced.contexts.encode(context)
            action = problem.actions.decode(problem.actions.encode(action))
            numbers = problem.admission.numbers(y, action)
            new = Outcome(0, action, context, numbers, time=journal.time())
            journal.commit(lambda now: journal.extend(([], now), new._replace(id=now.next_id)))

    def update_from(
        self,
        table: Any,
        *,
        action: Any,
        y: Columns,
        context: Columns | None = None,
        trials: str | None = None,
        time: str | None = None,
        key: str | None = None,
    ) -> None:
        """Learn from every row of a DataFrame, or of a CSV, Excel or Parquet file, or from none.

        The keywords name columns: a list for a vector, a dict for several outcomes or for contexts
        with named parts. With `trials`, `y` counts the successes of a Bernoulli outcome. `time`
        says when each action was taken, for a half-life.

        `key` names the load, so that a retry changes nothing. With no key, a table equal to one
        that is already loaded is refused.
        """

        def prepare(now: Standing) -> Change:
            if is_repeat(now, batch):
                return [], now
            numbered = batch._replace(first_id=now.next_id, time=self._journal.time())
            check_times(self.problem, numbered, where)
            return self._journal.extend(([], now), numbered, where)

        with self._lock, self.problem.precision():
            batch, where = read_batch(self.problem, table, action, y, context, trials, time)
            batch = batch._replace(key=load_key(key))
            if len(batch.counts):
                self._journal.commit(prepare)

    def expire(self, y: Any, *, older_than: float | timedelta) -> list[int]:
        """Settle with `y` the decisions pending for `older_than` seconds, and return their ids.

        From then on the agent takes silence to mean `y`, and younger decisions as partial
        evidence, so that early successes mislead no one.

        `y` may be a function of the `Decision`, as it must be where routes differ in length.
        """
        age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        if isinstance(age, bool | np.timedelta64) or not isinstance(age, Real):
            raise ModelError(f"older_than must be seconds or a datetime.timedelta, not {age!r}.")
        check_number("older_than", age := float(age))

        def prepare(now: Standing) -> Change:
            time = self._journal.time()
            told = Remark("window", {"time": time} | window)
            entries: list[Entry] = [told] * (now.after(told).window != now.window)
            for made in self._ledger.pending(time - age if age else math.inf):
                value = y(Decision.of(made, self._propensity)) if callable(y) else y
                entries.append(self._settling(made, value, None, "expire", time))
            return reduce(self._journal.extend, entries, ([], now))  # type: ignore[arg-type]

        with self._lock, self.problem.precision():
            window = codec.window(age, self._journal.engine.constant(y) if age else None)
            return [x.id for x in self._journal.commit(prepare) if isinstance(x, Outcome)]

    def retire(self, *labels: Any) -> None:
        """Stop choosing some arms. Their late outcomes still count."""
        self._set_retired(labels, True)

    def restore(self, *labels: Any) -> None:
        """Bring retired arms back into play."""
        self._set_retired(labels, False)

    def rebuild(self, problem: Problem) -> None:
        """Carry on under another problem, such as one with more arms, by replaying the log.

        Ids, pending decisions and retired arms are kept. Actions are matched by their labels.
        """
        _check(problem, self.policy)
        with self._lock:
            with self.problem.precision():
                self._journal.audit()
            with problem.precision():
                journal = Journal(self._ledger.under(problem), self._journal.settings)
                journal.announce(warn=False)
                journal.estimates = self._journal.estimates
                self._journal = journal

    def probabilities(
        self,
        context: Any = None,
        *,
        available: Iterable[Any] | None = None,
        draws: int = 10_000,
        seed: int = 0,
    ) -> "pd.Series":
        """The chance that `select` would now choose each arm: exact, or else from `draws`."""
        check_count("draws", draws, 1, 10**7)
        check_count("seed", seed, 0)
        words = seed_words(seed).tobytes()
        with self._lock, self.problem.precision():
            problem, journal, now = self.problem, self._journal, self._journal.present()
            if problem.actions.kind != "index":
                raise ModelError("Only on bb.Arms can every action's probability be listed.")
            context = problem.traced.contexts.encode(context)
            allowed = availability(problem, available, now.retired)
            chances = journal.chooser.probabilities(words, now, context, allowed, draws)
        return by_label(chances, problem.actions.labels, "probability")

    def history(self) -> "pd.DataFrame":
        """The outcomes in order of arrival: `id`, `action`, `y`, and `context` if there is one."""
        with self._lock:
            return frames.history_frame(self.problem.traced, self._ledger.since(0))

    def decisions(self) -> "pd.DataFrame":
        """Every decision, with its `time`, `propensity` and `status`, and any `y` and `reward`."""
        return frames.decisions_frame(self._records())

    def pending(self) -> list[Decision]:
        """The decisions that wait for an outcome, oldest first."""
        with self._lock:
            return [Decision.of(made, self._propensity) for made in self._ledger.pending()]

    def close(self) -> None:
        """Release the store. Nothing is lost without this, but reopening may take longer."""
        with self._lock, self.problem.precision():
            if self._database is not None:
                self._journal.save(always=True)
                self._database.close()

    @property
    def _ledger(self) -> Ledger:
        return self._journal.ledger

    def _now(self) -> Standing:
        with self._lock, self.problem.precision():
            return self._journal.present()

    def _observations(self) -> Observations:
        with self._lock, self.problem.precision():
            journal = self._journal
            return journal.follower.observations(journal.current(), journal.time())

    def _records(self) -> list[Record]:
        with self._lock, self.problem.precision():
            self._journal.audit()
            return [*self._ledger.records()]

    def _state(self) -> tuple[Any, ...]:
        """All that a copy needs."""
        with self._lock, self.problem.precision():
            journal = self._journal
            if not isinstance(journal.ledger, MemoryLedger):
                raise StoreError(
                    "An agent with a store cannot be copied or pickled. To share the store, open "
                    "it again with bb.Agent(..., store=). For a separate one, copy its file."
                )
            now = journal.current()
            now = now._replace(known=jax.tree.map(np.asarray, now.known))
            return journal.ledger.copy(), journal.settings, now, {**journal.estimates}

    def _select(self, n: int, context: Any, available: Iterable[Any] | None) -> list[Decision]:
        if available is not None and isinstance(available, Iterator):
            available = list(available)  # It may be read twice.

        def prepare(now: Standing) -> Change:
            allowed, time = availability(journal.problem, available, now.retired), journal.time()
            change: Change = [], now
            for _ in range(n):
                made = journal.decide(change[1], time, context, allowed, available is not None)
                change = journal.extend(change, made)
            return change

        with self._lock, self.problem.precision():
            journal = self._journal
            context = journal.problem.traced.contexts.encode(context)
            entries = journal.commit(prepare)
        return [Decision.of(x, self._propensity) for x in entries if isinstance(x, Decided)]

    def _propensity(self, id: int) -> float:
        with self._lock, self.problem.precision():
            return self._journal.propensity(id)

    def _settling(
        self, made: Decided | Outcome, y: Any, context: Any, source: str, time: float
    ) -> Outcome:
        problem = self.problem
        context = made.context if context is None else problem.traced.contexts.encode(context)
        numbers = problem.admission.numbers(y, made.action)
        by = made.policy, made.memo
        return Outcome(made.id, made.action, context, numbers, *by, source, time, decided=made.time)

    def _set_retired(self, labels: tuple[Any, ...], out: bool) -> None:
        def prepare(now: Standing) -> Change:
            named = [self.problem.actions.labels[i] for i in places(self.problem, labels)]
            kept = [label for label in now.retired if label not in named]
            retired = tuple(dict.fromkeys([*now.retired, *named]) if out else kept)
            availability(self.problem, None, retired)
            if retired == now.retired:
                return [], now
            return self._journal.extend(([], now), Retired(retired, self._journal.time()))

        with self._lock, self.problem.precision():
            self._journal.commit(prepare)


def _resumed(
    ledger: MemoryLedger, settings: Settings, now: Standing, estimates: dict[int, float]
) -> Agent:
    agent = object.__new__(Agent)
    agent._lock, agent._database = threading.RLock(), None
    with ledger.problem.precision():
        agent._journal = Journal(ledger, settings, now._replace(known=jax.device_put(now.known)))
    agent._journal.estimates = estimates
    return agent


def _unpickled(data: bytes) -> Agent:
    return _resumed(*pickle.loads(data))


def _check(problem: Any, policy: Any) -> None:
    if not isinstance(problem, Problem):
        raise ModelError(f"An agent needs a bb.Problem, not {type(problem).__name__}.")
    check_policy(policy, problem)
