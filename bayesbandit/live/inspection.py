"""What commands and analyses may ask of an agent, beyond what users can."""

import threading
from typing import Any

import jax
import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.live.agent import Agent
from bayesbandit.live.decision import Decision
from bayesbandit.live.selecting import Ask
from bayesbandit.live.settling import settle_all
from bayesbandit.live.state import AgentState
from bayesbandit.store import codec
from bayesbandit.store.base import Record
from bayesbandit.store.events import Batch, Notice
from bayesbandit.store.log import EventLog


def records(agent: Agent) -> list[Record]:
    """The agent's log, as plain values."""
    with agent._lock, agent.problem.precision():
        return agent._decider.records()


def batches(agent: Agent) -> list[Batch]:
    """The agent's outcomes, in the model's terms."""
    with agent._lock, agent.problem.precision():
        return [*agent._journal.log.batches()]


def annotate(agent: Agent, body: dict[str, Any]) -> None:
    """Record a note, after the agent's settings."""
    with agent._lock, agent.problem.precision():
        note = Notice("note", body, agent._journal.settings.time())
        agent._journal.commit(lambda draft: draft.add(note))


def log_of(agent: Agent) -> EventLog:
    """The agent's log. Reading it needs no lock."""
    return agent._journal.log


def now_of(agent: Agent) -> AgentState:
    """The state that the agent would act on."""
    return agent._now()


def improper(agent: Agent) -> bool:
    """Whether a flat prior leaves the agent with no posterior as yet."""
    with agent.problem.precision():
        return bool(agent.problem.improper(agent._now().known.belief))


def rewards(agent: Agent, table: Record) -> list[float]:
    """The reward of each row of a table in the log."""
    with agent.problem.precision():
        batch: Any = codec.load(agent.problem, table)
        return agent._journal.engine.rewards(batch, str, True)


def reader(agent: Agent) -> Agent:
    """Another agent on the same log, whose slow questions keep this one from nothing."""
    if not log_of(agent).store.durable:
        return agent
    twin = object.__new__(Agent)
    twin._lock = threading.RLock()
    with agent.problem.precision():
        with agent._lock:
            journal, now = agent._journal, agent._journal.current()
            now = now._replace(known=jax.tree.map(np.array, journal.engine.saved(now.known)))
        now = now._replace(known=journal.engine.restored(now.known))
        settings = journal.settings._replace(read_only=True)
        twin._follow(journal.problem, journal.log.store, settings, {}, now)
    return twin


def select_each(agent: Agent, requests: list[tuple[Any, Any, Any, Any]]) -> list[Decision]:
    """As a `select` for each context, available, trip and unit, in one write."""
    asks = []
    for place, request in enumerate(requests):
        try:
            asks.append(Ask.of(agent.problem, *request))
        except DataError as error:
            raise DataError(f"Request {place}: " * (len(requests) > 1) + str(error)) from None
    return agent._select(asks)


def observe_each(agent: Agent, ids: list[int], y: list[Any], contexts: Any, amend: bool) -> None:
    """As `observe_many`, with contexts."""
    agent._commit(lambda draft: settle_all(agent._journal, draft, ids, y, amend, contexts))


def rehearse(agent: Agent, most: int) -> None:
    """Compile what decisions and up to `most` outcomes at once need, and record nothing."""
    with agent._lock, agent.problem.precision():
        now = agent._journal.present()
        agent._decider.rehearse(now)
        agent._journal.engine.rehearse(now.known, most)


observations = Agent._observations
"""The agent's posterior, and the rows that it rests on."""
