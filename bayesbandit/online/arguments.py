"""Checks on what users pass to the online learners."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesbandit.core.checks import positive
from bayesbandit.core.errors import ModelError

Schedule = float | Callable[[int], float]


def scheduled(name: str, schedule: Schedule, t: int) -> float:
    """The value in round `t` of a number, or of a function of the round."""
    return positive(name, schedule(t) if callable(schedule) else schedule, zero=True)


def frozen(array: np.ndarray) -> np.ndarray:
    """A view through which a user's function cannot change `array`."""
    view = array.view()
    view.flags.writeable = False
    return view


def named(learners: Any, kind: Any, expected: str) -> dict[str, Any]:
    """One learner or a mapping of them, as a dict by name."""
    found = dict(learners) if isinstance(learners, Mapping) else {type(learners).__name__: learners}
    if not found:
        raise ModelError("Give at least one learner.")
    for learner in found.values():
        if not isinstance(learner, kind):
            raise ModelError(
                f"Expected {expected} from bayesbandit.online, or a dict of them, not {learner!r}."
            )
    return found
