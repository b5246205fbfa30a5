"""An agent's settings, and what a store records of them."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from numbers import Real
from typing import Any, NamedTuple

import jax

from bayesbandit.core.errors import ModelError
from bayesbandit.policies.base import Policy
from bayesbandit.problem import Problem
from bayesbandit.store.base import to_json
from bayesbandit.store.codec import check_labels


class Settings(NamedTuple):
    """What an agent brings to a log, besides the problem."""

    policy: Policy
    seed: int
    """The source of choices."""
    first_seed: int
    """The source of learning: the one that the log began with, so that all its readers agree."""
    floor: float
    holdout: float
    repeats: int | None
    clock: Callable[[], float] | None
    read_only: bool

    def time(self) -> float:
        """What the clock says."""
        if self.clock is None:
            return time.time()
        now = self.clock() if callable(self.clock) else self.clock
        if callable(self.clock) and isinstance(now, Real) and abs(float(now)) < 1e10:
            return float(now)
        raise ModelError(
            "clock must be a function that gives seconds since 1970, as time.time does, not "
            f"{now!r}."
        )

    def setup(self, problem: Problem, durable: bool) -> dict[str, Any]:
        """The body of a `setup` event. The seed is text, since it may exceed 64 bits."""
        body: dict[str, Any] = {"seed": str(self.seed), "floor": self.floor}
        body |= {"holdout": self.holdout} if self.holdout else {}
        if problem.actions.encoding.has_arms:
            body["arms"] = [*problem.actions.labels]
        if not durable:
            return body
        check_labels(problem)
        return json.loads(to_json(described(problem, self.policy) | body))  # As it is read back.


def described(problem: Problem, policy: Any) -> dict[str, Any]:
    """What a store records of a problem and a policy."""
    labels = to_json([*problem.actions.labels]).encode()
    length = problem.half_life and problem.half_life_length
    encodings = [problem.traced.contexts.fingerprint, problem.actions.fingerprint]
    unusual: dict[str, Any] = {"encoding": encodings} if any(encodings) else {}
    unusual |= {"power": problem.power} if problem.power != 1 else {}
    return unusual | {
        "model": problem.fingerprint,
        "labels": hashlib.sha256(labels).hexdigest(),
        "half_life": {"seconds": length} if problem.ages_by_clock else length,
        "inference": _steady(f"{problem.inference.name}, {problem.request!r}"),
        "precision": problem.dtype.name,
        "policy": _steady(repr(policy)),
        "versions": {"bayesbandit": _version(), "jax": jax.__version__},
    }


def model_changes(problem: Problem, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Which of the parts that decide the posterior differ between a past setup and this one."""
    parts = "labels", "encoding", "half_life", "power", "inference"
    changed = [name for name in parts if old.get(name) != new.get(name)]
    return ["model"] * (not has_model(problem, old)) + changed


def has_model(problem: Problem, setup: dict[str, Any]) -> bool:
    """Whether a setup was written under this problem's model.

    Version 1 kept a fingerprint's first part, for the precision that its writer had.
    """
    traced = problem.in_float32 if setup["precision"] == "float32" else problem
    fingerprint = traced.fingerprint if traced else ""
    return setup["model"] in (fingerprint, fingerprint.partition("-")[0])


def _steady(text: str) -> str:
    """Without the addresses, which differ from process to process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


@cache
def _version() -> str:
    return version("bayesbandit")
