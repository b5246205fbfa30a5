"""The bodies that the service takes and gives."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd
from bayesbandit.problem import Problem
from bayesbandit.store.base import frozen

MOST_IN_BATCH = 1000


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Select(_Strict):
    """A request for a decision."""

    context: Any = Field(None, description="What is known of the user, if the model takes it.")
    available: list[Any] | dict[str, bool] | None = Field(
        None, description="The labels on offer. For items, objects with an `id` and features."
    )
    trip: list[Any] | None = Field(None, description="On trips, the source and the target.")
    unit: Any = Field(None, description="A user's id. It gets the same decision each time.")

    def arguments(self, problem: Problem) -> tuple[Any, Any, Any, Any]:
        """As `Agent.select` takes them."""
        available = frozen(self.available)
        if problem.actions.encoding.brings_items:
            items = available if isinstance(available, tuple) else ()
            if not items or not all(isinstance(x, dict) and "id" in x for x in items):
                raise DataError("available must list the items, as objects that each have an id.")
            available = pd.DataFrame([*items], pd.Index([x["id"] for x in items], object))
        return self.context, available, frozen(self.trip), self.unit


class Outcome(_Strict):
    """What came of a decision."""

    id: int
    y: Any = Field(description="A number; or a list, or an object by outcome, for several.")
    context: Any = Field(None, description="A correction of the decision's context.")


class Observe(Outcome):
    """One outcome."""

    amend: bool = Field(False, description="Whether this may correct an earlier outcome.")


class SelectMany(_Strict):
    """Requests that are all answered, or none."""

    requests: Annotated[list[Select], Field(max_length=MOST_IN_BATCH)]


class ObserveMany(_Strict):
    """Outcomes that are all recorded, or none."""

    outcomes: Annotated[list[Outcome], Field(max_length=MOST_IN_BATCH)]
    amend: bool = Field(False, description="Whether these may correct earlier outcomes.")


class Decision(BaseModel):
    """An action to take. Send its id back with the outcome."""

    id: int
    action: Any
    propensity: float | None = Field(description="The probability that the action had.")


class Decisions(BaseModel):
    """In the order of the requests."""

    decisions: list[Decision]
