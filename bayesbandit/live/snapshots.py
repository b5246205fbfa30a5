"""A state as plain arrays, so that reopening a store need not replay its whole log."""

import io
import json
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.live.engine import Engine
from bayesbandit.live.settings import described
from bayesbandit.live.state import AgentState
from bayesbandit.modeling.digests import digest
from bayesbandit.modeling.fingerprints import of_jaxpr, of_text
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import stacked
from bayesbandit.policies.learner import Knowledge
from bayesbandit.store.base import Store, frozen, to_json

_KEYS: WeakKeyDictionary[Engine, str] = WeakKeyDictionary()


_BYTES_PER_EVENT, _MOST_BYTES = 4000, 2**29
"""A large state is saved seldom, so that saving costs an event the same however long the log."""


class Snapshots:
    """The cache of one engine in one store. Any doubt about a snapshot means a replay."""

    def __init__(self, engine: Engine, store: Store) -> None:
        self._engine, self._store = engine, store
        if engine not in _KEYS:
            _KEYS[engine] = _key(engine)
        self._key, self._saved = _KEYS[engine], 0
        self._every = 200 if engine.problem.posterior.cheap else 20

    def load(self, start: AgentState) -> AgentState:
        """The latest state that was saved, or else `start`."""
        if (data := self._store.snapshot(self._key)) is None:
            return start
        file = io.BytesIO(data)
        counts = json.loads(file.readline())
        blanks, tree = jax.tree.flatten(self._learnt(start.known))
        belief, memory = self._engine.restored(
            jax.tree.unflatten(tree, [np.load(file) for _ in blanks])
        )
        known = Knowledge(belief, memory if self._engine.learner.has_memory else start.known.memory)
        self._saved, self._every = counts["seq"], max(self._every, len(data) // _BYTES_PER_EVENT)
        tuples = {name: frozen(x) for name, x in counts.items() if isinstance(x, list)}
        return AgentState(known, **counts | tuples)

    def save(self, now: AgentState, *, always: bool = False) -> None:
        """Save a state, if enough has happened since the last one."""
        if now.seq - self._saved < (1 if always else self._every):
            return
        counts = {name: value for name, value in now._asdict().items() if name != "known"}
        file = io.BytesIO()
        file.write(f"{to_json(counts)}\n".encode())
        for leaf in jax.tree.leaves(self._learnt(now.known)):
            np.save(file, leaf, allow_pickle=False)
        self._every = max(self._every, file.tell() // _BYTES_PER_EVENT)
        if file.tell() > _MOST_BYTES or self._store.save_snapshot(
            self._key, now.seq, file.getvalue()
        ):
            self._saved = now.seq

    def _learnt(self, known: Knowledge) -> Knowledge:
        """A state that no outcome changes, such as a table of indices, is not worth saving."""
        return self._engine.saved(
            known if self._engine.learner.has_memory else known._replace(memory=())
        )


def _key(engine: Engine) -> str:
    learner = engine.learner
    text = to_json(
        [described(engine.problem, learner.policy), AgentState._fields, str(engine.like)]
    )
    if not isinstance(engine.problem.request, str):  # A user's posterior may have new code.
        text += digest(engine.problem.request)
    if learner.has_memory:  # A policy's name does not show that its code has changed.

        def first_update() -> Any:
            key = as_key(seed_words(0))
            memory = jax.tree.map(
                lambda x, like: jnp.asarray(x, like.dtype),
                learner.policy.started(key, engine.problem),
                engine.like.memory,
            )
            return learner.remember(key, memory, *stacked((engine.blank, 0.0)))

        text += of_jaxpr(jax.make_jaxpr(first_update)())
    return of_text(text)
