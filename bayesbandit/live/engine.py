"""A learner's updates, compiled for a live agent, with their flags turned into errors."""

import math
import struct
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.inference.base import IMPOSSIBLE, Cost, pad
from bayesbandit.live.chooser import LEARN, START, Chooser, stream_key
from bayesbandit.live.packing import Packing, as_words, immediate
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.trees import joined, stacked, take
from bayesbandit.policies.base import Policy
from bayesbandit.policies.learner import Knowledge, Learner
from bayesbandit.problem import Problem
from bayesbandit.store.events import Batch, Outcome, encoded, rows_of

_NO_DENSITY = "No parameters that the posterior holds could have given this outcome."
_HEADER = struct.Struct("=8sI4d")
LEFT_OUT = (
    "The log has outcomes with a negative index, or that cannot happen in their context. They "
    "stay in the log, and are left out of the posterior."
)
_ONE_BY_ONE = 16
"""So few outcomes are learnt sooner singly than as a table."""


class Lesson(NamedTuple):
    """What new outcomes are added to, and how."""

    known: Knowledge
    words: bytes
    place: int
    """With the seed's `words`, the source of randomness: the number of outcomes in `known`."""
    weights: Any
    """Those of the new outcomes."""
    fade: float | None
    """The share of their weight that the earlier outcomes lose."""
    logged: bool = True
    """Whether the outcomes are in the log already, so that it is too late to refuse a void one."""


class Learnt(NamedTuple):
    """What an outcome leaves."""

    known: Knowledge
    troubles: list[str]
    reward: float = math.nan


