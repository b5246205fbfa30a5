import json
from itertools import product

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from bayesbandit.analysis import bounds, plots
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.online import (
    EXP3,
    Coins,
    FollowTheLeader,
    Hedge,
    Punisher,
    leader_trap,
    play,
    stretches,
)

HEDGES = {"known": Hedge(), "anytime": Hedge(anytime=True)}
EVERY = {**HEDGES, "leader": FollowTheLeader(), "own": Hedge(rate=lambda t: 1 / t), "exp3": EXP3()}


def test_reference_values(shared):
    entry = json.loads((shared / "reference" / "values.json").read_text())["leader_and_hedge"]
    learners = {
        "ftl_regret_first_arm_on_ties": FollowTheLeader(ties="first"),
        "hedge_regret": Hedge(),
        "anytime_hedge_regret": Hedge(anytime=True),
    }
    for case in entry["cases"]:
        found = play(leader_trap(case["T"]), learners).total_regret.values[:, 0]
        assert found == pytest.approx([case[name] for name in learners], abs=entry["tolerance"])


def test_hedge_on_the_trap_matches_its_closed_form():
    # After round 1 the arm about to pay is always half a point behind.
    horizon, rate = 77, 0.3
    earned = 0.25 + (horizon - 1) / (1 + np.exp(rate / 2))
    result = play(leader_trap(horizon), Hedge(rate=rate))
    assert result.total_regret.item() == pytest.approx(38.5 - earned, abs=1e-12)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=30), elements=st.floats(0, 1)))
def test_hedge_is_under_its_bound_in_every_round_of_every_sequence(rewards):
    horizon, arms = rewards.shape
    known, anytime = play(rewards, HEDGES).cumulative_regret.values
    rounds = np.arange(1, horizon + 1)
    assert (known <= bounds.hedge(arms, rounds, tuned_for=horizon) + 1e-12).all()
    assert (anytime <= bounds.hedge(arms, rounds, anytime=True) + 1e-12).all()


@pytest.mark.parametrize("anytime", [False, True])
@pytest.mark.parametrize("adversary", [Punisher(4), Coins([0.5, 0.5, 0.4, 0.6]), None])
def test_regret_stays_under_the_bounds(adversary, anytime):
    horizon = 2000
    if adversary is None:
        adversary = np.repeat([[1, 0, 0, 0], [0, 0, 0, 1]], [700, 1300], axis=0)
    learners = {"hedge": Hedge(anytime=anytime), "exp3": EXP3(anytime=anytime)}
    result = play(adversary, learners, horizon=horizon, runs=50)
    assert result.total_regret.sel(policy="hedge").max() < bounds.hedge(4, horizon, anytime=anytime)
    against = result.regret_against.sel(policy="exp3").mean("run").max()
    assert against < bounds.exp3(4, horizon, anytime=anytime)


@pytest.mark.parametrize("arms", [2, 5])
def test_the_punisher_defeats_a_deterministic_leader(arms):
    result = play(Punisher(arms), FollowTheLeader(ties="first"), horizon=100)
    assert result.total_regret.item() == 100 * (1 - 1 / arms)


@pytest.mark.parametrize("anytime", [False, True])
def test_exp3_matches_an_enumeration_of_every_sequence_of_plays(anytime):
    rewards = np.random.default_rng(1).random((5, 3)) * [0.2, 0.6, 1]
    expected = rewards.sum(axis=0).max()
    for plays in product(range(3), repeat=5):
        losses, chance = np.zeros(3), 1.0
        for t, arm in enumerate(plays, 1):
            p = np.exp(-np.sqrt(np.log(3) / 3 * (1 / t if anytime else 2 / 5)) * losses)
            chance *= p[arm] / p.sum()
            if not chance:
                break
            losses[arm] += (1 - rewards[t - 1, arm]) * p.sum() / p[arm]
        expected -= chance * rewards[np.arange(5), plays].sum()
    last = play(rewards, EXP3(anytime=anytime), runs=40_000).isel(policy=0, round=-1)
    assert abs(last.cumulative_regret - expected) < 4 * last.cumulative_regret_se < 0.01


