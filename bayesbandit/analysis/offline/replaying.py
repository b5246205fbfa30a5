"""Replay of a learning policy on a log whose actions were chosen uniformly at random."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import chdtrc

from bayesbandit.analysis.offline.stores import read_settled
from bayesbandit.core.checks import check_count
from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import DataError, InferenceWarning, ModelError, SolverError
from bayesbandit.core.lazy import pd
from bayesbandit.live.engine import Engine
from bayesbandit.live.tables import Columns, read_batch
from bayesbandit.modeling.model import Row
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import stacked
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.policies.learner import FAILED, Learner
from bayesbandit.problem import Problem
from bayesbandit.simulation.simulate import by_name

_UNEVEN = 1e-6


def replay(
    log: Any,
    problem: Problem,
    policies: Policy | dict[str, Policy],
    *,
    action: str | None = None,
    y: Columns | None = None,
    context: Columns | None = None,
    runs: int = 20,
    seed: int = 0,
) -> "pd.DataFrame":
    """Estimate the mean reward a round of policies that learn as they go.

    The log, a DataFrame, a file, a store or an agent, must have chosen each of the problem's arms
    with equal probability. Each policy starts from the prior and chooses in each row's context.
    Where it agrees with the log it gets that outcome, and other rows are skipped. So a log of n
    rows on k arms stands for an experiment of about n / k rounds.

    The result has a row for each policy: `value`, the mean over `runs` replays; `rounds`, their
    mean length; `spread`, the standard deviation of their values; and `se`, the standard error
    that the logged rewards give `value`, were the policy's choices fixed.
    """
    if not isinstance(problem, Problem) or not problem.actions.encoding.one_arm:
        raise ModelError("replay needs a bb.Problem on bb.Arms.")
    check_count("runs", runs, 1, 10**6)
    check_count("seed", seed, 0)
    named = by_name(policies)
    for policy in named.values():
        check_policy(policy, problem)
    if (settled := read_settled(log)) is not None:
        log, outcomes = settled.frame, problem.traced.outcomes
        if not np.allclose(log["propensity"] * problem.actions.size, 1, rtol=1e-4):
            raise DataError("replay needs a log that was made by bb.Uniform(), on all the arms.")
        if "corrected_context" in log:
            raise DataError(
                "Some contexts were corrected after their decisions, and replay has one for each "
                "row. To use the corrected ones, give it the agent's history()."
            )
        if len(outcomes) > 1:
            log = log.assign(**{n: [values.get(n) for values in log["y"]] for n in outcomes})
        action, y = "action", list(outcomes) if len(outcomes) > 1 else "y"
        context = {k: v for k, v in settled.contexts.items() if k in problem.traced.contexts.specs}
        context = context or None
        if problem.traced.contexts.features:
            table = settled.table_for(problem.traced)
            action, y = "logged action", y if len(outcomes) > 1 else "logged y"
            log = table.join(log.drop(columns=table.columns, errors="ignore")).assign(
                **{action: log["action"], "logged y": log["y"]}
            )
    if action is None or y is None:
        raise DataError("Name the log's columns with action= and y=.")
    with problem.precision():
        batch, where = read_batch(problem, log, action, y, context, None)
        _check_uniform(np.bincount(batch.actions, minlength=problem.actions.size), problem)
        rows = Engine.shared(problem, next(iter(named.values()))).observed(batch, where)
        table = {}
        for name, policy in named.items():
            table[name] = _replay(problem, policy, rows, runs, seed)
    return pd.DataFrame.from_dict(table, "index").rename_axis("policy")


def _check_uniform(counts: np.ndarray, problem: Problem) -> None:
    if not counts.any():
        raise DataError("The log has no rows.")
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    if len(counts) > 1 and chdtrc(len(counts) - 1, statistic) < _UNEVEN:
        most, least = (problem.actions.labels[int(i)] for i in (counts.argmax(), counts.argmin()))
        raise DataError(
            f"replay needs uniformly random actions, but the log has {most!r} "
            f"{counts.max():,} times and {least!r} {counts.min():,} times. For "
            "such a log, use offline.evaluate."
        )


def _replay(problem: Problem, policy: Policy, rows: Row, runs: int, seed: int) -> dict[str, float]:
    learner, count = Learner(problem, policy, policy.uses_posterior), len(rows.weight)
    # The rows that match are binomial, so they all but never pass this.
    expected = count / problem.actions.size
    room = min(count, int(expected + 8 * np.sqrt(expected) + 16))

    def one_run(words: jax.Array, run: Any, rows: Row) -> Any:
        key = jax.random.fold_in(as_key(words), run)

        def step(carry: Any, numbered: tuple[jax.Array, Row]) -> Any:
            (known, t), (place, row) = carry, numbered
            first, second = jax.random.split(jax.random.fold_in(key, place + 1))
            choice = learner.choose(first, known, learner.turn(known, t, row.context))
            matched = (choice.action == row.action) & (t <= room)
            known = jax.lax.cond(
                matched,
                lambda: learner.learn(second, known, *stacked((row, choice.memo))),
                lambda: known,
            )
            return (known, t + matched), (matched, choice.failed)

        start = learner.init(jax.random.fold_in(key, 0), room), jnp.ones((), int)
        (known, _), flags = jax.lax.scan(step, start, (jnp.arange(count), rows))
        return *flags, problem.posterior.troubles(known.belief) if policy.uses_posterior else {}

    rewards = np.asarray(problem.cache.jit("rewards of", jax.vmap(problem.rewards.of))(rows), float)
    compiled, rows = jit(one_run, compiler_options=COMPILER_OPTIONS), jax.device_put(rows)
    values, lengths, influence, troubled = [], [], np.zeros(count), set()
    for run in range(runs):
        matched, failed, troubles = jax.device_get(compiled(seed_words(seed), run, rows))
        if failed.any():
            raise SolverError(FAILED)
        if not matched.any():
            raise DataError("The policy never agreed with the log, which is too short to replay.")
        values.append(rewards[matched].mean())
        lengths.append(matched.sum())
        influence += matched * (rewards - values[-1]) / lengths[-1] / runs
        troubled |= {name for name, times in troubles.items() if times}
    for name in sorted(troubled):
        warnings.warn(problem.posterior.advice[name], InferenceWarning, 3)
    spread = np.std(values, ddof=1) if runs > 1 else np.nan
    return {
        "value": float(np.mean(values)),
        "se": float(np.sqrt((influence**2).sum())),
        "spread": float(spread),
        "rounds": float(np.mean(lengths)),
    }
