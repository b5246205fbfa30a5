"""Simulation-based calibration: is the agent's posterior the one that its model implies?"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import rankdata

from bayesbandit.analysis.diagnostics.plots import plot_ranks
from bayesbandit.analysis.diagnostics.priors import evenly
from bayesbandit.analysis.diagnostics.report import wrapped
from bayesbandit.core.checks import check_count, check_number
from bayesbandit.core.compiling import jit
from bayesbandit.core.errors import ModelError, SolverError
from bayesbandit.core.html import card
from bayesbandit.core.lazy import plt
from bayesbandit.export.labels import element_name
from bayesbandit.export.pointwise import can_simulate, likelihood_of, scaled_sites
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import stacked
from bayesbandit.policies.base import Policy, check_policy
from bayesbandit.policies.learner import FAILED, Learner
from bayesbandit.policies.sampling import Uniform
from bayesbandit.problem import Problem
from bayesbandit.simulation.world import World

DRAWS = 31
LIKELIHOOD = "log likelihood"
_MOST_SINGLE, _MOST_POOLED = 16, 512


@dataclass(frozen=True, repr=False)
class Calibration:
    """Print it for the verdict in words."""

    ranks: dict[str, np.ndarray]
    """For each test quantity and run, how many of the posterior's 31 draws lay below the truth."""
    p_values: dict[str, float]
    """For each quantity, corrected for the number of them."""
    faults: dict[str, str]
    """How each quantity that failed is wrong, worst first."""
    rounds: int
    level: float
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every quantity's ranks may be uniform."""
        return not self.faults

    @property
    def headline(self) -> str:
        """The verdict in a sentence."""
        runs = f"{len(self.ranks[LIKELIHOOD]):,} runs of {self.rounds:,} rounds"
        if self.passed:
            return f"Calibration passed: all {len(self.ranks)} quantities, over {runs}."
        return (
            f"Calibration failed: {len(self.faults)} of {len(self.ranks)} quantities, over {runs}."
        )

    def __repr__(self) -> str:
        lines = [f"  {name}: {fault}" for name, fault in self.faults.items()]
        more = [f"  and {len(lines) - 8} more"] * (len(lines) > 8)
        rate = f"A right posterior fails at most {self.level * 100:g}% of the time."
        return "\n".join([self.headline, *lines[:8], *more, wrapped(" ".join([rate, *self.notes]))])

    def _repr_html_(self) -> str:
        return card(self.headline, self.faults.items(), self.notes)

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "passed": self.passed,
            "summary": self.headline,
            "level": self.level,
            "p_values": dict(self.p_values),
            "faults": dict(self.faults),
            "notes": list(self.notes),
        }

    def plot(self) -> "plt.Figure":
        """Rank histograms of the log likelihood and of the least uniform other quantities."""
        names = sorted(self.ranks, key=lambda name: (name != LIKELIHOOD, self.p_values[name]))
        return plot_ranks({x: self.ranks[x] for x in names}, self.faults, DRAWS, self.headline)


def calibration(
    problem: Problem,
    *,
    runs: int = 200,
    rounds: int = 20,
    policy: Policy | None = None,
    seed: int = 0,
    level: float = 0.01,
) -> Calibration:
    """Draw truths from the prior, let the agent learn each, and rank it among the agent's draws.

    The ranks are uniform if the posterior is right. They are tested for elements of the parameters,
    for each site as a whole, and for the log likelihood, which exposes a posterior that ignores the
    data. A right posterior fails with probability at most `level`. `policy` collects the data, and
    by default plays at random.
    """
    check_count("runs", runs, 20)
    check_count("rounds", rounds, 1)
    check_count("seed", seed, 0)
    check_number("level", level, 1e-6, 0.5)
    policy = Uniform() if policy is None else policy
    check_policy(policy, problem)
    if not can_simulate(problem.traced):
        raise ModelError("Outcomes cannot be drawn from a model with a factor in every round.")
    rng, words = np.random.default_rng(seed), seed_words(seed)
    with problem.precision():
        one = jit(_experiment(problem, policy, rounds))
        results = [jax.device_get(one(words, run)) for run in range(runs)]
        sites, fit, failed, troubles = jax.tree.map(lambda *x: np.stack(x), *results)
        if failed.any():
            raise SolverError(FAILED)
        quantities = {LIKELIHOOD: fit} | _quantities(problem, sites)

    ranks, p_values, faults = {}, {}, {}
    for name, x in quantities.items():
        below, tied = (x[:, 1:] < x[:, :1]).sum(1), (x[:, 1:] == x[:, :1]).sum(1)
        ranks[name] = below + rng.integers(tied + 1)
        p, fault = uniformity(ranks[name])
        p_values[name] = min(1.0, p * len(quantities))
        if np.isnan(x).any():
            p_values[name], fault = 0.0, "some values are NaN"
        if p_values[name] <= level:
            faults[name] = fault
    notes = [
        f"{np.count_nonzero(n)} of the runs met {name.replace('_', ' ')}."
        for name, n in troubles.items()
        if n.any()
    ]
    if problem.half_life:
        notes.append("With a half-life the posterior forgets on purpose, so it is too wide here.")
    if problem.power != 1:
        notes.append("A power changes the width of the posterior on purpose.")
    if scaled := scaled_sites(problem.traced):
        notes.append(f"The density of {scaled[0]!r} is scaled, which changes the width on purpose.")
    faults = {name: faults[name] for name in sorted(faults, key=p_values.__getitem__)}
    return Calibration(ranks, p_values, faults, int(rounds), float(level), tuple(notes))


