"""A stateful agent for real decisions."""

import math
import os
import pickle
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from numbers import Real
from typing import Any, Self

import jax
import numpy as np

from bayesbandit.core.checks import check_count, check_number, some_seed
from bayesbandit.core.errors import ModelError, StoreError
from bayesbandit.core.html import card
from bayesbandit.core.lazy import pd
from bayesbandit.core.progress import showing
from bayesbandit.export.rows import Observations
from bayesbandit.live import frames, selecting
from bayesbandit.live.batches import paired
from bayesbandit.live.decider import Decider
from bayesbandit.live.decision import Decision
from bayesbandit.live.drafts import Draft
from bayesbandit.live.engine import Engine
from bayesbandit.live.journal import Journal
from bayesbandit.live.loads import check_times, is_repeat, load_key
from bayesbandit.live.posterior import PosteriorView, by_label
from bayesbandit.live.selecting import Ask
from bayesbandit.live.settings import Settings
from bayesbandit.live.settling import outcome_of, settle, settle_all
from bayesbandit.live.state import AgentState
from bayesbandit.live.tables import Columns, read_batch
from bayesbandit.numerics.keys import seed_words
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.policies.floor import check_floor, check_holdout
from bayesbandit.problem import Problem
from bayesbandit.store import codec
from bayesbandit.store.base import Record, Store
from bayesbandit.store.events import Decided, Notice, Outcome, Retired
from bayesbandit.store.log import EventLog
from bayesbandit.store.memory import MemoryStore
from bayesbandit.store.opening import open_store


