"""What commands and analyses may ask of an agent, beyond what users can."""

from typing import Any

from bayesbandit.live.agent import Agent
from bayesbandit.store.base import Record
from bayesbandit.store.events import Batch, Notice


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


observations = Agent._observations
"""The agent's posterior, and the rows that it rests on."""
