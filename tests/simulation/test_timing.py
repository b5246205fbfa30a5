"""`batch_size` and `delay`, against plain loops."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb

HORIZON = 40
PRIOR = np.array([2.0, 1.83, 1.67, 1.52])


def believed(arm):
    mean = numpyro.sample("mean", dist.Normal(PRIOR, 1))
    numpyro.sample("y", dist.Normal(mean[arm], 1.5))


def outcome(arm, t):
    return 8 * jnp.sin(1.7 * t + 2.3 * arm) - 0.53 * t


def scripted(arm, t):
    """Outcomes that tell every round and arm apart, with noise too small to change a choice."""
    numpyro.sample("y", dist.Normal(outcome(arm, t), 1e-9))


def plain_greedy(batch_size, delay, half_life):
    played, means, table = [], PRIOR, np.asarray(outcome(np.c_[:4], np.arange(HORIZON + 1)))
    for t in range(1, HORIZON + 1):
        played.append(int(means.argmax()))
        if t % batch_size == 0:
            arms = np.array(played[: max(0, t - delay)], int)
            rounds = 1 + np.arange(len(arms))
            weights = 0.5 ** ((len(arms) - rounds) / half_life) / 1.5**2
            total = np.bincount(arms, weights * table[arms, rounds], 4)
            means = (PRIOR + total) / (1 + np.bincount(arms, weights, 4))
    return played, means.argmax()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch_size", "delay", "half_life"),
    [(1, 3, np.inf), (3, 0, np.inf), (3, 4, 5), (2, 10**9, np.inf)],
)
def test_outcomes_arrive_when_a_plain_loop_says(batch_size, delay, half_life):
    result = bb.simulate(
        bb.Problem(believed, bb.Arms(4), half_life=half_life),
        bb.Greedy(),
        horizon=HORIZON,
        runs=2,
        truth=scripted,
        batch_size=batch_size,
        delay=delay,
        trajectories=True,
        endings=True,
    )
    played, favourite = plain_greedy(batch_size, delay, half_life)
    assert result["action"].values[0].tolist() == [played] * 2
    assert result["final_action"].values[0].tolist() == [favourite] * 2
    # The script is sharp enough to show a slip of one round.
    assert played != plain_greedy(batch_size, min(delay, 30) - 1 if delay else 1, half_life)[0]


class Ledger(bb.Policy):
    """Plays the sum of the rewards that it has been told, weighted by their order, modulo 4."""

    uses_posterior = False

    def init(self, problem):
        return jnp.zeros(2)

    def choose(self, key, state, turn):
        return jnp.floor(state[1]).astype(int) % 4

    def update(self, state, feedback):
        return state + jnp.array([1, (1 + state[0]) * feedback.reward])


@pytest.mark.slow
def test_a_policys_own_memory_gets_each_outcome_once_in_order():
    problem = bb.Problem(believed, bb.Arms(4))
    settings = {"batch_size": 3, "delay": 4, "trajectories": True}
    result = bb.simulate(problem, Ledger(), horizon=HORIZON, runs=1, truth=scripted, **settings)
    played, table = [], np.asarray(outcome(np.c_[:4], np.arange(HORIZON + 1)))
    for t in range(HORIZON):
        known = played[: max(0, t // 3 * 3 - 4)]
        played.append(int(sum(s * table[arm, s] for s, arm in enumerate(known, 1)) // 1 % 4))
    assert result["action"].values[0, 0].tolist() == played


@pytest.mark.slow
def test_thompsons_regret_with_late_batches_matches_numpy():
    runs, rng = 4000, np.random.default_rng(0)
    theta, counts = rng.random((runs, 3)), np.ones((2, runs, 3))
    every, regret, waiting = np.arange(runs), np.zeros(runs), []
    for t in range(1, HORIZON + 1):
        arm = rng.beta(*counts).argmax(1)
        regret += theta.max(1) - theta[every, arm]
        waiting.append((t, arm, (rng.random(runs) >= theta[every, arm]).astype(int)))
        while t % 5 == 0 and waiting and waiting[0][0] <= t - 7:
            _, old, failed = waiting.pop(0)
            counts[failed, every, old] += 1

    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
    result = bb.simulate(problem, bb.Thompson(), horizon=HORIZON, runs=runs, batch_size=5, delay=7)
    total = result["total_regret"].values[0]
    assert abs(total.mean() - regret.mean()) < 4 * np.sqrt((total.var() + regret.var()) / runs)


def test_neutral_settings_give_the_plain_results():
    model, arms, size = bb.models.beta_bernoulli(3), bb.Arms(3), {"horizon": 30, "runs": 20}
    plain = bb.simulate(bb.Problem(model, arms), bb.Thompson(), **size)
    forever = bb.Problem(model, arms, half_life=np.inf)
    assert bb.simulate(forever, bb.Thompson(), batch_size=1, delay=0, **size).identical(plain)