class Agent:
    """Chooses actions by a policy, and learns from outcomes that may come in any order.

    Unless processes race for a store, its decisions depend only on the seed, the calls that change
    it, and their times. A call that raises has changed nothing. Threads may share an agent, and
    processes a store. An agent with no store can be copied and pickled.

    Parameters
    ----------
    seed
        By default the store's latest, or else a random one.
    store
        An SQLite file or a `postgresql://` URL. The experiment is created there, or resumed.
    name
        What tells this experiment from others in a PostgreSQL database.
    floor
        On arms, the least probability of each available one. By default the store's latest, or 0.
    holdout
        The share of units that get a uniform choice. By default the store's latest, or 0.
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
        name: str | None = None,
        floor: float | None = None,
        holdout: float | None = None,
        propensity_draws: int | None = None,
        timeout: float = 30.0,
        clock: Callable[[], float] | None = None,
        read_only: bool = False,
    ) -> None:
        check_policy(policy, problem)
        least = check_floor(0 if floor is None else floor, problem, policy)
        share = check_holdout(0 if holdout is None else holdout, problem, policy)
        own = some_seed(seed)
        check_count("propensity_draws", propensity_draws or 0, 0, 10**6)
        check_number("timeout", timeout, 0, 10**6)
        if read_only and store is None:
            raise ModelError("read_only= needs a store= to read.")
        settings = Settings(policy, own, own, least, share, propensity_draws, clock, read_only)
        self._lock = threading.RLock()
        with problem.precision():
            setup = {"time": settings.time()} | settings.setup(problem, store is not None)
            first = None if read_only else Record("setup", None, setup)
            opened = open_store(store, timeout, first, name)
            try:
                latest = opened.find("setup").body  # type: ignore[union-attr]
                settings = settings._replace(
                    seed=int(latest["seed"]) if seed is None else seed,
                    first_seed=int(opened.body(1)["seed"]),
                    floor=float(latest["floor"]) if floor is None else least,
                    holdout=latest.get("holdout", 0.0) if holdout is None else share,
                )
                self._follow(problem, opened, settings, {}, warn=True)
            except BaseException:
                opened.close()
                raise

    def __repr__(self) -> str:
        now = self._journal.last
        counts = f"{now.absorbed} outcome{'s' * (now.absorbed != 1)}, {now.pending} pending"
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
    def holdout(self) -> float:
        """The share of units that get a uniform choice."""
        return self._journal.settings.holdout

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
        self,
        context: Any = None,
        *,
        available: Iterable[Any] | None = None,
        trip: Any = None,
        unit: str | int | None = None,
    ) -> Decision:
        """Choose an action; on arms and slates, among the labels in `available` if given.

        On `Candidates`, `available` is a DataFrame of the items. On `Trips`, `trip` is the pair
        (source, target). A `unit`, such as a user's id, gets its first decision every time.
        """
        return self._select([Ask.of(self.problem, context, available, trip, unit)])[0]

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
        return self._select([Ask.of(self.problem, context, available, trip, None)] * n)

    def select_for(
        self, users: Any, *, available: Any = None, trip: Any = None, unit: Any = None
    ) -> "pd.DataFrame":
        """Make a decision for each row of a DataFrame of contexts, in one write.

        The result has the same index, and the columns `id`, `action` and `propensity`. `unit`
        names the column of the rows' units, or lists them.
        """
        with self._lock, self.problem.precision():
            available = Ask.of(self.problem, None, available, trip, None).available
            made, index = selecting.select_for(self._decider, users, available, unit)
            frame = frames.made_frame(made, self.problem.actions.encoding.shown, index)
            if unit is not None:
                frame["propensity"] = [self._decision(x).propensity for x in made]
        return frame

    def observe(self, id: int, y: Any, *, context: Any = None, amend: bool = False) -> None:
        """Settle a decision. A `context` here corrects the one that it was made in.

        Repeating a call changes nothing. Another outcome for a settled or expired decision is an
        error, unless `amend` says that it is a correction.
        """
        self._commit(lambda draft: settle(self._journal, draft, id, y, context, amend))

    def observe_many(self, ids: Any, y: Any, *, amend: bool = False) -> None:
        """Settle many decisions in one write: all of them, or after an error none.

        `y` has an outcome for each id, or one for all. Two pandas objects are matched by index.
        """
        ids, y = paired(ids, y)
        self._commit(lambda draft: settle_all(self._journal, draft, ids, y, amend))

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
            outcomes = []
            for made in self._journal.log.pending(time - age if age else math.inf):
                value = y(self._decision(made)) if callable(y) else y
                outcomes.append(outcome_of(self.problem, made, value, None, "expire", time))
            if draft.now.after(told).window != draft.now.window:
                draft.add(told)  # Only now, since `y` may look at the agent.
            if outcomes:
                draft.add_outcomes(outcomes, lambda i: f"The outcome for id {outcomes[i].id}")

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
            events = (event for _, event in self._journal.log.corrected())
            return frames.history_frame(self.problem.traced, events)

    def decisions(self) -> "pd.DataFrame":
        """Every decision, with its `time`, `propensity` and `status`, and any `y` and `reward`."""
        with self._lock, self.problem.precision():
            return frames.decisions_frame(self._decider.records())

    def pending(self) -> list[Decision]:
        """The decisions that wait for an outcome, oldest first."""
        with self._lock:
            return [self._decision(made) for made in self._journal.log.pending()]

    def report(self, path: str | os.PathLike[str], control: Any = None) -> None:
        """Write one HTML page on the experiment. Lifts are over `control`, or the first arm."""
        from bayesbandit.analysis.report import write_report

        write_report(self, path, control)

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

    def _observations(self, most: int | None = None) -> Observations:
        with self._lock, self.problem.precision():
            journal = self._journal
            found = journal.follower.observations(journal.current(), self._time(), most)
            self.problem.require_proper(found.belief)
            return found

    def _state(self) -> tuple[Any, ...]:
        """All that a copy needs."""
        with self._lock, self.problem.precision():
            store, now = self._journal.log.store, self._journal.current()
            if store.durable:
                raise StoreError(
                    "An agent with a store cannot be copied or pickled. To share the store, open "
                    "it again with bb.Agent(..., store=). For a separate one, use `store copy`."
                )
            now = now._replace(known=jax.tree.map(np.array, self._journal.engine.saved(now.known)))
            estimates = {**self._decider.estimates}
            return self.problem, self._journal.log.copied(), self._journal.settings, estimates, now

    def _select(self, asks: list[Ask]) -> list[Decision]:
        with self._lock, self.problem.precision():
            return [*map(self._decision, selecting.select(self._decider, asks))]

    def _decision(self, made: Decided) -> Decision:
        return Decision.of(made, self.problem.actions.encoding.shown, self._propensity)

    def _propensity(self, id: int) -> float:
        with self._lock, self.problem.precision():
            return self._decider.propensity(id)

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
