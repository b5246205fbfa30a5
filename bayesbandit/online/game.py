"""Learners against an adversary, over many runs at once."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.core.checks import check_count
from bayesbandit.core.lazy import xr
from bayesbandit.online.adversaries import Adversary, History, Table, as_adversary
from bayesbandit.online.arguments import named
from bayesbandit.online.experts import OnlineLearner
from bayesbandit.online.stretches import stretches
from bayesbandit.simulation.results import RegretRecord, Totals, to_dataset

Stretches = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]
"""Probabilities, plays and rewards, with rounds first and then runs."""


def play(
    adversary: ArrayLike | Adversary | Callable[[History], ArrayLike],
    learners: OnlineLearner | Mapping[str, OnlineLearner],
    *,
    horizon: int | None = None,
    runs: int = 1,
    seed: int = 0,
    arms: int | None = None,
    trajectories: bool = False,
) -> "xr.Dataset":
    """Run one learner, or a dict of them by name, against rewards in [0, 1].

    `adversary` is a table of shape (rounds, arms), `Coins`, `Punisher`, or a function from a
    `History` to every arm's reward, which needs `arms`. Only a table implies a `horizon`.

    The result has the form of `simulate`'s. Cumulative regret is the best arm's total so far
    less what the learner's probabilities earned. `regret_against` has each arm in the best one's
    place. With `trajectories`, it also holds each round's `action`, `probabilities` and `rewards`.

    >>> from bayesbandit.online import FollowTheLeader, leader_trap
    >>> play(leader_trap(100), FollowTheLeader(ties="first")).total_regret.item()
    49.5
    """
    entrants = named(learners, OnlineLearner, "FollowTheLeader(), Hedge() or EXP3()")
    runs, seed = check_count("runs", runs, 1), check_count("seed", seed, 0)
    opponent, horizon = as_adversary(adversary, arms, horizon)
    tallies = {}
    for name, learner in entrants.items():
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(1,)))
        if learner.sees_all and isinstance(opponent, Table):
            record = _in_bulk(learner, opponent, horizon, runs, rng)
        else:
            record = _round_by_round(learner, opponent, horizon, runs, rng, seed)
        tallies[name] = _tally(record, runs, opponent.arms, trajectories)
    dims = {
        "regret_against": ("arm",),
        "action": ("round",),
        "probabilities": ("round", "arm"),
        "rewards": ("round", "arm"),
    }
    result = to_dataset(tallies, {"horizon": horizon, "runs": runs, "seed": seed}, dims)
    return result.assign_coords(arm=np.arange(opponent.arms))


def _round_by_round(
    learner: OnlineLearner,
    adversary: Adversary,
    horizon: int,
    runs: int,
    rng: np.random.Generator,
    seed: int,
) -> Stretches:
    move = adversary.start(runs, horizon, seed)
    totals, last = np.zeros((runs, adversary.arms)), np.zeros(runs, int)
    for rounds in stretches(horizon, totals.size):
        chances, rewards = np.empty((2, len(rounds), *totals.shape))
        plays, uniforms = np.empty((len(rounds), runs), int), rng.random((len(rounds), runs))
        for row, t in enumerate(rounds):
            chances[row] = now = learner.probabilities(totals, t, horizon)
            rewards[row] = paid = move(t, now, last)
            plays[row] = last = _draw(now, uniforms[row])
            totals += learner.credit(now, last, paid)
        yield chances, plays, rewards


def _in_bulk(
    learner: OnlineLearner, table: Table, horizon: int, runs: int, rng: np.random.Generator
) -> Stretches:
    """The same without a loop, for totals that are known in advance and shared by all runs."""
    totals = np.vstack([np.zeros(table.arms), table.rewards[: horizon - 1].cumsum(axis=0)])
    for rounds in stretches(horizon, runs * table.arms):
        t = np.arange(rounds.start, rounds.stop)
        chances = learner.probabilities(totals[t - 1], t[:, None], horizon)[:, None]
        yield chances, _draw(chances, rng.random((len(t), runs))), table.rewards[t - 1, None]


def _draw(chances: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Invert the distribution function, never landing on an arm of chance zero."""
    reach = chances.cumsum(axis=-1)
    return (reach <= uniforms[..., None] * reach[..., -1:]).sum(axis=-1)


def _tally(record: Stretches, runs: int, arms: int, trajectories: bool) -> Totals:
    kept, behind = RegretRecord(runs, trajectories), np.zeros((1, 1, arms))
    for chances, plays, rewards in record:
        missed = rewards - (chances * rewards).sum(axis=-1, keepdims=True)
        before = np.broadcast_to(behind[-1:], (1, *missed.shape[1:]))
        behind = np.concatenate([before, missed]).cumsum(axis=0)
        regret = np.diff(behind.max(axis=-1), axis=0)
        kept.add(regret, action=plays, probabilities=chances, rewards=rewards)
    return kept.tally(regret_against=np.broadcast_to(behind[-1], (runs, arms)))
