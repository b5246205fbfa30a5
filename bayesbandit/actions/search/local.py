"""Local search: from several starts, move to the best neighbour until none is better."""

from abc import abstractmethod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import Choice, Request
from bayesbandit.actions.search.ascent import finite
from bayesbandit.actions.search.base import Search, Worth, best_of, values_of
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either

_MOST_MOVES, _MOST_PAIRS, _SOLVES = 200, 1024, 32
_GAIN = 1e-9
"""A move must gain this share of the reward, so that rounding cannot keep a search going."""


class LocalSearch(Search):
    """A subclass says what the neighbours are."""

    starts = 8
    patience = 1
    """The steps in a row that must find nothing better. It is over 1 if neighbours are drawn."""

    def __init__(self, space: Any) -> None:
        self.space = space
        self.description = f"approximate, by local search from {self.starts} starts"

    @abstractmethod
    def neighbours(self, key: jax.Array, at: jax.Array, worth: Worth, request: Request) -> Any:
        """Stacked actions, and which of them may be played."""

    def start(self, key: jax.Array, worth: Worth, request: Request) -> jax.Array:
        """An action to set out from."""
        return self.space.encoding.random(key, request).action

    def maximise(self, key: jax.Array, worth: Worth, request: Request) -> Choice:
        def climb(key: jax.Array) -> tuple[jax.Array, jax.Array]:
            def step(state: Any) -> Any:
                count, stalls, at, value = state
                others, free = self.neighbours(jax.random.fold_in(key, count), at, worth, request)
                values = jnp.where(free, values_of(worth, others), -jnp.inf)
                better = values.max() - _GAIN * jnp.abs(values.max()) > value
                moved = 0, others[values.argmax()].astype(at.dtype), values.max()
                return count + 1, *either(better, moved, (stalls + 1, at, value))

            at = self.start(jax.random.fold_in(key, 0), worth, request)
            return jax.lax.while_loop(
                lambda state: (state[0] <= _MOST_MOVES) & (state[1] < self.patience),
                step,
                (1, 0, at, values_of(worth, at[None])[0]),
            )[2:]

        ends, values = jax.lax.map(climb, jax.random.split(key, self.starts))
        return best_of(ends, values, request)


class Swaps(LocalSearch):
    """On slates: put any arm in any slot. If it was shown already, the two change places."""

    def neighbours(self, key: jax.Array, at: jax.Array, worth: Worth, request: Request) -> Any:
        arm, slot = np.divmod(np.arange(self.space.size * len(at))[:, None], len(at))
        slates = jnp.where(np.arange(len(at)) == slot, arm, jnp.where(at == arm, at[slot], at))
        return slates, True if request.available is None else request.available[arm[:, 0]]


class Steps(LocalSearch):
    """On whole vectors with `A @ x <= b`: raise one entry, lower one, or both."""

    def __init__(self, space: Any, A: np.ndarray, b: np.ndarray, pool: np.ndarray) -> None:
        """`pool` has feasible points to start from."""
        super().__init__(space)
        self._A, self._b, self._pool = A, b, pool
        self._low, self._high = np.round(space.bounds)
        self._doublings = int(np.log2(max((self._high - self._low).max(), 1)))
        self.patience = 1 if space.size**2 <= _MOST_PAIRS and not self._doublings else 4

    def start(self, key: jax.Array, worth: Worth, request: Request) -> jax.Array:
        return jnp.asarray(self._pool, float)[jax.random.randint(key, (), 0, len(self._pool))]

    def neighbours(self, key: jax.Array, at: jax.Array, worth: Worth, request: Request) -> Any:
        size, (first, second) = len(at), jax.random.split(key)
        pairs: Any = np.divmod(np.arange(size**2), size)
        if size**2 > _MOST_PAIRS:
            room = jnp.stack([at < self._high, at > self._low]) + 1e-9
            keys = zip(jax.random.split(first), room, strict=True)
            pairs = [jax.random.choice(own, size, (_MOST_PAIRS,), p=x / x.sum()) for own, x in keys]
        up, down = (jax.nn.one_hot(entries, size) for entries in pairs)
        moves = jnp.vstack([np.eye(size), -np.eye(size), up - down])
        if self._doublings:
            moves = jnp.tile(moves, (1 + _MOST_PAIRS // len(moves), 1))
            shape = len(moves), 2
            strides = 2 ** jax.random.randint(second, shape, 0, self._doublings + 1)
            alike = np.arange(len(moves))[:, None] % 2 == 0
            strides = jnp.where((moves > 0) | alike, strides[:, :1], strides[:, 1:])
            moves = jnp.vstack([moves, moves * strides])
        points = at + moves
        inside = ((points >= self._low) & (points <= self._high)).all(1)
        return points, inside & (points @ self._A.T <= self._b).all(1)


class Subsets(LocalSearch):
    """On any subsets. Neighbours are the space's best actions for scores that differ a little.

    The scores are what each entry would add, or they favour the present entries but one.
    """

    starts, patience = 4, 3

    def neighbours(self, key: jax.Array, at: jax.Array, worth: Worth, request: Request) -> Any:
        keys, size, on = jax.random.split(key, 4), len(at), at > 0.5
        flipped = jax.lax.map(
            lambda i: worth((on ^ (np.arange(size) == i)).astype(at.dtype)),
            np.arange(size),
            batch_size=min(size, 256),
        )
        gains = finite(jnp.where(on, -1, 1) * (flipped - worth(at)))
        gains /= jnp.maximum(jnp.abs(gains).max(), 1e-150)
        spread = np.append(0, np.geomspace(0.01, 1, _SOLVES // 2 - 1))[:, None]
        shaken = gains + spread * samplers.normal(keys[0], (len(spread), size))
        luck = samplers.uniform(keys[1], (2, len(spread), size))
        dropped = jax.nn.one_hot(jnp.where(on, luck[0], -1).argmax(1), size)
        added = jax.nn.one_hot(jnp.where(on, -1, luck[0] + gains / 2).argmax(1), size)
        kept = jnp.where(on, 1, -1) + (gains + luck[1]) / 4
        scores = jnp.vstack([shaken, kept + 4 * (added - dropped * (luck[1, :, :1] < 0.7))])
        if self.space.can_circle:  # Costs must stay positive.
            scores = jnp.minimum(scores, -1e-6)
        found = jax.vmap(lambda key, scores: self.space.maximise(key, scores, request)[::3])(
            jax.random.split(keys[2], _SOLVES), scores
        )
        return found[0], ~jnp.asarray(found[1])


class FrankWolfe(LocalSearch):
    """On any convex set: move towards the best point for the gradient, or towards a known one."""

    starts = 4

    def __init__(self, space: Any, pool: np.ndarray) -> None:
        """`pool` has far-flung points of the set."""
        self.space, self._pool = space, np.asarray(pool, float)
        self.description = f"approximate, by Frank-Wolfe steps from {self.starts} starts"

    def start(self, key: jax.Array, worth: Worth, request: Request) -> jax.Array:
        shares = jax.nn.softmax(2 * samplers.normal(key, (64, len(self._pool))))
        points = shares @ self._pool
        return points[values_of(worth, points).argmax()]

    def neighbours(self, key: jax.Array, at: jax.Array, worth: Worth, request: Request) -> Any:
        aim = self.space.maximise(key, finite(jax.grad(worth)(at)), request)
        ends = jnp.vstack([jnp.where(aim.failed, at, aim.action), self._pool])
        shares = 0.7 ** np.arange(32)[:, None, None]
        return (at + shares * (ends - at)).reshape(-1, len(at)), True
