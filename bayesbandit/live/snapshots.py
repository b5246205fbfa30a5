"""A standing as plain arrays, so that reopening a store need not replay its whole log."""

import hashlib
import io
import json
import re
from functools import cache
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.live.codec import frozen
from bayesbandit.live.database import Database, to_json
from bayesbandit.live.engine import Engine
from bayesbandit.live.entries import Standing
from bayesbandit.modeling.fingerprints import of_jaxpr, of_text
from bayesbandit.policies.learner import Knowledge, stacked
from bayesbandit.problem import Problem

_KEYS: WeakKeyDictionary[Engine, str] = WeakKeyDictionary()


def described(problem: Problem, policy: Any) -> dict[str, Any]:
    """What a store records of a problem and a policy."""
    labels = to_json([*problem.actions.labels]).encode()
    length = problem.half_life and problem.half_life_length
    return {
        "model": problem.fingerprint,
        "labels": hashlib.sha256(labels).hexdigest(),
        "half_life": {"seconds": length} if problem.ages_by_clock else length,
        "inference": _steady(f"{problem.inference.name}, {problem._request!r}"),
        "precision": problem.dtype.name,
        "policy": _steady(repr(policy)),
        "versions": {"bayesbandit": _version(), "jax": jax.__version__},
    }


def model_changes(problem: Problem, old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """Which of the parts that decide the posterior differ between a past setup and this one."""
    changed = [name for name in ("labels", "half_life", "inference") if old.get(name) != new[name]]
    return ["model"] * (not has_model(problem, old)) + changed


def has_model(problem: Problem, setup: dict[str, Any]) -> bool:
    """Whether a setup was written under this problem's model.

    Version 1 kept a fingerprint's first part, for the precision that its writer had.
    """
    traced = problem.in_float32 if setup["precision"] == "float32" else problem
    fingerprint = traced.fingerprint if traced else ""
    return setup["model"] in (fingerprint, fingerprint.partition("-")[0])


class Snapshots:
    """The cache of one engine in one store. Any doubt about a snapshot means a replay."""

    def __init__(self, engine: Engine, database: Database) -> None:
        self._engine, self._database = engine, database
        if engine not in _KEYS:
            _KEYS[engine] = _key(engine)
        self._key, self._saved = _KEYS[engine], 0
        self._every = 200 if engine.problem.posterior.exact else 20

    def load(self, start: Standing) -> Standing:
        """The latest standing that was saved, or else `start`."""
        if (data := self._database.snapshot(self._key)) is None:
            return start
        file = io.BytesIO(data)
        counts = json.loads(file.readline())
        blanks, tree = jax.tree.flatten(self._learnt(start.known))
        belief, memory = jax.tree.unflatten(tree, [jax.device_put(np.load(file)) for _ in blanks])
        known = Knowledge(belief, memory if self._engine.learner.has_memory else start.known.memory)
        self._saved = counts["seq"]
        tuples = {name: frozen(x) for name, x in counts.items() if isinstance(x, list)}
        return Standing(known, **counts | tuples)

    def save(self, now: Standing, *, always: bool = False) -> None:
        """Save a standing, if enough has happened since the last one."""
        if now.seq - self._saved < (1 if always else self._every):
            return
        counts = {name: value for name, value in now._asdict().items() if name != "known"}
        file = io.BytesIO()
        file.write(f"{to_json(counts)}\n".encode())
        for leaf in jax.tree.leaves(self._learnt(now.known)):
            np.save(file, leaf, allow_pickle=False)
        if self._database.save_snapshot(self._key, now.seq, file.getvalue()):
            self._saved = now.seq

    def _learnt(self, known: Knowledge) -> tuple[Any, Any]:
        """A state that no outcome changes, such as a table of indices, is not worth saving."""
        return known.belief, known.memory if self._engine.learner.has_memory else ()


def _key(engine: Engine) -> str:
    learner = engine.learner
    text = to_json([described(engine.problem, learner.policy), Standing._fields, str(engine.like)])
    if learner.has_memory:  # A policy's name does not show that its code has changed.

        def first_update() -> Any:
            memory = jax.tree.map(
                lambda x, like: jnp.asarray(x, like.dtype),
                learner.policy.init(engine.problem),
                engine.like.memory,
            )
            return learner.remember(memory, *stacked((engine.blank, 0.0)))

        text += of_jaxpr(jax.make_jaxpr(first_update)())
    return of_text(text)


def _steady(text: str) -> str:
    """Without the addresses, which differ from process to process."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


@cache
def _version() -> str:
    return version("bayesbandit")
