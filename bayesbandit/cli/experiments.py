"""The agent that a `store` command works with: the store's own settings, and the flags given.

A store is data. No Python file that it names is ever run; only one on the command line is.
"""

from __future__ import annotations

import csv
import os
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

import bayesbandit as bb
from bayesbandit.cli.loading import load_problem
from bayesbandit.cli.simulate import parse_policy
from bayesbandit.core.errors import NoSuchStore
from bayesbandit.store.base import Store, frozen
from bayesbandit.store.opening import is_url, open_store


class NotNamed(bb.DataError):
    """The store needs a Python file that the command line does not name."""


class Place(NamedTuple):
    """Where a store is. As text it has no password."""

    where: str
    name: str | None

    def __repr__(self) -> str:
        return "The store" if is_url(self.where) else self.where

    @property
    def folder(self) -> Path:
        """What the store's note names files from."""
        return Path() if is_url(self.where) else Path(self.where).parent

    def open(self) -> Store:
        """For reading."""
        return open_store(self.where, name=self.name)

    def exists(self) -> bool:
        """Whether there is anything here."""
        if not is_url(self.where):
            return Path(self.where).exists()
        with suppress(NoSuchStore), self.open():
            return True
        return False

    def agent(self, problem: bb.Problem, policy: bb.Policy, **settings: Any) -> bb.Agent:
        """An agent on the store, which is created if it is missing."""
        return bb.Agent(problem, policy, store=self.where, name=self.name, **settings)


class Experiment(NamedTuple):
    """What a store says of itself."""

    place: Place
    setup: dict[str, Any]
    """The latest."""
    note: dict[str, Any]
    """The flags of the latest `create` or `configure`, unless the model has changed since."""
    policy: str
    floor: float

    @classmethod
    def read(cls, place: Place) -> Experiment:
        """Without changing the file."""
        with place.open() as log:
            setups, notes = log.places("setup"), log.places("note")
            setup = latest = log.body(setups[-1])
            note = log.body(notes[-1])["command"] if notes else {}
            if notes and notes[-1] > setups[-1]:
                latest = note
            elif notes:
                then = log.body(max(seq for seq in setups if seq < notes[-1]))
                note = note if then["model"] == setup["model"] else {}
        return cls(place, setup, note, latest["policy"], latest["floor"])

    def problem_from(self, given: str | None) -> bb.Problem:
        """The problem that was named, or else the store's if that needs no file."""
        from bayesbandit.live.settings import described, model_changes

        if given is not None:
            return load_problem(given)
        if "arms" in self.setup and not self.note.get("problem"):
            problem = self.with_arms(frozen(self.setup["arms"]))
            changes = model_changes(problem, self.setup, described(problem, None))
            # Another JAX traces the same model differently.
            if not changes or (changes == ["model"] and self.note):
                return problem
        noted = self.note.get("problem")
        raise NotNamed(
            f"{self.place} has a model of its own, and a command runs no file that it is not "
            f"given. Add --problem {self.place.folder / noted if noted else 'FILE.py:NAME'}"
        )

    def with_arms(self, labels: Any) -> bb.Problem:
        """Arms that succeed or fail, under the store's half-life and power."""
        length, power = self.setup["half_life"], self.setup.get("power", 1)
        return clicks(labels, timedelta(**length) if isinstance(length, dict) else length, power)

    def policy_from(self, given: str | None) -> bb.Policy:
        """The policy that was named, or else the store's if that needs no file."""
        if given is not None:
            return parse_policy(given)
        if ".py:" not in self.policy:
            with suppress(bb.DataError):
                return parse_policy(self.policy)
        raise NotNamed(
            f"{self.place} has a policy of its own, {self.policy}, and a command runs no file that "
            "it is not given. Add --policy FILE.py:NAME"
        )

    def open(self, problem: str | None, policy: str | None) -> bb.Agent:
        """An agent that may write, with the store's settings but for those given."""
        chosen = self.problem_from(problem), self.policy_from(policy)
        agent = self.place.agent(*chosen, floor=self.floor)
        if problem is None and self.note and self.setup["model"] != agent.problem.fingerprint:
            write_note(agent, self.place, None)
        return agent

    def reader(self, problem: str | None) -> bb.Agent:
        """An agent that only reads, and needs no file for the policy."""
        try:
            policy = self.policy_from(None)  # Its snapshots spare a replay.
        except NotNamed:
            policy = bb.Thompson()
        return self.place.agent(
            self.problem_from(problem), policy, floor=0, holdout=0, read_only=True
        )


def clicks(labels: Any, half_life: float | timedelta | None = None, power: float = 1) -> bb.Problem:
    """The problem that `--arms` stands for."""
    arms = bb.Arms(labels)
    return bb.Problem(bb.models.beta_bernoulli(arms), arms, half_life=half_life, power=power)


def write_note(agent: bb.Agent, place: Place, problem: str | None) -> dict[str, Any]:
    """Record how an agent was made. A file is named from the store's folder, to move with it."""
    from bayesbandit.live.inspection import annotate
    from bayesbandit.live.settings import described

    note: dict[str, Any] = {"arms": [*agent.problem.actions.labels], "problem": None}
    if problem is not None:
        file, _, name = problem.rpartition(":")
        note = {"arms": None, "problem": f"{os.path.relpath(file, place.folder)}:{name}"}
    note |= {"policy": described(agent.problem, agent.policy)["policy"], "floor": agent.floor}
    annotate(agent, {"command": note})
    return note


def split_labels(text: str, flag: str) -> list[str]:
    """Labels with commas between them. As in CSV, a label in double quotes may hold commas."""
    one_line = re.sub(r"[\\\r\n]", r"\\\g<0>", text)
    [cells] = csv.reader([one_line], skipinitialspace=True, escapechar="\\")
    labels = [cell.strip() for cell in cells]
    if "" in labels or not labels:
        raise bb.DataError(f"{flag} has an empty label: {text!r}.")
    return labels
