"""How a rule for ending an experiment behaves, found by simulation before it is used."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.choices import leaders, random_true
from bayesbandit.core.checks import check_count, check_number
from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import InferenceWarning, ModelError, SolverError
from bayesbandit.core.lazy import xr
from bayesbandit.live.posterior import shortfalls
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import strong
from bayesbandit.policies.base import Policy, check_policy, evenly
from bayesbandit.policies.floor import Floored, check_floor
from bayesbandit.policies.learner import FAILED
from bayesbandit.policies.sampling import Uniform
from bayesbandit.problem import Problem
from bayesbandit.simulation.job import Job
from bayesbandit.simulation.loop import Loop, Run, Truth, draw_truth
from bayesbandit.simulation.simulate import MOST_ROUNDS
from bayesbandit.simulation.world import FAULTS

_MOST_RUNS = 10**7
_DRAWN_AT_ONCE = 2**21


def simulate_stopping(
    problem: Problem,
    policy: Policy | None = None,
    *,
    horizon: int,
    batch_size: int,
    probability: float | None = None,
    loss: float | None = None,
    min_rounds: int = 0,
    runs: int = 1000,
    seed: int = 0,
    truth: Callable[..., Any] | Problem | None = None,
    params: Mapping[str, Any] | None = None,
    context: Any = None,
    floor: float = 0.0,
    draws: int = 4000,
) -> "xr.Dataset":
    """Simulate an experiment on arms that is looked at after every batch, and may then stop.

    It stops when one arm's probability of being best exceeds `probability`, or its expected loss
    is under `loss`. With both, both must hold; with neither, `probability` is 0.95. That arm is
    the winner, and a false one unless it is truly better than every other.

    Parameters
    ----------
    policy
        How traffic is split; by default evenly at random. `floor` is as in `Agent`.
    horizon, batch_size, min_rounds
        The most rounds, the rounds between looks, and the rounds before a look counts.
    truth, params
        As in `simulate`. Equal arms in `params` give the rate of false alarms.
    context
        With contexts, the one in which the arms are compared, with all of the truth's columns.
    draws
        The posterior draws behind each look.

    Returns
    -------
    xarray.Dataset
        Means over the runs, each with its `_se`: `stop_rate`, `false_winner_rate`, `mean_rounds`,
        `mean_regret` (while it ran) and `mean_winner_loss` (a round, over the runs that stopped).
        `stopped_by` over `round`. `stopped`, `false_winner`, `winner`, `rounds`, `regret` and
        `winner_loss` over `run`. A run that did not stop has NaN for its winner.
    """
    if not isinstance(problem, Problem) or not problem.actions.encoding.one_arm:
        raise ModelError("simulate_stopping needs a bb.Problem on bb.Arms.")
    policy = Uniform() if policy is None else policy
    check_policy(policy, problem)
    check_count("horizon", horizon, 1, MOST_ROUNDS)
    check_count("batch_size", batch_size, 1, horizon)
    if horizon % batch_size:
        raise ModelError(f"horizon must be a whole number of batches of {batch_size}.")
    check_count("min_rounds", min_rounds, 0, horizon)
    check_count("runs", runs, 2, _MOST_RUNS)
    check_count("seed", seed, 0)
    check_count("draws", draws, 100, 10**6)
    probability = 0.95 if probability is None and loss is None else probability
    check_number("probability", 0 if probability is None else probability, 0, 1 - 1 / draws)
    check_number("loss", 0 if loss is None else loss)
    if check_floor(floor, problem, policy):
        policy = Floored(policy, floor)

    job = Job(problem, {"": policy}, horizon, runs, seed, truth, params, batch_size, endings=True)
    rule = -1.0 if probability is None else probability, np.inf if loss is None else loss
    with problem.precision():
        if context is None and job.world.source:
            raise ModelError("The truth has contexts. Give context=, to compare the arms in.")
        context = job.world.model.contexts.encode(context)
        experiment = _Experiment(job, context, draws, *rule)
        blocks = [experiment.run(first, min_rounds) for first in range(0, runs, experiment.block)]
    found = {name: np.concatenate([block[name] for block in blocks])[:runs] for name in blocks[0]}
    for name, advice in problem.posterior.advice.items():
        if troubled := int((found.pop(name) > 0).sum()):
            warnings.warn(f"In {troubled} of {runs} runs: {advice}", InferenceWarning, stacklevel=2)
    return _summary(found, problem, np.arange(batch_size, horizon + 1, batch_size))


class _Experiment:
    """The rounds of `simulate`, with a look after each batch."""

    def __init__(self, job: Job, context: Any, draws: int, probability: float, loss: float) -> None:
        self._job, self._context, self._draws, self._rule = job, context, draws, (probability, loss)
        self._loop = Loop(job.world, job.policies[""], job.layout)
        self._numbers, model = job.policies[""].numbers(), job.problem.traced
        width = draws * (model.size(model.parameters) + model.actions.size)
        self.block = max(1, min(job.layout.block, _DRAWN_AT_ONCE // width))
        self._start = jit(jax.vmap(self._traced_start, (None, 0)))
        self._batch = jit(
            jax.vmap(self._traced_batch, (0, 0, None)), compiler_options=COMPILER_OPTIONS
        )

    def run(self, first: int, min_rounds: int) -> dict[str, np.ndarray]:
        """What each run of a block reported at its last look."""
        job, numbered = self._job, np.arange(first, first + self.block, dtype=np.int32)
        truth, run = self._start(seed_words(job.seed), numbered)
        going, found = numbered < job.runs, {"regret": np.zeros(self.block)}
        for done in range(0, job.horizon, job.batch_size):
            run, look = self._batch(truth, run, done)
            look, flags = jax.device_get((look, run.flags))
            if (flags["failed"] | look.pop("undefined"))[going].any():
                raise SolverError(FAILED)
            for name, cause in FAULTS.items():
                if flags[name][going].any():
                    raise ModelError(f"In a simulated run, {cause}.")
            look["rounds"] = np.full(self.block, done + job.batch_size)
            look["stopped"] = look["stopped"] & (look["rounds"] >= min_rounds)
            look["regret"] = look["regret"] + found["regret"]
            found = {name: np.where(going, x, found.get(name, x)) for name, x in look.items()}
            if not (going := going & ~look["stopped"]).any():
                break
        return found

    def _traced_start(self, words: jax.Array, number: jax.Array) -> tuple[Truth, Run]:
        truth = draw_truth(self._job.world, self._job.world.fixed, words, number)
        return truth, strong(self._loop.start(self._numbers, truth))

    def _traced_batch(self, truth: Truth, run: Run, done: Any) -> tuple[Run, dict[str, Any]]:
        def play(run: Run, t: jax.Array) -> tuple[Run, jax.Array]:
            run, report = self._loop.step(self._numbers, truth, run, t)
            return run, report["regret"]

        size, world = self._job.batch_size, self._job.world
        run, regrets = jax.lax.scan(play, run, done + 1 + jnp.arange(size))
        t = done + size
        # Round 0's key gives the truth and the prior their first two streams.
        own = jax.random.fold_in(jax.random.fold_in(as_key(truth.words), 0), 2)
        first, second = jax.random.split(jax.random.fold_in(own, t))
        turn = self._loop.learner(self._numbers).turn(run.known, t + 1, world.shown(self._context))
        scores = turn.draws(first, self._draws)
        best = jax.vmap(lambda x: evenly(leaders(x)))(scores).mean(0)
        losses = jax.vmap(shortfalls)(scores).mean(0)
        passes = (best > self._rule[0]) & (losses < self._rule[1])
        winner = random_true(second, leaders(jnp.where(passes, -losses, -jnp.inf)))
        true = world.rewards.scores(truth.parameters, self._context, t)
        gaps = shortfalls(true)
        return run, world.problem.posterior.troubles(run.known.belief) | {
            "stopped": passes.any(),
            "winner": winner,
            "false_winner": (gaps[winner] > 0) | ((gaps == 0).sum() > 1),
            "winner_loss": gaps[winner],
            "regret": regrets.sum(),
            "undefined": jnp.isnan(best).any(),
        }


def _summary(found: dict[str, np.ndarray], problem: Problem, looks: np.ndarray) -> "xr.Dataset":
    stopped, winners = found["stopped"], np.full(len(found["stopped"]), np.nan, object)
    for run in np.flatnonzero(stopped):
        winners[run] = problem.actions.decode(found["winner"][run])
    found |= {
        "winner": winners,
        "false_winner": found["false_winner"] & stopped,
        "winner_loss": np.where(stopped, found["winner_loss"], np.nan),
    }
    samples = {
        "stop_rate": stopped,
        "false_winner_rate": found["false_winner"],
        "mean_rounds": found["rounds"],
        "mean_regret": found["regret"],
        "mean_winner_loss": found["winner_loss"][stopped],
    }
    variables: dict[str, Any] = {}
    for name, x in samples.items():
        variables[name] = x.mean(dtype=float) if len(x) else np.nan
        variables[f"{name}_se"] = (
            x.std(ddof=1, dtype=float) / len(x) ** 0.5 if len(x) > 1 else np.nan
        )
    by = np.searchsorted(np.sort(found["rounds"][stopped]), looks, "right") / len(stopped)
    variables |= {"stopped_by": ("round", by)} | {name: ("run", x) for name, x in found.items()}
    return xr.Dataset(variables, {"round": looks})
