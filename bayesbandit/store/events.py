"""The events that an agent's log is made of."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesbandit.modeling.model import Row
from bayesbandit.problem import Problem


class Decided(NamedTuple):
    """A decision, as it is recorded."""

    id: int
    time: float
    action: Any
    context: Any
    available: Any
    """Booleans over the labels, or the ids of items; None for all the arms not retired."""
    policy: str
    """The name of the policy's class."""
    memo: float
    """NaN if the floor made the choice, and not the policy."""
    propensity: float
    method: str
    raw: dict[str, Any] | None = None
    """Under `Features`, the row that the context was made from."""
    holdout: tuple[float, bool] | None = None
    """The share of units that were held out, and whether this is one of them."""
    unit: str | None = None

    @property
    def deferred(self) -> bool:
        """Whether the propensity is to be estimated when someone asks for it."""
        return math.isnan(self.propensity) and self.method != "none"


class Outcome(NamedTuple):
    """One outcome in the user's terms, which on a large network are smaller than the model's."""

    id: int
    action: Any
    context: Any
    y: dict[str, np.ndarray]
    """Float64, with NaN for what was left out. On paths, in travel order."""
    policy: str | None = None
    memo: float = math.nan
    """With `policy`, as in the decision that this settles."""
    source: str = "update"
    """`observe`, `expire` or `update`. The first two settle a decision."""
    time: float = math.nan
    reward: float = math.nan
    decided: float = math.nan
    """The time of the decision that this settles."""
    raw: dict[str, Any] | None = None
    group: int = 1
    """The number of outcomes, from this one on, that are learnt together."""
    holdout: tuple[float, bool] | None = None
    """As in the decision that this settles."""


class Amended(NamedTuple):
    """A correction. The log is to be read as if `new` had been recorded where `old` was."""

    id: int
    time: float
    old: Outcome
    new: Outcome


class Batch(NamedTuple):
    """Outcomes from a table, in the model's terms, with consecutive ids."""

    id: int
    """That of the first row."""
    actions: np.ndarray
    contexts: Any
    y: dict[str, np.ndarray]
    counts: np.ndarray
    """How many times each row happened."""
    time: float = math.nan
    times: np.ndarray | None = None
    """When each row's action was taken, if the table says."""
    totals: bool = False
    """Whether the table counted successes and trials, and so says nothing of their order."""
    key: str | None = None
    """The user's name for this load."""
    places: np.ndarray | None = None
    """A DataFrame's index of integers, unless it is 0, 1, 2... It tells which rows were learnt."""
    raw: dict[str, list[Any]] | None = None
    """Under `Features`, the columns that the contexts were made from."""
    items: list[Any] | None = None
    """Each row's item, since an encoded one has no id."""


class Retired(NamedTuple):
    """The arms that are out of play from now on."""

    labels: tuple[Any, ...]
    time: float


class Notice(NamedTuple):
    """Settings: a `setup`, a `window`, a `note`, or the features of some `items`."""

    kind: str
    body: dict[str, Any]
    time: float


Event = Decided | Outcome | Amended | Batch | Retired | Notice
_KINDS = {Decided: "decision", Outcome: "outcome", Batch: "table", Retired: "retired"}
_KINDS[Amended] = "amendment"


def address(event: Any) -> tuple[str, int | None]:
    """The kind and the id of an event's record."""
    return _KINDS.get(type(event)) or event.kind, getattr(event, "id", None)


def encoded(problem: Problem, outcome: Outcome) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """An outcome's action, and its values in the sites' shapes."""
    actions = problem.actions
    if not actions.encoding.selects:
        return actions.encode(outcome.action), outcome.y
    places, chosen = actions.places(outcome.action), np.zeros(actions.size, bool)
    chosen[places] = True
    return chosen, problem.admission.placed(outcome.y, places)


def rows_of(problem: Problem, batch: Batch) -> Row:
    """A batch in the working precision, with counts as weights."""
    rows = problem.admission.row(batch.actions, batch.contexts, batch.y)
    return rows._replace(weight=batch.counts.astype(float))
