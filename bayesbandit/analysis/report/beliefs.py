"""What the posterior says of each action, averaged over the contexts that were seen."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import leaders
from bayesbandit.actions.encodings import Encoding
from bayesbandit.analysis.report.traffic import Traffic
from bayesbandit.core.lazy import pd
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.modeling.rewards.limits import excesses
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import joined
from bayesbandit.policies.base import evenly

_NUMBERS, _NUMBERS_AT_ONCE, _FEWEST_DRAWS, _MOST_DRAWS = 2**24, 2**21, 1000, 2**15
_ENDS = [0.025, 0.975]


def beliefs(agent: Agent, traffic: Traffic, labels: list[Any], control: int) -> "pd.DataFrame":
    """For each label: its reward, its lift over the control, and how it stands to the best."""
    problem = agent.problem
    in_play = np.array([label not in agent.retired for label in labels])
    rivals = _rivals(problem.actions.encoding, labels)
    rewards, best, loss, kept = _draws(agent, traffic, labels, rivals & in_play)
    lifts = rewards - rewards[:, [control]]
    table = pd.DataFrame({"probability_best": best.mean(0), "expected_loss": loss.mean(0)})
    table["compared"], table["within_limits"] = rivals[control % len(rivals)], kept.mean(0)
    for name, draws in (("", rewards), ("lift_", lifts)):
        table[f"{name}mean"] = draws.mean(0)
        table[[f"{name}lower", f"{name}upper"]] = np.quantile(draws, _ENDS, 0).T
    if problem.actions.encoding.one_arm and not problem.traced.contexts:  # These may be exact.
        table[["mean", "lower", "upper"]] = agent.posterior.rewards().drop(columns="std").to_numpy()
        table["lift_mean"] = table["mean"] - table["mean"][control]
    table["expected_loss"] = table["expected_loss"].where(in_play)
    return table


def _rivals(encoding: Encoding, labels: list[Any]) -> np.ndarray:
    """For each pair of actions, whether one decision can choose between them.

    One row stands for all if they are equal.
    """
    if not encoding.brings_trips:
        return np.ones((1, len(labels)), bool)
    ends = np.array([encoding.mask_of(route, ()) for route in labels])
    return (ends[:, None] == ends).all(2)


def _draws(agent: Agent, traffic: Traffic, labels: list[Any], rivals: np.ndarray) -> Any:
    """By draw and action: its reward, whether it is best, its loss, and whether it keeps limits."""
    problem, model, rng = agent.problem, agent.problem.traced, np.random.default_rng(0)
    recorded, weights, sampled = traffic.contexts()
    limits = agent.policy.held_to()

    def some(
        key: jax.Array, belief: Any, contexts: Any, actions: Any, playing: Any, shares: Any
    ) -> Any:
        def one(draw: Any) -> Any:
            def row(context: Any, _: Any) -> Any:
                scores = problem.rewards.scores(draw[0], context, 1, actions)
                offered = jnp.where(playing, scores, -jnp.inf)
                best = jax.vmap(lambda x: evenly(leaders(x)))(offered).max(0)
                kept = jnp.ones(len(scores))
                if limits:
                    over = excesses(problem.rewards, limits, draw[0], context, 1, actions)
                    kept = (over <= 0).all(0)
                return jnp.stack([scores, best, offered.max(1) - scores, kept])

            if model.contexts.sparse:  # Vectorised, each row would copy the arms' weights.
                rows = jax.lax.map(lambda x: row(x, None), contexts)
            else:
                rows = jax.vmap(row)(contexts, draw[1])
            return jnp.tensordot(draw[1], rows, 1)

        return jax.lax.map(one, (problem.posterior.draws(key, belief, len(shares)), shares))

    with problem.precision():
        contexts, encoding = None, problem.actions.encoding
        if model.contexts and recorded:
            rows = [model.contexts.restore(x)[0] for x in recorded]
            contexts = jax.tree.map(lambda *x: np.stack(x), *rows)
        elif model.contexts:  # There has been no traffic.
            contexts = model.contexts.examples
            weights = np.ones(len(jax.tree.leaves(contexts)[0]))
        else:
            weights, sampled = np.ones(1), False
        kept = labels if encoding.one_arm else [traffic.actions[label] for label in labels]
        actions = np.array([*map(problem.actions.encode, kept)])
        count = np.clip(_NUMBERS // (len(weights) * len(labels)), _FEWEST_DRAWS, _MOST_DRAWS)
        size = int(np.clip(_NUMBERS_AT_ONCE // model.size(model.parameters), 1, _FEWEST_DRAWS))
        belief = inspection.now_of(agent).known.belief
        compiled, parts = problem.cache.jit(("report", limits), some), []
        for key in jax.random.split(as_key(seed_words(0)), -(-count // size)):
            # Where the contexts are a sample, a Bayesian bootstrap adds its error to the intervals.
            shape = size, len(weights)
            shares = weights * (rng.exponential(size=shape) if sampled else np.ones(shape))
            shares /= shares.sum(1, keepdims=True)
            parts.append(compiled(key, belief, contexts, actions, rivals, shares))
        return np.moveaxis(joined(parts, count), 1, 0)
