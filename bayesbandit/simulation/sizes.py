"""How many runs to simulate at once, and how much memory a job needs."""

import jax

from bayesbandit.core.errors import ModelError
from bayesbandit.problem import MOST_BYTES, Problem
from bayesbandit.simulation.loop import Layout

NUMBERS_PER_BLOCK = 2**19
"""Blocks shrink as runs grow, to stay in cache and to waste little on the last, unfilled block."""
HOST_NUMBERS = 2**23
"""Each round of a block that is solved on the host pays for one call out of compiled code."""
SEARCHES_PER_BLOCK = 4
"""A search works on many actions at once already, and each waits for the slowest in its block."""
ACCELERATOR_NUMBERS = 2**26
ACCELERATOR_RUNS = 2**13


def runs_per_block(problem: Problem, layout: Layout) -> int:
    """A power of two. It does not depend on the runs or the workers, and so neither do results."""
    numbers, most = NUMBERS_PER_BLOCK, problem.actions.runs_per_block
    most = min(most, SEARCHES_PER_BLOCK) if problem.rewards.search else most
    # Sampled posteriors and solvers on the host take a block's runs one after another.
    if problem.posterior.cheap and problem.actions.solved_on_host:
        numbers = HOST_NUMBERS
    elif problem.posterior.cheap and jax.default_backend() != "cpu":
        numbers, most = ACCELERATOR_NUMBERS, ACCELERATOR_RUNS
    return min(most, 2 ** max(0, (numbers // _numbers_per_run(problem, layout)).bit_length() - 1))


def block_bytes(problem: Problem, layout: Layout) -> int:
    """Roughly the memory that a block works in."""
    return problem.dtype.itemsize * layout.block * _numbers_per_run(problem, layout)


def result_bytes(problem: Problem, layout: Layout, horizon: int, runs: int) -> int:
    """Roughly the memory that one policy's results take."""
    action = problem.traced.example.action.nbytes
    per_run = 16 + layout.endings * (16 + action) + layout.trajectories * horizon * (8 + action)
    return 16 * (2 + problem.actions.outcome_is_cost) * horizon + runs * per_run


def check_fit(problem: Problem, layout: Layout, horizon: int, runs: int, policies: int) -> None:
    """Refuse a job that would run out of memory."""
    if (needed := block_bytes(problem, layout)) > MOST_BYTES:
        ways = ["a smaller batch_size and delay"] * (layout.batch_size + layout.delay > 1)
        if problem.posterior.keeps_rows:
            ways += ["a shorter horizon", "fewer particles", "a model with an exact posterior"]
        raise _too_large("One run", needed, ways or ["fewer parameters"])
    # The Dataset is a copy of the tallies.
    if (needed := 2 * policies * result_bytes(problem, layout, horizon, runs)) > MOST_BYTES:
        ways = [f"{name}=False" for name in ("trajectories", "endings") if getattr(layout, name)]
        ways += ["fewer runs", "a shorter horizon", *["fewer policies a call"] * (policies > 1)]
        raise _too_large("The results", needed, ways)


def _too_large(what: str, needed: int, ways: list[str]) -> ModelError:
    return ModelError(
        f"{what} would need about {needed / 2**30:,.0f} GB, over the limit of "
        f"{MOST_BYTES // 2**30} GB. Use {', or '.join(ways)}."
    )


def _numbers_per_run(problem: Problem, layout: Layout) -> int:
    model = problem.traced
    waiting = (layout.batch_size + layout.delay - 1) * 2 * model.size(model.outcomes)
    return max(problem.posterior.footprint(layout.rows), 8 * problem.actions.size) + waiting
