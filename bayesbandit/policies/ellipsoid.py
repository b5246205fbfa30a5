"""Maximise the highest reward over a set of plausible scores, which is convex in the action."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from bayesbandit.actions.choices import Choice, leaders, random_true
from bayesbandit.inference.gaussian import NormalScores
from bayesbandit.inference.scores import ScoreLaw
from bayesbandit.numerics import samplers
from bayesbandit.numerics.trees import either
from bayesbandit.policies.turn import Turn

STARTS = 4
ALTERNATIONS = 4
ASCENT_STEPS = 40

Favour = Callable[[jax.Array], jax.Array]
"""From an action, as floats, to the scores in the set under which it is worth most."""


def is_log_normal(law: ScoreLaw) -> bool:
    """Whether each score is a multiple of the exponential of a normal variable."""
    return isinstance(law, NormalScores) and not law.form.linear


def end_of_interval(law: ScoreLaw, radius: Any, upper: bool = True) -> jax.Array:
    """Each score's quantile at the level where a normal is `radius` deviations from its mean."""
    if isinstance(law, NormalScores) and law.form.linear:
        return law.mean() + (radius if upper else -radius) * law.std()
    tail = ndtr(-radius)
    limits = jnp.finfo(tail.dtype)
    return law.upper(jnp.maximum(tail, limits.tiny) if upper else 1 - jnp.maximum(tail, limits.eps))


def best_on_ellipsoid(key: jax.Array, turn: Turn, radius: Any, in_logs: bool = False) -> Choice:
    """The set is the ellipsoid of the scores' mean and covariance.

    With `in_logs`, and log-normal scores, it is that of their logarithms.
    """
    first, second, third = jax.random.split(key, 3)
    law = turn.law(first)
    if in_logs and isinstance(law, NormalScores) and is_log_normal(law):
        return _best_in_logs(second, third, turn, law, radius)
    mean = law.mean()

    def favour(x: jax.Array) -> jax.Array:
        pull = law.covariance_with(x)
        variance = pull @ x
        return mean + jnp.where(variance > 0, radius * pull * jax.lax.rsqrt(variance), 0)

    jitter = samplers.normal(third, (STARTS, len(mean))).at[0].set(0)
    return _search(second, turn, favour, mean + radius * law.std() * jitter)


def best_in_box(key: jax.Array, turn: Turn, radius: Any) -> Choice:
    """The set is a product of intervals. A negative entry of the action takes the lower end."""
    first, second, third = jax.random.split(key, 3)
    law = turn.law(first)
    low, high = end_of_interval(law, radius, upper=False), end_of_interval(law, radius)
    corners = (samplers.uniform(third, (STARTS, len(low))) < 0.5).at[0].set(True)
    return _search(
        second, turn, lambda x: jnp.where(x < 0, low, high), jnp.where(corners, high, low)
    )


def _best_in_logs(
    key: jax.Array, other: jax.Array, turn: Turn, law: NormalScores, radius: Any
) -> Choice:
    posterior, state = law.posterior, law.state

    def scores_at(noise: jax.Array) -> jax.Array:
        return law.score(posterior.mean(state) + posterior.colour(state, noise))

    def favour(x: jax.Array) -> jax.Array:
        point = _climb_ball(lambda z: scores_at(radius * z) @ x, posterior.size)
        return scores_at(radius * point)

    drawn = jax.vmap(scores_at)(samplers.normal(other, (STARTS, posterior.size)).at[0].set(0))
    return _search(key, turn, favour, drawn.at[1].set(end_of_interval(law, radius)))


def _climb_ball(worth: Callable[[jax.Array], jax.Array], size: int) -> jax.Array:
    """The best point of the unit ball, by projected gradient steps. A total of delays is convex."""

    def unit(z: jax.Array, floor: Any) -> jax.Array:
        return z / jnp.maximum(jnp.linalg.norm(z), floor)

    def step(_: Any, carry: Any) -> Any:
        (z, value, slope), length = carry
        trial = unit(z + length * unit(slope, jnp.finfo(z.dtype).tiny), 1)
        new = trial, *jax.value_and_grad(worth)(trial)
        better = new[1] > value
        kept = either(better, new, (z, value, slope))
        return kept, length * jnp.where(better, 1.3, 0.4)

    centre = jnp.zeros(size)
    start = (centre, *jax.value_and_grad(worth)(centre)), jnp.ones(())
    return jax.lax.fori_loop(0, ASCENT_STEPS, step, start)[0][0]


def _search(key: jax.Array, turn: Turn, favour: Favour, starts: jax.Array) -> Choice:
    """Exact where the actions can be listed. Otherwise, from each of the scores in `starts`,
    alternate the best action for the scores with the best scores for the action."""

    def most_hopeful(action: jax.Array) -> tuple[jax.Array, jax.Array]:
        scores = favour(action.astype(float))
        return scores, scores @ action.astype(float)

    if (candidates := turn.actions.candidates()) is not None:
        listed = jnp.asarray(candidates)
        worth = jax.vmap(most_hopeful)(listed)[1]
        return Choice(
            listed[random_true(key, leaders(worth))], turn.warm, failed=jnp.isnan(worth).any()
        )

    def climb(warm: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        key, scores = inputs

        def step(carry: tuple[Any, jax.Array], _: None) -> tuple[Any, tuple[Choice, jax.Array]]:
            choice = turn.actions.maximise(key, carry[1], turn.request._replace(warm=carry[0]))
            scores, worth = most_hopeful(choice.action)
            return (choice.warm, scores), (choice._replace(warm=()), worth)

        (warm, _), visited = jax.lax.scan(step, (warm, scores), length=ALTERNATIONS)
        return warm, visited

    warm, (visited, worth) = jax.lax.scan(climb, turn.warm, (jax.random.split(key, STARTS), starts))
    action = visited.action.reshape(worth.size, -1)[worth.argmax()]
    return Choice(action, warm, jnp.any(visited.clipped), jnp.any(visited.failed))