class Engine:
    """Stateless: each method returns new knowledge, which the agent may keep or drop."""

    def __init__(self, problem: Problem, policy: Policy) -> None:
        self.problem, self.learner, model = problem, Learner(problem, policy), problem.traced
        self.name = type(policy).__name__
        self._learn = immediate(self._traced_learn, problem.posterior.cost <= Cost.FILTER)
        self._check, self._remember = (
            jit(function, compiler_options=COMPILER_OPTIONS)
            for function in (self._traced_check, self.learner.remember)
        )
        self._start = jit(lambda words: self.learner.init(stream_key(words, START, 0)))
        self._troubles, self._rewards = (
            jit(self._traced_troubles),
            jit(jax.vmap(self._reward)),
        )
        self.blank = problem.admission.row(*model.example[:2], model.zeros(model.outcomes))
        self._rows, self._contexts = Packing(self.blank), Packing(model.example.context)
        unseen = {name: np.full(x.shape, np.nan) for name, x in self.blank.y.items()}
        self._no_row = self._rows.pack(problem.admission.row(*model.example[:2], unseen))
        self._key = jit(lambda words, place: stream_key(words, LEARN, place))
        self._choosers: dict[tuple[float, float], Chooser] = {}
        self._simple = model.actions.encoding.one_arm and [
            model.sites[name].shape for name in model.outcomes
        ] == [()]
        self._simple_row = lru_cache(1024)(self._pack_simple)

    @classmethod
    def shared(cls, problem: Problem, policy: Policy) -> "Engine":
        """One engine for all the agents with this problem and policy, where that is safe."""
        if policy.identity() is None:
            return cls(problem, policy)
        return problem.cache.get((cls, policy), lambda: cls(problem, policy))

    @cached_property
    def like(self) -> Knowledge:
        """The shapes and dtypes of the knowledge at the start."""
        return self._start.eval_shape(np.zeros(2, np.uint32))

    def chooser(self, floor: float, holdout: float) -> Chooser:
        """The policy's choices, above a floor and beside a holdout."""
        chooser = Chooser(self.learner, floor, holdout, self.like)
        return self._choosers.setdefault((floor, holdout), chooser)

    def rehearse(self, known: Knowledge, most: int) -> None:
        """Compile what it takes to learn from one outcome, or from up to `most` at once."""
        fade = None if self.problem.half_life is None else 0.0
        lesson = Lesson(known, bytes(8), 0, 0.0, fade)
        self.fade(lesson)
        key = self._key(as_words(lesson.words), np.uint32(0))
        for count in (1, 2, most):
            rows = jax.tree.map(lambda x, n=count: np.repeat(np.asarray(x)[None], n, 0), self.blank)
            rows = rows._replace(weight=np.zeros(count))
            for _, some in self._chunks(rows):
                self._check(some), self._rewards(some)
                if self.learner.has_memory:
                    memos = np.zeros(len(some.weight))
                    self._remember(jax.random.fold_in(key, 0), known.memory, some, memos)
            self._troubles(
                known.belief, self.problem.posterior.absorb(key, known.belief, rows, fade)
            )

    def start(self, words: bytes) -> Knowledge:
        """The prior."""
        return self._start(as_words(words))

    def saved(self, known: Knowledge) -> Knowledge:
        """With all of it in arrays."""
        return known._replace(belief=self.problem.posterior.saved(known.belief))

    def restored(self, saved: Knowledge) -> Knowledge:
        """The inverse of `saved`, from NumPy arrays."""
        return Knowledge(
            self.problem.posterior.restored(saved.belief), jax.device_put(saved.memory)
        )

    def learn(self, lesson: Lesson, outcome: Outcome, count: float = 1) -> Learnt:
        """The knowledge after one more outcome, which the policy hears of `count` times."""
        if self._simple:
            before, after = self._simple_row(outcome.action, *map(float, outcome.y.values()))
            row = (
                before
                + (b"" if outcome.context is None else self._contexts.pack(outcome.context))
                + after
            )
        else:
            row = self._pack(outcome)
        learnt, faulty = self._learn_row(lesson, row, self._memo(outcome), count)
        if faulty:
            self._checked(self.stack([outcome]), None, lesson.logged)
            learnt.troubles.append(LEFT_OUT)
        return learnt

    def fade(self, lesson: Lesson) -> Learnt:
        """The knowledge after forgetting alone."""
        return self._learn_row(lesson, self._no_row, math.nan, 0)[0]

    def learn_all(
        self,
        lesson: Lesson,
        outcomes: list[Outcome],
        counts: np.ndarray,
        batch: Batch | None = None,
    ) -> Learnt:
        """As `learn`, for several outcomes. `batch` is their `stack`, if that is at hand."""
        if len(outcomes) > (_ONE_BY_ONE if self.problem.posterior.cost <= Cost.FILTER else 1):
            memos = np.array([*map(self._memo, outcomes)])
            return self.learn_batch(
                lesson, (batch or self.stack(outcomes))._replace(counts=counts), None, memos
            )
        troubles: list[str] = []
        for outcome, weight, count in zip(outcomes, lesson.weights, counts, strict=True):
            known, met, _ = self.learn(lesson._replace(weights=weight), outcome, count)
            lesson = lesson._replace(known=known, place=lesson.place + 1, fade=None)
            troubles += met
        return Learnt(lesson.known, [*dict.fromkeys(troubles)])

    def learn_batch(
        self, lesson: Lesson, batch: Batch, where: Callable[[int], str] | None, memos: Any = None
    ) -> Learnt:
        """As `learn`, for a table. Every row is checked before any is used."""
        (belief, memory), (rows, void) = lesson.known, self._checked(batch, where, lesson.logged)
        key = self._key(as_words(lesson.words), np.uint32(lesson.place % 2**32))
        weighted = rows._replace(weight=lesson.weights * ~void)
        new = self.problem.posterior.absorb(key, belief, weighted, lesson.fade)
        if self.learner.has_memory:
            memos = np.full(len(rows.weight), np.nan) if memos is None else memos
            for start, some in self._chunks(rows):
                theirs = np.resize(memos[start : start + len(some.weight)], len(some.weight))
                memory = self._remember(jax.random.fold_in(key, start), memory, some, theirs)
        flags = np.asarray(self._troubles(belief, new)).tolist()
        return Learnt(Knowledge(new, memory), self._named(flags) + [LEFT_OUT] * bool(void.any()))

    def constant(self, y: Any) -> dict[str, np.ndarray] | None:
        """An outcome as checked numbers, if it is one that any decision could have."""
        model = self.problem.traced
        if callable(y) or any(map(model.edgewise, model.outcomes)):
            return None
        numbers = self.problem.admission.numbers(y, None)
        parts = model.example.action, model.example.context, numbers
        action, context, row = jax.tree.map(lambda x: np.asarray(x)[None], parts)
        self.logged(Batch(0, action, context, row, np.ones(1)))
        return numbers

    def same(self, first: Outcome, second: Outcome) -> bool:
        """Whether two outcomes agree in everything that the model looks at."""
        rows = self.observed(self.stack([first, second]))
        return all(np.array_equal(x[0], x[1]) for x in jax.tree.leaves(rows))

    def observed(self, batch: Batch, where: Callable[[int], str] | None = None) -> Row:
        """The rows as the model sees them, or `DataError` for the first that is faulty."""
        return self._checked(batch, where, False)[0]

    def rewards(self, batch: Batch, where: Callable[[int], str], logged: bool) -> list[float]:
        """Each row's reward, or `DataError` for the first row that is faulty."""
        rows = self._checked(batch, where, logged)[0]
        return joined((self._rewards(x) for _, x in self._chunks(rows)), len(rows.weight)).tolist()

    def logged(self, batch: Batch) -> Row:
        """As `observed`, for rows from the log. Void ones get no weight."""
        return self._checked(batch, None, True)[0]

    def _checked(
        self, batch: Batch, where: Callable[[int], str] | None, logged: bool
    ) -> tuple[Row, np.ndarray]:
        rows, parts = rows_of(self.problem, batch), []
        for start, some in self._chunks(rows):
            kept, faults, faulty = self._check(some)
            void = np.asarray(faults.void) & logged
            if (faulty := np.asarray(faulty) & ~void).any():
                i = int(faulty.argmax())
                fault, row = jax.tree.map(lambda x, i=i: np.asarray(x)[i], (faults, some))
                numbers = {name: x[start + i] for name, x in batch.y.items()}
                cause = self.problem.admission.explain(fault, row.given, numbers)
                raise DataError(f"{where(start + i)}: {cause}" if where else cause)
            parts.append((*kept, void))
        y, seen, void = joined(parts, len(rows.weight))
        return rows._replace(y=y, seen=seen, weight=rows.weight * ~void), void

    def stack(self, outcomes: list[Outcome]) -> Batch:
        """Single outcomes as a table."""
        parts = [(*encoded(self.problem, outcome), outcome.context) for outcome in outcomes]
        tree: Any = jax.tree.structure(parts[0])
        leaves, count = jax.tree.leaves(parts), tree.num_leaves
        actions, y, contexts = tree.unflatten([np.array(leaves[i::count]) for i in range(count)])
        return Batch(0, actions, contexts, y, np.ones(len(outcomes), int))

    def _learn_row(
        self, lesson: Lesson, row: bytes, memo: float, count: float
    ) -> tuple[Learnt, bool]:
        known, words, place, weight, fade, _ = lesson
        if self.problem.posterior.keeps_rows:
            known = known._replace(belief=self.problem.posterior.reserve(known.belief, 1))
        header = _HEADER.pack(words, place % 2**32, memo, weight, fade or 0, count)
        new, status = self._learn(as_words(header + row), known)
        reward, faulty, *flags = np.asarray(status).tolist()
        belief, more = self.problem.posterior.settle(known.belief, new.belief)
        new = new if belief is new.belief else Knowledge(belief, new.memory)
        flags = np.asarray(self._troubles(known.belief, belief)).tolist() if more else flags
        return Learnt(new, self._named(flags) if any(flags) else [], reward), faulty

    def _memo(self, outcome: Outcome) -> float:
        """Another policy's memo would be misread: to this one, the action was chosen elsewhere."""
        return outcome.memo if outcome.policy == self.name else math.nan

    def _pack(self, outcome: Outcome) -> bytes:
        action, y = encoded(self.problem, outcome)
        return self._rows.pack(self.problem.admission.row(action, outcome.context, y))

    def _pack_simple(self, action: Any, y: float) -> tuple[bytes, bytes]:
        """The bytes of a row before its context, and those after it."""
        model = self.problem.traced
        row = self._pack(
            Outcome(0, action, model.example.context, {model.outcomes[0]: np.array(y)})
        )
        start = 4 * Packing(model.example.action).words
        return row[:start], row[start + 4 * self._contexts.words :]

    def _chunks(self, rows: Row) -> Any:
        count, width = len(rows.weight), self.problem.traced.size(self.problem.traced.outcomes)
        size = min(1 if count == 1 else 256 if count <= 4096 else 2**15, max(1, 2**20 // width))
        for start in range(0, count, size):
            yield start, pad(take(rows, slice(start, start + size)), size)

    def _named(self, flags: list[Any]) -> list[str]:
        advice = self.problem.posterior.advice
        names = [name for name, met in zip(advice, flags, strict=True) if met]
        if IMPOSSIBLE in names:
            raise DataError(f"{_NO_DENSITY} {advice[IMPOSSIBLE]}")
        return names

    def _traced_learn(self, packet: jax.Array, known: Knowledge) -> Any:
        memo, weight, fade, count = Packing(np.zeros(4)).unpack(packet[3:])
        row = self._rows.unpack(packet[_HEADER.size // 4 :])
        kept, faults = self.problem.admission.check(row)
        # A faulty row is discarded, but might first keep a sampler busy.
        count, weight = jnp.where(faults.any(), 0.0, jnp.array([count, weight]))
        kept, fade = kept._replace(weight=count), None if self.problem.half_life is None else fade
        key = stream_key(packet[:2], LEARN, packet[2])
        rows, memos, weights = stacked((kept, memo, weight))
        step = self.problem.posterior.step(key, known.belief, rows._replace(weight=weights), fade)
        new = Knowledge(step, self.learner.remember(key, known.memory, rows, memos))
        status = jnp.array([self._reward(kept), faults.any()], float)
        return new, jnp.append(status, self._traced_troubles(known.belief, new.belief))

    def _reward(self, row: Row) -> jax.Array:
        try:
            return self.problem.rewards.of(row)
        except ModelError:  # The model's reward is never observed.
            return jnp.array(jnp.nan)

    def _traced_check(self, rows: Row) -> Any:
        # Vectorised, `x @ weights[arm]` would copy an arm's weights, however sparse `x` is.
        size = None if self.problem.traced.contexts.sparse else len(rows.weight)
        kept, faults = jax.lax.map(self.problem.admission.check, rows, batch_size=size)
        return (kept.y, kept.seen), faults, jax.vmap(type(faults).any)(faults)

    def _traced_troubles(self, old: Any, new: Any) -> jax.Array:
        before, after = map(self.problem.posterior.troubles, (old, new))
        return jnp.array(
            [after[name] > before[name] for name in self.problem.posterior.advice], bool
        )
