"""What an agent's log is made of."""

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
    available: np.ndarray | None
    """Booleans over the labels; None for all that were not retired."""
    policy: str
    """The name of the policy's class."""
    memo: float
    """NaN if the floor made the choice, and not the policy."""
    propensity: float | None
    """None until it is estimated, and NaN if it never will be."""
    method: str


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


class Batch(NamedTuple):
    """Outcomes from a table, in the model's terms, with consecutive ids."""

    first_id: int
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


class Retired(NamedTuple):
    """The arms that are out of play from now on."""

    labels: tuple[Any, ...]
    time: float


class Remark(NamedTuple):
    """An entry of settings: a `setup`, a `window` or a `note`."""

    kind: str
    body: dict[str, Any]


Entry = Decided | Outcome | Batch | Retired | Remark


class Standing(NamedTuple):
    """Where the first `seq` entries of a log leave an agent."""

    known: Any
    seq: int = 0
    next_id: int = 0
    """Ids count up from 0, over decisions and outside outcomes alike."""
    absorbed: int = 0
    pending: int = 0
    retired: tuple[Any, ...] = ()
    setup: dict[str, Any] | None = None
    """The settings of the agent that wrote last."""
    learnt: int = 0
    """How many of the outcomes that were absorbed are in `known`. The others wait."""
    date: float | None = None
    """Under a half-life, the date to which the outcomes in `known` have aged."""
    surplus: tuple[tuple[int, int], ...] = ()
    """Pairs of an id and by how many the rounds before it outnumber the ids, after totals."""
    loads: tuple[Any, ...] = ()
    """What tells each table that was loaded: see `loads.load_of`."""
    window: dict[str, Any] | None = None
    """For how many `seconds` outcomes may still come, and the `y` that silence means, if known."""
    held: int = 0
    """Under a window, the number of entries before the first decision that waits."""
    conversions: tuple[float, ...] = ()
    """For each of the latest in `known`, the time of its decision and then that of its report."""

    @property
    def rounds(self) -> int:
        """The number of decisions, and of outcomes that were chosen elsewhere."""
        return self.absorbed + self.pending

    @property
    def t(self) -> int:
        """The round that a policy is told."""
        return 1 + self.rounds

    def after(self, entry: Entry) -> "Standing":
        """With one more entry, as yet not learnt from."""
        known, seq, next_id, absorbed, pending, *rest = self
        if isinstance(entry, Decided):
            next_id, pending = next_id + 1, pending + 1
        elif isinstance(entry, Outcome):
            outside = entry.source == "update"
            next_id, absorbed, pending = next_id + outside, absorbed + 1, pending - (not outside)
        else:
            return self._replace(seq=seq + 1, **self._changes(entry))
        return Standing(known, seq + 1, next_id, absorbed, pending, *rest)  # type: ignore[arg-type]

    def _changes(self, entry: Batch | Retired | Remark) -> dict[str, Any]:
        if isinstance(entry, Retired):
            return {"retired": entry.labels}
        if isinstance(entry, Batch):
            next_id, rounds = self.next_id + len(entry.counts), int(entry.counts.sum())
            more = [(next_id, self.rounds + rounds - next_id)] * (rounds > len(entry.counts))
            return {
                "next_id": next_id,
                "absorbed": self.absorbed + rounds,
                "surplus": (*self.surplus, *more),
            }
        body = {name: value for name, value in entry.body.items() if name != "time"}
        if entry.kind == "window":
            window = {"y": None} | body if body["seconds"] else None
            same = window and self.window and window["y"] == self.window["y"]
            return {"window": window, "conversions": self.conversions if same else ()}
        return {"setup": body} if entry.kind == "setup" else {}


class Observations(NamedTuple):
    """A posterior's state, and the rows that it rests on, through `Model.observed`."""

    belief: Any
    rows: Row | None
    """The outcomes that wait no longer, in order of arrival, with counts as weights."""
    dates: np.ndarray
    """Those of their decisions."""
    kept: np.ndarray
    """The share of each that a half-life has left."""
    weighted: Row | None
    """They and the evidence of waiting decisions, weighed as in the posterior."""


def encoded(problem: Problem, outcome: Outcome) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """An outcome's action, and its values in the sites' shapes."""
    actions = problem.actions
    if actions.kind != "subset":
        return actions.encode(outcome.action), outcome.y
    places, chosen = actions.places(outcome.action), np.zeros(actions.size, bool)
    chosen[places] = True
    return chosen, problem.admission.placed(outcome.y, places)


def rows_of(problem: Problem, batch: Batch) -> Row:
    """A batch in the working precision, with counts as weights."""
    rows = problem.admission.row(batch.actions, batch.contexts, batch.y)
    return rows._replace(weight=batch.counts.astype(float))
