"""A policy's choices and their probabilities, compiled for a live agent."""

import struct
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import DataError, SolverError
from bayesbandit.inference.base import Cost
from bayesbandit.live.packing import Packing, as_words, immediate
from bayesbandit.live.state import AgentState
from bayesbandit.live.tables import Users
from bayesbandit.modeling.contract import describe
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key
from bayesbandit.numerics.trees import joined, take
from bayesbandit.policies.floor import Floored
from bayesbandit.policies.learner import FAILED, Knowledge, Learner
from bayesbandit.policies.turn import Turn

START, CHOOSE, LEARN, REPEAT = range(4)
_HEADER = struct.Struct("=8sIII")
_NUMBERS_AT_ONCE, _ROWS_AT_ONCE = 2**18, 256


class Chosen(NamedTuple):
    """One choice, in the model's terms."""

    action: np.ndarray
    memo: Any
    propensity: Any
    """NaN unless it is exact."""
    clipped: bool


class Chooser:
    """Stateless. Randomness comes from a seed's `words` and the decision's id, and nothing else."""

    def __init__(self, learner: Learner, floor: float, holdout: float, like: Knowledge) -> None:
        self.holdout = holdout
        self.learner, self.problem, self.floor, self._like = learner, learner.problem, floor, like
        self._example, self._encoding = self.problem.traced.example, self.problem.actions.encoding
        self._contexts = Packing(self._example.context)
        self._many = jit(self._traced_many, static_argnums=3, compiler_options=COMPILER_OPTIONS)
        self._choose = immediate(self._traced_choose, self.problem.posterior.cost <= Cost.FILTER)
        self._repeat = jit(self._traced_repeat, static_argnums=3, compiler_options=COMPILER_OPTIONS)

    @cached_property
    def knows(self) -> str:
        """What the policy says of its probabilities: `exact`, `given draws` or `nothing`."""

        def ask(words: jax.Array, known: Knowledge, t: Any, context: Any) -> Any:
            turn = self.learner.turn(known, t, context)
            return self.learner.policy.probabilities(as_key(words), known.memory, turn)

        if not self._encoding.one_score:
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

    def choose(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, held: bool = False
    ) -> Chosen:
        """The decision whose id is `now.next_id`. For a unit that is `held` out, it is uniform."""
        packet = self._packet(words, now, context, allowed, held)
        result = np.asarray(self._choose(packet, now.known))
        memo, propensity, clipped, failed, beyond = result[:5].tolist()
        action = result[5:].astype(self._example.action.dtype).reshape(self._example.action.shape)
        if beyond or failed:
            raise self._fault(beyond, action, context)
        return Chosen(action, memo, propensity, bool(clipped))

    def choose_all(
        self, words: bytes, now: AgentState, users: Users, allowed: Any, held: Any, repeats: int
    ) -> Chosen:
        """The next decisions, stacked, as `choose` would make them. All have their propensities."""
        count, like, steps = users.count, self._example.action, np.arange(users.count)
        ids, rounds = (now.next_id + steps) % 2**32, np.minimum(now.t + steps, 2**31 - 1)
        numbers = np.stack([ids, rounds, held], 1)
        parts = np.tile(as_words(words), (count, 1)), numbers.astype(np.uint32)
        packets = np.hstack([*parts, self._contexts.pack_rows(users.contexts, count)])
        request, repeats = as_words(self._encoding.pack(allowed)), repeats * (self.knows != "exact")
        scores = len(self._encoding.offered(allowed)[0])
        size = min(
            _ROWS_AT_ONCE, 2 ** (2**24 // ((repeats + 4) * max(scores, 32)) or 1).bit_length() // 2
        )
        if self.problem.posterior.cost > Cost.FILTER or self.problem.rewards.search:
            size = min(size, 16)
        results, shares = [], []
        for start in range(0, count, size):
            some = packets[np.minimum(np.arange(start, start + size), count - 1)]
            result, found = jax.device_get(self._many(some, request, now.known, repeats))
            results.append(result)
            if repeats:
                shares.append(
                    self._shares(found, result[:, 5:].reshape(-1, *like.shape), result[:, 0])
                )
        result = np.concatenate(results)[:count]
        memos, propensities, clipped, failed, beyond = result[:, :5].T
        actions = result[:, 5:].astype(like.dtype).reshape(count, *like.shape)
        for i in np.flatnonzero(beyond + failed)[:1].tolist():
            error = self._fault(beyond[i], actions[i], take(users.contexts, i))
            raise type(error)(f"{users.where(i)}: {error}")
        if repeats:
            propensities = self._floored(np.concatenate(shares)[:count], self._count(allowed))
        return Chosen(actions, memos, propensities, bool(clipped.any()))

    def estimate(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, chosen: Any, repeats: int
    ) -> float:
        """The propensity of the action and memo that were `chosen` at `now`."""
        found = self._repeats(words, now, context, allowed, repeats)
        share = self._shares(found[None], np.asarray(chosen[0])[None], np.array([chosen[1]]))[0]
        return float(self._floored(share, self._count(allowed)))

    def probabilities(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, repeats: int
    ) -> np.ndarray:
        """The chance of each arm or item."""
        self.choose(words, now, context, allowed)  # Raises if no choice can be made.
        flags, exact = self._encoding.offered(allowed)[1], self.knows == "exact"
        found = self._repeats(words, now, context, allowed, 0 if exact else repeats)[not exact :]
        if self.knows == "nothing":
            shares = np.bincount(self._encoding.position(found), minlength=len(flags))
        else:
            shares = found.sum(0, dtype=float)[: len(flags)]
        return flags * self._floored(shares / shares.sum(), flags.sum())

    def _shares(self, found: np.ndarray, actions: np.ndarray, memos: np.ndarray) -> np.ndarray:
        """From stacked results of `_repeats`, how often the policy makes each decision's choice.

        The decision counts as one more repeat. So the estimate is never 0, and its inverse is
        all but unbiased, which is what importance weights need.
        """
        if self.knows != "nothing":
            places = self._encoding.position(actions).astype(int)
            return found[np.arange(len(found)), :, places].mean(1, dtype=float)
        gaps = np.abs(found.astype(float) - actions[:, None])
        same = (gaps <= self._encoding.resolution(actions)).reshape(*found.shape[:2], -1).all(2)
        same[:, 0] |= ~np.isnan(memos) | (not (self.floor or self.holdout))
        return same.mean(1)

    def _repeats(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, count: int
    ) -> Any:
        """Choices, or else probabilities: under the decision's own key, then `count` more."""
        model, posterior = self.problem.traced, self.problem.posterior
        width = model.size(model.parameters) * (posterior.cost != Cost.FILTER) + model.actions.size
        most = 1001 if self.knows == "nothing" and posterior.cheap else 101
        size = max(1, min(101 if count <= 500 else most, _NUMBERS_AT_ONCE // width)) if count else 1
        packet, starts = self._packet(words, now, context, allowed), range(0, count + 1, size)
        return joined((self._repeat(packet, now.known, start, size) for start in starts), count + 1)

    def _fault(self, beyond: Any, action: np.ndarray, context: Any) -> Exception:
        if not beyond:
            return SolverError(FAILED)
        given = describe(self.problem.traced, Given(action, context))
        return DataError(
            f"With {given}, or another action, the model indexes an array out of range."
        )

    def _count(self, allowed: Any) -> int:
        return self._encoding.offered(allowed)[1].sum()

    def _floored(self, share: Any, count: Any) -> Any:
        share = self.floor + (1 - self.floor * count) * share
        return self.holdout / count + (1 - self.holdout) * share if self.holdout else share

    def _packet(
        self, words: bytes, now: AgentState, context: Any, allowed: Any, held: bool = False
    ) -> np.ndarray:
        data = _HEADER.pack(words, now.next_id % 2**32, min(now.t, 2**31 - 1), held)
        if context is not None:
            data += self._contexts.pack(context)
        return as_words(data if allowed is None else data + self._encoding.pack(allowed))

    def _turn(self, packet: jax.Array, known: Knowledge, request: Any = None) -> Turn:
        context, rest = self._contexts.unpack(packet[5:]), packet[5 + self._contexts.words :]
        request = self._encoding.unpack(rest if request is None else request)
        return self.learner.turn(known, packet[3].astype(int), context, request)

    def _traced_choose(self, packet: jax.Array, known: Knowledge, request: Any = None) -> jax.Array:
        problem, policy, learner = self.problem, self.learner.policy, self.learner
        key, turn = stream_key(packet[:2], CHOOSE, packet[2]), self._turn(packet, known, request)
        if self.floor:
            learner = Learner(problem, Floored(policy, self.floor))
        choice = learner.choose(key, known, turn)
        if self.holdout:
            uniform = turn.random(jax.random.fold_in(key, 2**31 + 1)).action
            choice = choice._replace(
                action=jnp.where(packet[4], uniform, choice.action),
                memo=jnp.where(packet[4], jnp.nan, choice.memo),
            )
        propensity: Any = jnp.nan
        if self.knows == "exact":
            chances: Any = policy.probabilities(key, known.memory, turn)
            own = chances[self._encoding.position(choice.action)]
            propensity = self._floored(own, turn.allowed.sum())
        beyond = jnp.array(False)
        if turn.context is not None and not problem.traced.contexts.sparse:
            actions = problem.actions.examples() if self._encoding.one_arm else choice.action[None]
            given = jax.vmap(lambda a: problem.admission.out_of_range(Given(a, turn.context)))
            beyond = given(actions).any()
        status = jnp.array([choice.memo, propensity, choice.clipped, choice.failed, beyond], float)
        return jnp.concatenate([status, choice.action.ravel().astype(float)])

    def _traced_repeat(self, packet: jax.Array, known: Knowledge, start: Any, size: int) -> Any:
        turn, own = self._turn(packet, known), stream_key(packet[:2], CHOOSE, packet[2])
        others = stream_key(packet[:2], REPEAT, packet[2])

        def one(place: jax.Array) -> Any:
            first, later = map(jax.random.key_data, (own, jax.random.fold_in(others, place)))
            return self._again(as_key(jnp.where(place == 0, first, later)), known, turn)

        return jax.vmap(one)(start + jnp.arange(size))

    def _traced_many(self, packets: jax.Array, request: Any, known: Knowledge, repeats: int) -> Any:
        """The rows share the random numbers of their repeats, which are most of the cost."""
        keys = jax.random.split(stream_key(packets[0, :2], REPEAT, packets[0, 2]), repeats)

        def one(packet: jax.Array) -> Any:
            result, turn = (
                self._traced_choose(packet, known, request),
                self._turn(packet, known, request),
            )
            if not repeats:
                return result, None
            own = self._again(stream_key(packet[:2], CHOOSE, packet[2]), known, turn)
            others = jax.vmap(lambda key: self._again(key, known, turn))(keys)
            return result, jnp.concatenate([own[None], others])

        return jax.vmap(one)(packets)

    def _again(self, key: jax.Array, known: Knowledge, turn: Turn) -> Any:
        if self.knows == "nothing":
            return self.learner.choose(key, known, turn).action
        return self.learner.policy.probabilities(key, known.memory, turn)


def stream_key(words: Any, stream: int, counter: Any) -> jax.Array:
    """The key for one use of a seed."""
    return jax.random.fold_in(jax.random.fold_in(as_key(words), stream), counter)
