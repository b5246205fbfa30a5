"""An agent's own decisions as a log, and an agent as the policy to evaluate."""

import warnings
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesbandit.analysis.offline.logs import Log
from bayesbandit.analysis.offline.targets import TargetPolicy, from_probabilities
from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.core.lazy import pd
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.live.frames import decisions_frame, items_frame, offers
from bayesbandit.modeling.contexts import Encoded
from bayesbandit.modeling.model import Model
from bayesbandit.numerics.trees import take
from bayesbandit.store.base import Record
from bayesbandit.store.opening import is_store, open_store
from bayesbandit.store.tally import MOST_PENDING

_DRAWS, _FEWEST_DRAWS = 100_000, 200


class Settled(NamedTuple):
    """The decisions that have outcomes, indexed by id, with a column for each context number."""

    frame: "pd.DataFrame"
    contexts: dict[str, list[str]]
    """Those columns, by the part of the context that they hold."""
    offers: list[frozenset[Any] | None]
    """On arms, those that each decision chose among."""

    def table_for(self, model: Model) -> "pd.DataFrame":
        """The raw columns of a model's `Features`. One that the log lacks is all gaps."""
        found = {x: self.frame.get(f"context:{x}:0") for x in model.contexts.features.needed}
        return pd.DataFrame(found, self.frame.index)

    @property
    def columns(self) -> list[str]:
        """All the columns of contexts."""
        return [column for part in self.contexts.values() for column in part]


def decisions(store: Any, name: str | None = None) -> "pd.DataFrame":
    """The decisions in a store, as `Agent.decisions` gives them. No model is needed."""
    return decisions_frame(_records(store, name))


def items(store: Any, name: str | None = None) -> "pd.DataFrame":
    """The features of the items that an agent, or a store's, was offered, indexed by their ids.

    An item has a new row when its features change. A row holds from the decision `since`.
    """
    return items_frame(
        inspection.records(store) if isinstance(store, Agent) else _records(store, name)
    )


def _records(store: Any, name: str | None) -> list[Record]:
    with open_store(store, name=name) as log:
        return [*log.since(0)]


def read_settled(log: Any, name: str | None = None) -> Settled | None:
    """From an agent or the path of a store; None for any other log."""
    if not isinstance(log, Agent) and not is_store(log):
        return None
    records = inspection.records(log) if isinstance(log, Agent) else _records(log, name)
    frame, offered = decisions_frame(records).set_index("id"), offers(records)
    frame, contexts = _mature(frame), {}
    numbers: dict[str, Any] = {}
    if "context" in frame:
        rows = [x if isinstance(x, dict) else {"context": x} for x in frame["context"]]
        for part in dict.fromkeys(part for row in rows for part in row):
            if not isinstance(next((x[part] for x in rows if x.get(part) is not None), 0), tuple):
                contexts[part] = [f"context:{part}:0"]
                numbers[contexts[part][0]] = [row.get(part) for row in rows]
                continue
            if any(row.get(part) is None for row in rows):
                continue
            values = np.array([np.ravel(row[part]) for row in rows], float)
            contexts[part] = [f"context:{part}:{i}" for i in range(values.shape[1])]
            numbers |= dict(zip(contexts[part], values.T, strict=True))
    frame = pd.concat([frame, pd.DataFrame(numbers, frame.index)], axis=1)
    return Settled(frame, contexts, [*map(offered.get, frame.index)])


def _mature(frame: "pd.DataFrame") -> "pd.DataFrame":
    """The settled among the longest run of first decisions in which hardly any are pending.

    Where more are, the settled ones are no fair sample: good outcomes may be reported sooner.
    """
    waiting = (frame["status"] == "pending").to_numpy()
    if waiting.all():
        raise DataError("No decision in the log has an outcome yet.")
    counts = np.arange(1, len(frame) + 1)
    used = counts[waiting.cumsum() <= MOST_PENDING * counts].max(initial=0)
    pending = f"{waiting.sum():,} of {len(frame):,} decisions are pending"
    if 2 * used < len(frame):
        raise DataError(
            f"{pending}, so those with an outcome are no fair sample. Report their outcomes, or "
            "give them one with agent.expire."
        )
    if used < len(frame):
        warnings.warn(f"{pending}, so only the first {used:,} were used.", BanditWarning, 4)
    return frame[:used][~waiting[:used]]


def agent_target(agent: Agent, log: Log, contexts: Any, available: Any) -> TargetPolicy:
    """The agent's policy as it now stands, in each row's context and among its available arms."""
    rows = len(log.table)
    offers = [None] * rows if available is None else list(available)
    places: dict[Any, int] = {}
    codes = [places.setdefault(offer, len(places)) for offer in offers]
    parts = [np.reshape(x, (rows, -1)) for x in jax.tree.leaves(contexts)]
    situations = np.column_stack([*parts, codes])
    _, firsts, inverse = np.unique(situations, axis=0, return_index=True, return_inverse=True)
    # Rows that share an estimate share its error, so the commoner a situation, the more draws.
    draws = np.maximum(_DRAWS * np.bincount(inverse) // rows, _FEWEST_DRAWS)
    chances = np.array(
        [
            agent.probabilities(
                contexts if contexts is None else Encoded(take(contexts, i)),
                available=offers[i],
                draws=int(count),
                seed=int(i),
            )
            for i, count in zip(firsts, draws, strict=True)
        ]
    )
    labels = list(agent.problem.actions.labels)
    return from_probabilities(labels, chances if len(firsts) == 1 else chances[inverse], log)