def test_a_table_and_a_function_agree_whatever_the_stretches(monkeypatch):
    rewards = np.random.default_rng(0).random((40, 3)).round(1)
    settings = {"horizon": 35, "runs": 4, "arms": 3, "trajectories": True}
    whole = play(rewards, EVERY, **settings)
    monkeypatch.setattr(stretches, "NUMBERS_PER_STRETCH", 100)
    xr.testing.assert_allclose(play(rewards, EVERY, **settings), whole)
    xr.testing.assert_allclose(play(lambda h: rewards[h.round - 1], EVERY, **settings), whole)
    earned = (whole.probabilities * whole.rewards).sum("arm").cumsum("round")
    regret = (whole.rewards.cumsum("round").max("arm") - earned).mean("run")
    np.testing.assert_allclose(whole.cumulative_regret, regret, atol=1e-12)
    assert len(plots.regret(whole).lines) == len(EVERY)


def test_an_adversary_sees_its_own_run_and_only_the_past():
    seen = []

    def spiteful(history):
        history.memory["calls"] = history.memory.get("calls", 0) + 1
        assert history.memory["calls"] == history.round == len(history.actions) + 1
        assert len(history.rewards) == history.round - 1 and not history.actions.flags.writeable
        seen.append(history)
        return np.arange(3) != (history.actions[-1] if history.round > 1 else 0)

    result = play(spiteful, HEDGES, arms=3, horizon=20, runs=3, trajectories=True)
    assert (result.rewards.argmin("arm").values[..., 1:] == result.action.values[..., :-1]).all()
    final = result.isel(policy=-1, run=-1)
    np.testing.assert_array_equal(seen[-1].probabilities, final.probabilities[-1])
    np.testing.assert_array_equal(seen[-1].rewards, final.rewards[:-1])


@pytest.mark.parametrize("adversary", [Coins([0.5, 0.5]), lambda history: history.rng.random(2)])
def test_random_rewards_are_shared_by_learners_but_not_by_runs_or_seeds(adversary):
    def rewards(seed):
        settings = {"arms": 2, "horizon": 30, "runs": 2, "trajectories": True}
        return play(adversary, EVERY, seed=seed, **settings).rewards.values

    first = rewards(0)
    assert (first == first[0]).all() and (first == rewards(0)).all()
    assert (first[0, 0] != first[0, 1]).any() and (first != rewards(1)).any()


def test_the_leader_breaks_ties_evenly_and_plays_no_other_arm():
    result = play([[1, 0, 1], [0, 0, 0]], FollowTheLeader(), runs=4000, trajectories=True)
    counts = np.bincount(result.action.values[0, :, 1])
    assert counts[1] == 0 and abs(counts[0] - 2000) < 4 * np.sqrt(1000)


def test_a_million_rounds_of_hedge_do_not_overflow():
    rewards = np.broadcast_to([1.0, 0.0], (10**6, 2))
    result = play(rewards, Hedge(anytime=True), trajectories=True)
    chances = result.probabilities.values
    assert (chances >= 0).all() and np.abs(chances.sum(axis=-1) - 1).max() < 1e-12
    assert (result.total_regret < bounds.hedge(2, 10**6, anytime=True)).all()


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: play([[0, 1.5]], Hedge()), DataError, r"\[0, 1\], but one is 1.5"),
        (lambda: play([[0, np.nan]], Hedge()), DataError, "finite"),
        (lambda: play([0, 1], Hedge()), DataError, r"\(rounds, arms\)"),
        (lambda: play([[0, 1]], Hedge(), horizon=2), ModelError, "only 1 rounds"),
        (lambda: play([[0, 1]], Hedge(), arms=3), ModelError, "has 2 arms"),
        (lambda: play([[0, 1]], Hedge(), runs=0), ModelError, "runs"),
        (lambda: play([[0, 1]], Hedge), ModelError, "Expected"),
        (lambda: play([[0, 1]], {}), ModelError, "at least one"),
        (lambda: play(Punisher(2), Hedge()), ModelError, "horizon"),
        (lambda: play(lambda h: [0, 1], Hedge(), horizon=2), ModelError, "arms="),
        (lambda: play(lambda h: 1, Hedge(), horizon=2, arms=2), DataError, "shape"),
        (lambda: play(lambda h: [h.round], EXP3(), horizon=2, arms=1), DataError, "round 2"),
        (lambda: play(leader_trap(3), Hedge(rate=lambda t: 2 - t)), ModelError, "rate"),
        (lambda: Hedge(rate=1, anytime=True), ModelError, "not both"),
        (lambda: FollowTheLeader(ties="last"), ModelError, "ties"),
    ],
)
def test_bad_input_is_refused(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()
