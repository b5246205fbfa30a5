"""The state of an agent, as computed from its event log."""

from typing import Any, NamedTuple

from bayesbandit.store.events import Amended, Batch, Decided, Event, Notice, Outcome, Retired


class AgentState(NamedTuple):
    """Where the first `seq` events of a log leave an agent."""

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
    """Under a window, the number of events before the first decision that waits."""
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

    def after(self, event: Event) -> "AgentState":
        """With one more event, as yet not learnt from."""
        known, seq, next_id, absorbed, pending, *rest = self
        if isinstance(event, Decided):
            next_id, pending = next_id + 1, pending + 1
        elif isinstance(event, Outcome):
            outside = event.source == "update"
            next_id, absorbed, pending = next_id + outside, absorbed + 1, pending - (not outside)
        else:
            return self._replace(seq=seq + 1, **self._changes(event))
        return AgentState(known, seq + 1, next_id, absorbed, pending, *rest)  # type: ignore[arg-type]

    def _changes(self, event: Amended | Batch | Retired | Notice) -> dict[str, Any]:
        if isinstance(event, Amended):
            return {}
        if isinstance(event, Retired):
            return {"retired": event.labels}
        if isinstance(event, Batch):
            next_id, rounds = self.next_id + len(event.counts), int(event.counts.sum())
            more = [(next_id, self.rounds + rounds - next_id)] * (rounds > len(event.counts))
            return {
                "next_id": next_id,
                "absorbed": self.absorbed + rounds,
                "surplus": (*self.surplus, *more),
            }
        body = event.body
        if event.kind == "window":
            window = {"y": None} | body if body["seconds"] else None
            same = window and self.window and window["y"] == self.window["y"]
            return {"window": window, "conversions": self.conversions if same else ()}
        return {"setup": body} if event.kind == "setup" else {}
