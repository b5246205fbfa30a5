"""Counts by action, from a log's records alone."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from bayesbandit.store.base import Record, frozen

_MOST_ACTIONS = 10_000
OTHERS = type("Others", (), {"__repr__": lambda _: "(others)"})()
"""Stands for the actions, other than arms, that come after the first 10,000."""
MOST_PENDING = 0.01
"""Where more decisions wait, the settled ones are no fair sample: good news may come sooner."""


class Tally:
    """Takes a log's records in order. Its memory does not grow with their number."""

    def __init__(self) -> None:
        self.seq, self.setup, self.window = 0, dict[str, Any](), 0.0
        self.arms: tuple[Any, ...] = ()
        self.retired: tuple[Any, ...] = ()
        self.actions: dict[Hashable, Any] = {}
        """By label, each action as it was last recorded."""
        self.decisions, self.outcomes, self.pending = (Counter[Any]() for _ in range(3))

    def add(self, record: Record) -> None:
        """Count the next record."""
        kind, _, body = record
        if kind == "decision":
            self.decisions[label := self.label(body["action"])] += 1
            self.pending[label] += 1
        elif kind == "outcome":
            self.outcomes[label := self.label(body["action"])] += 1
            self.pending[label] -= body["source"] != "update"
        elif kind == "table":
            labels = [*map(self.label, body["actions"])]
            for place, code in enumerate(body["action"]):
                self.outcomes[labels[code]] += body["count"][place] if "count" in body else 1
        elif kind == "setup":
            self.setup, self.arms = body, frozen(body.get("arms", []))
        elif kind == "retired":
            self.retired = frozen(body["labels"])
        elif kind == "window":
            self.window = body["seconds"]
        self.seq += 1

    def label(self, action: Any) -> Hashable:
        """What a recorded action is counted under."""
        label = action = frozen(action)
        if self.setup.get("encoding", [None])[-1]:  # An item is its id and its features.
            label = action[0]
        if label not in self.actions and len(self.actions) >= _MOST_ACTIONS + len(self.arms):
            return OTHERS
        self.actions[label] = action
        return label

    @property
    def on_arms(self) -> bool:
        """Whether each action is one arm."""
        return bool(self.arms) and self.actions.keys() <= {*self.arms}

    def rows(self, most: int = 20) -> dict[Any, dict[str, int]]:
        """The counts of each arm, or else of the `most` commonest actions."""
        uses = self.outcomes + self.pending
        labels = self.arms if self.on_arms else [label for label, _ in uses.most_common(most)]
        counts = {"decisions": self.decisions, "outcomes": self.outcomes, "pending": self.pending}
        return {label: {name: x[label] for name, x in counts.items()} for label in labels}

    def facts(self) -> dict[str, Any]:
        """The totals and the settings."""
        return {
            "policy": self.setup.get("policy"),
            "floor": self.setup["floor"],
            "holdout": self.setup.get("holdout", 0),
            "decisions": self.decisions.total(),
            "outcomes": self.outcomes.total(),
            "pending": self.pending.total(),
            "retired": self.retired,
            "window": self.window,
        }