def uniformity(ranks: np.ndarray) -> tuple[float, str]:
    """An exact p-value for ranks from 0 to `DRAWS` being uniform, and the likeliest fault."""
    every = np.arange(DRAWS + 1)
    narrow = "the posterior is too narrow", "the posterior is too wide"
    tests = (
        (every, ("the draws lie below the truth", "the draws lie above the truth")),
        (np.abs(2 * every - DRAWS) // 2, narrow),
        (np.isin(every, (0, DRAWS)).astype(int), narrow),
    )
    tails: list[tuple[float, str]] = []
    for score, faults in tests:
        mass, total = _sum_of(tuple(score), len(ranks)), score[ranks].sum()
        tails += zip((mass[total:].sum(), mass[: total + 1].sum()), faults, strict=True)
    p = min(tail for tail, _ in tails)
    # A shift also crowds one end, so it is named first.
    fault = next(fault for tail, fault in tails if tail <= max(p, 1e-7))
    return min(1.0, len(tails) * float(p)), fault


@cache
def _sum_of(scores: tuple[int, ...], count: int) -> np.ndarray:
    """The distribution of the sum of `count` scores drawn evenly from some."""
    length = max(scores) * count + 1
    spectrum = np.fft.rfft(np.bincount(scores) / len(scores), length) ** count
    return np.maximum(np.fft.irfft(spectrum, length), 0)


def _experiment(problem: Problem, policy: Policy, rounds: int) -> Any:
    """One run, as a traced function. In each result, the truth comes before the draws."""
    model, learner, likelihood = problem.traced, Learner(problem, policy), likelihood_of(problem)
    world = World(problem, None, None) if model.fixed_factors else None

    def run(words: jax.Array, number: Any) -> Any:
        keys = jax.random.split(jax.random.fold_in(as_key(words), number), 4)
        truth = world.draw_parameters(keys[0], {}) if world else model.draw_parameters(keys[0])

        def play(known: Any, t: jax.Array) -> Any:
            own = jax.random.split(jax.random.fold_in(keys[1], t), 4)
            context = model.contexts.draw(own[0])
            request = problem.actions.encoding.draw_request(jax.random.fold_in(own[0], 1))
            choice = learner.choose(own[1], known, learner.turn(known, t, context, request))
            row = model.draw_round(own[2], truth, Given(choice.action, context))
            return learner.learn(own[3], known, *stacked((row, choice.memo))), (row, choice.failed)

        start = learner.init(keys[2], rounds)
        known, (rows, failed) = jax.lax.scan(play, start, jnp.arange(1, rounds + 1))
        draws = problem.posterior.joint_draws(keys[3], known.belief, DRAWS)
        pool = {name: jnp.concatenate([truth[name][None], draws[name]]) for name in truth}
        sites = {
            name: x.reshape(len(x), -1)[:, evenly(x[0].size, _MOST_POOLED)]
            for name, x in pool.items()
        }
        fit = likelihood.pointwise(pool, rows).sum(1)
        return sites, fit, failed.any(), problem.posterior.troubles(known.belief)

    return run


def _quantities(problem: Problem, sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Functions of the parameters, each shaped (runs, the truth and the draws)."""
    quantities = {}
    for name in problem.traced.parameters:
        x, places = sites[name], evenly(problem.traced.size([name]), _MOST_POOLED)
        for i in evenly(len(places), _MOST_SINGLE):
            quantities[element_name(problem, name, places[i])] = x[..., i]
        if len(places) > 1:
            centred = rankdata(x, axis=1) - (DRAWS + 2) / 2
            quantities[f"{name}, overall level"] = centred.sum(2)
            quantities[f"{name}, distance from centre"] = np.square(centred).sum(2)
    return quantities
