"""A policy's choices and their probabilities, compiled for a live agent."""

import math
import struct
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from bayesbandit.core.errors import DataError, SolverError
from bayesbandit.live.packing import Packing, as_words, immediate
from bayesbandit.live.state import AgentState
from bayesbandit.modeling.contract import describe
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key
from bayesbandit.policies.floor import Floored
from bayesbandit.policies.learner import FAILED, Knowledge, Learner
from bayesbandit.policies.turn import Turn
from bayesbandit.store.events import Decided

START, CHOOSE, LEARN, REPEAT = range(4)
_HEADER = struct.Struct("=8sII")
_NUMBERS_AT_ONCE = 2**18


class Chosen(NamedTuple):
    """One choice, in the model's terms."""

    action: np.ndarray
    memo: float
    propensity: float
    """NaN unless it is exact."""
    clipped: bool


class Chooser:
    """Stateless. Randomness comes from a seed's `words` and the decision's id, and nothing else."""

    def __init__(self, learner: Learner, floor: float, like: Knowledge) -> None:
        self.learner, self.problem, self.floor, self._like = learner, learner.problem, floor, like
        self._example = self.problem.traced.example
        self._contexts = Packing(self._example.context)
        self._choose = immediate(self._traced_choose)
        self._repeat = jax.jit(
            self._traced_repeat, static_argnums=3, compiler_options=COMPILER_OPTIONS
        )

    @cached_property
    def knows(self) -> str:
        """What the policy says of its probabilities: `exact`, `given draws` or `nothing`."""

        def ask(words: jax.Array, known: Knowledge, t: Any, context: Any) -> Any:
            turn = self.learner.turn(known, t, context)
            return self.learner.policy.probabilities(as_key(words), known.memory, turn)

        if not self.problem.actions.encoding.one_arm:
            return "nothing"
        words = np.zeros(2, np.uint32)
        traced = jax.make_jaxpr(ask)(words, self._like, 1, self._example.context).jaxpr
        if not traced.outvars:
            return "nothing"
        return "given draws" if dce_jaxpr(traced, [True])[1][0] else "exact"

    def repeats(self, wanted: int | None) -> int:
        """How many times a choice is repeated to estimate its propensity."""
        if wanted is not None:
            return wanted
        if self.problem.actions.encoding.continuous:
            return 0
        quick = self.problem.posterior.cheap and self.knows == "nothing"
        return 1000 if quick and self.problem.actions.encoding.has_arms else 100

    def method(self, repeats: int) -> str:
        """How a propensity is found, for the record."""
        if self.knows == "exact":
            return "exact"
        what = "repeated choices" if self.knows == "nothing" else "draws of the probabilities"
        return f"estimated from {repeats} {what}" if repeats else "none"

    def choose(self, words: bytes, now: AgentState, context: Any, allowed: Any) -> Chosen:
        """The decision whose id is `now.next_id`."""
        result = np.asarray(self._choose(self._packet(words, now, context, allowed), now.known))
        memo, propensity, clipped, failed, beyond = result[:5].tolist()
        action = result[5:].astype(self._example.action.dtype).reshape(self._example.action.shape)
        if beyond:
            given = describe(self.problem.traced, Given(action, context))
            raise DataError(
                f"With {given}, or another action, the model indexes an array out of range."
            )
        if failed:
            raise SolverError(FAILED)
        return Chosen(action, memo, propensity, bool(clipped))

    def estimate(self, words: bytes, now: AgentState, made: Decided, repeats: int) -> float:
        """The propensity of the decision that was made at `now`.

        The decision counts as one more repeat. So the estimate is never 0, and its inverse is
        all but unbiased, which is what importance weights need.
        """
        actions, allowed = self.problem.actions, made.available
        action, found = actions.encode(made.action), self._repeats(words, now, made, repeats)
        if self.knows != "nothing":
            share = found[:, action].mean(dtype=float)
        else:
            same = np.abs(found[1:].astype(float) - action) <= actions.encoding.resolution(action)
            own = not (self.floor and math.isnan(made.memo)) or bool(found[0] == action)
            share = (own + same.reshape(repeats, -1).all(1).sum()) / (repeats + 1)
        return float(self._floored(share, actions.size if allowed is None else allowed.sum()))

    def probabilities(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, repeats: int
    ) -> np.ndarray:
        """The chance of each arm."""
        size = self.problem.actions.size
        self.choose(words, now, context, allowed)  # Raises if no choice can be made.
        asked = Decided(now.next_id, 0, None, context, allowed, "", 0, 0, "")
        if self.knows == "exact":
            shares = self._repeats(words, now, asked, 0)[0].astype(float)
        else:
            found = self._repeats(words, now, asked, repeats)[1:]
            counted = self.knows == "nothing"
            shares = np.bincount(found, minlength=size) if counted else found.sum(0, dtype=float)
        allowed = np.ones(size, bool) if allowed is None else allowed
        return allowed * self._floored(shares / shares.sum(), allowed.sum())

    def _repeats(self, words: bytes, now: AgentState, made: Decided, count: int) -> np.ndarray:
        """Choices, or else probabilities: under the decision's own key, then `count` more."""
        model = self.problem.traced
        width = model.size(model.parameters) + model.actions.size
        most = 1001 if self.knows == "nothing" and self.problem.posterior.cheap else 101
        size = max(1, min(101 if count <= 500 else most, _NUMBERS_AT_ONCE // width)) if count else 1
        packet = self._packet(words, now, made.context, made.available)
        starts = range(0, count + 1, size)
        parts = [np.asarray(self._repeat(packet, now.known, start, size)) for start in starts]
        return np.concatenate(parts)[: count + 1]

    def _floored(self, share: Any, count: Any) -> Any:
        return self.floor + (1 - self.floor * count) * share

    def _packet(self, words: bytes, now: AgentState, context: Any, allowed: Any) -> np.ndarray:
        data = _HEADER.pack(words, now.next_id % 2**32, min(now.t, 2**31 - 1))
        if context is not None:
            data += self._contexts.pack(context)
        return as_words(data if allowed is None else data + allowed.astype(np.uint32).tobytes())

    def _turn(self, packet: jax.Array, known: Knowledge) -> Turn:
        context, rest = self._contexts.unpack(packet[4:]), packet[4 + self._contexts.words :]
        allowed = rest > 0 if len(rest) else None
        return self.learner.turn(known, packet[3].astype(int), context, allowed)

    def _traced_choose(self, packet: jax.Array, known: Knowledge) -> jax.Array:
        problem, policy, learner = self.problem, self.learner.policy, self.learner
        key, turn = stream_key(packet[:2], CHOOSE, packet[2]), self._turn(packet, known)
        if self.floor:
            learner = Learner(problem, Floored(policy, self.floor))
        choice = learner.choose(key, known, turn)
        propensity: Any = jnp.nan
        if self.knows == "exact":
            chances: Any = policy.probabilities(key, known.memory, turn)
            propensity = self._floored(chances[choice.action], turn.allowed.sum())
        failed, beyond = choice.failed, jnp.array(False)
        if turn.available is not None:
            failed |= ~turn.available[choice.action].all()
        if turn.context is not None:
            every = problem.actions.encoding.one_arm
            actions = problem.actions.examples() if every else choice.action[None]
            given = jax.vmap(lambda a: problem.admission.out_of_range(Given(a, turn.context)))
            beyond = given(actions).any()
        status = jnp.array([choice.memo, propensity, choice.clipped, failed, beyond], float)
        return jnp.concatenate([status, choice.action.ravel().astype(float)])

    def _traced_repeat(self, packet: jax.Array, known: Knowledge, start: Any, size: int) -> Any:
        turn, own = self._turn(packet, known), stream_key(packet[:2], CHOOSE, packet[2])
        others = stream_key(packet[:2], REPEAT, packet[2])

        def one(place: jax.Array) -> Any:
            first, later = map(jax.random.key_data, (own, jax.random.fold_in(others, place)))
            key = as_key(jnp.where(place == 0, first, later))
            if self.knows == "nothing":
                return self.learner.choose(key, known, turn).action
            return self.learner.policy.probabilities(key, known.memory, turn)

        return jax.vmap(one)(start + jnp.arange(size))


def stream_key(words: Any, stream: int, counter: Any) -> jax.Array:
    """The key for one use of a seed."""
    return jax.random.fold_in(jax.random.fold_in(as_key(words), stream), counter)
