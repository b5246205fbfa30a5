"""What `Agent.select` returns."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import jax

from bayesbandit.store.events import Decided


@dataclass(frozen=True)
class Decision:
    """An action to take. Report its outcome with `agent.observe(decision.id, y)`."""

    id: int
    action: Any
    context: Any = None
    time: datetime | None = field(default=None, compare=False, repr=False)
    propensity_method: str = field(default="none", compare=False, repr=False)
    """`exact`, `none`, or how the propensity is estimated."""
    unit: str | None = field(default=None, compare=False, repr=False)
    holdout: bool = field(default=False, compare=False, repr=False)
    """Whether the choice was uniform, since its unit is held out."""

    @classmethod
    def of(
        cls, event: Decided, shown: Callable[[Any], Any], estimate: Callable[[int], float]
    ) -> "Decision":
        """With copies, so that a caller who edits an array cannot edit the record."""
        action, context = shown(event.action), copy(event.raw)
        if context is None and event.context is not None:
            context = jax.tree.map(copy, event.context)
        time, held = (
            datetime.fromtimestamp(event.time, UTC),
            bool(event.holdout and event.holdout[1]),
        )
        made = cls(event.id, action, context, time, event.method, event.unit, held)
        vars(made)["_propensity"] = estimate if event.deferred else event.propensity
        return made

    @property
    def propensity(self) -> float:
        """The probability with which the action was chosen."""
        value = vars(self).get("_propensity", math.nan)
        if callable(value):
            value = vars(self)["_propensity"] = value(self.id)
        return value

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_propensity": self.propensity}
