"""A stateful agent for real decisions."""

import math
import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from itertools import compress
from numbers import Integral, Real
from typing import Any, Self

import jax
import numpy as np

from bayesbandit.core.checks import check_count, check_number, some_seed
from bayesbandit.core.errors import DataError, ModelError, StoreError
from bayesbandit.core.html import card
from bayesbandit.core.lazy import pd
from bayesbandit.core.progress import showing
from bayesbandit.export.rows import Observations
from bayesbandit.live import frames
from bayesbandit.live.batches import paired
from bayesbandit.live.decider import Decider
from bayesbandit.live.decision import Decision
from bayesbandit.live.engine import Engine
from bayesbandit.live.journal import Draft, Journal
from bayesbandit.live.loads import check_times, is_repeat, load_key
from bayesbandit.live.posterior import PosteriorView, by_label
from bayesbandit.live.settings import Settings
from bayesbandit.live.state import AgentState
from bayesbandit.live.tables import Columns, read_batch, read_users
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.policies.floor import check_floor
from bayesbandit.problem import Problem
from bayesbandit.store import codec
from bayesbandit.store.base import Record, Store
from bayesbandit.store.events import Decided, Notice, Outcome, Retired
from bayesbandit.store.log import EventLog
from bayesbandit.store.memory import MemoryStore
from bayesbandit.store.opening import open_store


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
        check_policy(policy, problem)
        least = check_floor(0 if floor is None else floor, problem, policy)
        own = some_seed(seed)
        check_count("propensity_draws", propensity_draws or 0, 0, 10**6)
        check_number("timeout", timeout, 0, 10**6)
        if read_only and store is None:
            raise ModelError("read_only= needs a store= to read.")
        settings = Settings(policy, own, own, least, propensity_draws, clock, read_only)
        self._lock = threading.RLock()
        with problem.precision():
            setup = {"time": settings.time()} | settings.setup(problem, store is not None)
            opened = open_store(store, timeout, None if read_only else Record("setup", None, setup))
            try:
                latest = opened.find("setup").body  # type: ignore[union-attr]
                settings = settings._replace(
                    seed=int(latest["seed"]) if seed is None else seed,
                    first_seed=int(opened.body(1)["seed"]),
                    floor=float(latest["floor"]) if floor is None else least,
                )
                self._follow(problem, opened, settings, {}, warn=True)
            except BaseException:
                opened.close()
                raise

    def __repr__(self) -> str:
        now = self._journal.last
        counts = f"{now.absorbed} outcomes, {now.pending} pending"
        return f"Agent({self.policy!r}, {self.problem.actions!r}, {counts})"

    def _repr_html_(self) -> str:
        now, problem = self._journal.last, self.problem
        rows = {"Actions": repr(problem.actions), "Inference": problem.inference.name}
        rows |= {"Outcomes": f"{now.absorbed:,}", "Pending": f"{now.pending:,}"}
        if (store := self._journal.log.store).durable:
            rows["Store"] = store.name
        return card(f"Agent({self.policy!r})", rows.items())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __deepcopy__(self, _: object = None) -> "Agent":
        return _resumed(*self._state())  # What the two share never changes.

    __copy__ = __deepcopy__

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
        return PosteriorView(lambda: self.problem, self._now, self._observations, self._lock)

    @property
    def retired(self) -> tuple[Any, ...]:
        """The labels of the retired arms."""
        with self._lock, self.problem.precision():
            return self._journal.current().retired

    def select(
        self, context: Any = None, *, available: Iterable[Any] | None = None, trip: Any = None
    ) -> Decision:
        """Choose an action; on arms and slates, among the labels in `available` if given.

        On `Candidates`, `available` is a DataFrame of the items. On `Trips`, `trip` is the pair
        (source, target).
        """
        return self._select(1, context, available, trip)[0]

    def select_many(
        self,
        n: int,
        context: Any = None,
        *,
        available: Iterable[Any] | None = None,
        trip: Any = None,
    ) -> list[Decision]:
        """Make `n` decisions, each from a draw of its own, as `n` calls of `select` would."""
        check_count("n", n, 0, 10**7)
        return self._select(n, context, available, trip)

    def select_for(self, users: Any, *, available: Any = None, trip: Any = None) -> "pd.DataFrame":
        """Make a decision for each row of a DataFrame of contexts, in one write.

        The result has the same index, and the columns `id`, `action` and `propensity`.
        """
        available = self._asked(available, trip)

        def prepare(draft: Draft) -> None:
            allowed = self.problem.actions.encoding.mask(available, draft.now.retired)
            if read.count:
                self._decider.decide_all(draft, self._time(), read, allowed, available is not None)

        with self._lock, self.problem.precision():
            read, shown = (
                read_users(self.problem.traced, users),
                self.problem.actions.encoding.shown,
            )
            made = [x for x in self._journal.commit(prepare) if isinstance(x, Decided)]
        return frames.made_frame(made, shown, read.index)

    def observe(self, id: int, y: Any, *, context: Any = None) -> None:
        """Settle a decision. A `context` here corrects the one that it was made in.

        Repeating a call changes nothing. Another outcome for a settled decision is an error.
        """

        def prepare(draft: Draft) -> None:
            earlier = self._journal.log.latest(int(id)) if _is_id(id, draft.now) else None
            if outcome := self._first_outcome(id, earlier, y, context, self._time()):
                draft.add(outcome)

        self._commit(prepare)

    def observe_many(self, ids: Any, y: Any) -> None:
        """Settle many decisions in one write: all of them, or after an error none.

        `y` has an outcome for each id, or one for all. Two pandas objects are matched by index.
        """
        ids, y = paired(ids, y)

        def prepare(draft: Draft) -> None:
            valid, time, new = [_is_id(id, draft.now) for id in ids], self._time(), list[Outcome]()
            latest = self._journal.log.all_latest([*map(int, compress(ids, valid))])
            for id, known, value in zip(ids, valid, y, strict=True):
                try:
                    outcome = self._first_outcome(
                        id, latest.get(id) if known else None, value, None, time
                    )
                except DataError as error:
                    if any(x.id == id for x in new):
                        raise DataError(
                            f"The id {id} is listed twice, with two outcomes."
                        ) from None
                    raise DataError(f"The outcome for id {id}: {error}") from None
                if outcome:
                    latest[id] = outcome
                    new.append(outcome)
            if new:
                draft.add_outcomes(new, lambda i: f"The outcome for id {new[i].id}")

        self._commit(prepare)

    def update(self, action: Any, y: Any, context: Any = None) -> None:
        """Learn from an action that was chosen elsewhere."""
        with self._lock, self.problem.precision():
            problem = self.problem
            context, raw = problem.traced.contexts.read(context)
            action = problem.actions.encoding.accepted(action)
            numbers = problem.admission.numbers(y, action)
            new = Outcome(0, action, context, numbers, time=self._time(), raw=raw)
            self._journal.commit(lambda draft: draft.add(new._replace(id=draft.now.next_id)))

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

        def prepare(draft: Draft) -> None:
            if not is_repeat(draft.now, batch):
                numbered = batch._replace(id=draft.now.next_id, time=self._time())
                check_times(self.problem, numbered, where)
                draft.add(numbered, where)

        with self._lock, self.problem.precision(), showing("Learning from the table"):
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

        def prepare(draft: Draft) -> None:
            silence = self._journal.engine.constant(y) if age else None
            told = Notice("window", codec.window(age, silence), time := self._time())
            events: list[Any] = [told] * (draft.now.after(told).window != draft.now.window)
            for made in self._journal.log.pending(time - age if age else math.inf):
                value = y(self._decision(made)) if callable(y) else y
                events.append(self._settling(made, value, None, "expire", time))
            for event in events:  # Only now, since `y` may look at the agent.
                draft.add(event)

        return [x.id for x in self._commit(prepare) if isinstance(x, Outcome)]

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
        check_policy(self.policy, problem)
        with self._lock:
            with self.problem.precision():
                self._decider.catch_up()
            store, settings = self._journal.log.store, self._journal.settings
            with problem.precision():
                self._follow(problem, store, settings, self._decider.estimates)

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
            problem, now = self.problem, self._journal.present()
            if not problem.actions.encoding.one_score:
                raise ModelError(
                    "Only on bb.Arms and bb.Candidates can every action's probability be listed."
                )
            if self.policy.uses_posterior:
                problem.require_proper(now.known.belief)
            context = problem.traced.contexts.encode(context)
            allowed = problem.actions.encoding.mask(available, now.retired)
            chances = self._decider.chooser.probabilities(words, now, context, allowed, draws)
        return by_label(chances, problem.actions.encoding.offered(allowed)[0], "probability")

    def history(self) -> "pd.DataFrame":
        """The outcomes in order of arrival: `id`, `action`, `y`, and `context` if there is one."""
        with self._lock:
            return frames.history_frame(self.problem.traced, self._journal.log.since(0))

    def decisions(self) -> "pd.DataFrame":
        """Every decision, with its `time`, `propensity` and `status`, and any `y` and `reward`."""
        with self._lock, self.problem.precision():
            return frames.decisions_frame(self._decider.records())

    def pending(self) -> list[Decision]:
        """The decisions that wait for an outcome, oldest first."""
        with self._lock:
            return [self._decision(made) for made in self._journal.log.pending()]

    def close(self) -> None:
        """Release the store. Nothing is lost without this, but reopening may take longer."""
        with self._lock, self.problem.precision():
            self._journal.save(always=True)
            self._journal.log.store.close()

    def _follow(
        self,
        problem: Problem,
        store: Store,
        settings: Settings,
        estimates: dict[int, float],
        now: AgentState | None = None,
        warn: bool = False,
    ) -> None:
        with showing("Replaying the log", wanted=now is None and store.length() > 1):
            journal = Journal(EventLog(problem, store), settings, now)
        decider = Decider(journal, estimates)
        journal.announce(warn=warn)
        self._journal, self._decider = journal, decider

    def _commit(self, prepare: Callable[[Draft], None]) -> list[Any]:
        with self._lock, self.problem.precision():
            return self._journal.commit(prepare)

    def _time(self) -> float:
        return self._journal.settings.time()

    def _now(self) -> AgentState:
        with self._lock, self.problem.precision():
            return self._journal.present()

    def _observations(self) -> Observations:
        with self._lock, self.problem.precision():
            journal = self._journal
            found = journal.follower.observations(journal.current(), self._time())
            self.problem.require_proper(found.belief)
            return found

    def _state(self) -> tuple[Any, ...]:
        """All that a copy needs."""
        with self._lock, self.problem.precision():
            store, now = self._journal.log.store, self._journal.current()
            if store.durable:
                raise StoreError(
                    "An agent with a store cannot be copied or pickled. To share the store, open "
                    "it again with bb.Agent(..., store=). For a separate one, copy its file."
                )
            now = now._replace(known=jax.tree.map(np.array, self._journal.engine.saved(now.known)))
            estimates = {**self._decider.estimates}
            return self.problem, self._journal.log.copied(), self._journal.settings, estimates, now

    def _asked(self, available: Any, trip: Any) -> Any:
        asked = self.problem.actions.encoding.asked(available, trip)
        return [*asked] if isinstance(asked, Iterator) else asked  # It may be read twice.

    def _select(self, n: int, context: Any, available: Any, trip: Any) -> list[Decision]:
        available = self._asked(available, trip)

        def prepare(draft: Draft) -> None:
            read, time = self.problem.traced.contexts.read(context), self._time()
            allowed = self.problem.actions.encoding.mask(available, draft.now.retired)
            for _ in range(n):
                self._decider.decide(draft, time, read, allowed, available is not None)

        return [self._decision(x) for x in self._commit(prepare) if isinstance(x, Decided)]

    def _decision(self, made: Decided) -> Decision:
        return Decision.of(made, self.problem.actions.encoding.shown, self._propensity)

    def _propensity(self, id: int) -> float:
        with self._lock, self.problem.precision():
            return self._decider.propensity(id)

    def _first_outcome(
        self, id: Any, earlier: Any, y: Any, context: Any, time: float
    ) -> Outcome | None:
        """What settles a decision; None if it is settled so already."""
        if earlier is None:
            raise DataError(f"No decision has the id {id!r}. Pass a decision's `.id`.")
        outcome = self._settling(earlier, y, context, "observe", time)
        if isinstance(earlier, Decided):
            return outcome
        if not self._journal.engine.same(earlier, outcome):
            how = "has expired" if earlier.source == "expire" else "is already settled"
            raise DataError(f"Decision {id} {how}, with another outcome.")
        return None

    def _settling(
        self, made: Decided | Outcome, y: Any, context: Any, source: str, time: float
    ) -> Outcome:
        problem = self.problem
        context, raw = (
            (made.context, made.raw) if context is None else problem.traced.contexts.read(context)
        )
        numbers, how = (
            problem.admission.numbers(y, made.action),
            (source, time, math.nan, made.time),
        )
        return Outcome(made.id, made.action, context, numbers, made.policy, made.memo, *how, raw)

    def _set_retired(self, labels: tuple[Any, ...], out: bool) -> None:
        def prepare(draft: Draft) -> None:
            actions, before = self.problem.actions, draft.now.retired
            named = [actions.labels[i] for i in actions.encoding.indices(labels)]
            kept = [label for label in before if label not in named]
            retired = tuple(dict.fromkeys([*before, *named]) if out else kept)
            actions.encoding.mask(None, retired)
            if retired != before:
                draft.add(Retired(retired, self._time()))

        self._commit(prepare)


def _is_id(id: Any, now: AgentState) -> bool:
    whole = type(id) is int or (isinstance(id, Integral) and not isinstance(id, bool))
    return whole and 0 <= id < now.next_id


def _resumed(
    problem: Problem, records: list[Record], settings: Settings, estimates: Any, now: AgentState
) -> Agent:
    agent = object.__new__(Agent)
    agent._lock = threading.RLock()
    with problem.precision():
        now = now._replace(known=Engine.shared(problem, settings.policy).restored(now.known))
        agent._follow(problem, MemoryStore(records), settings, estimates, now)
    return agent


def _unpickled(data: bytes) -> Agent:
    return _resumed(*pickle.loads(data))
