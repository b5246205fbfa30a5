"""UCB1, KL-UCB, the decaying schedule, EXP3 and OSSB."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import bayesbandit as bb
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.sums import KahanSum
from bayesbandit.policies.counts import Counts
from bayesbandit.policies.ossb import State

KEY = as_key(seed_words(0))
COINS = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3))
MEANS = [0.8, 0.4, 0.3]
FEATURES = [[1, 0], [0, 1], [0.98, 0.04]]
LINEAR = bb.Problem(bb.models.gaussian_linear(2, features=FEATURES, noise=0.1), bb.Arms(3))
POLICIES = [bb.UCB1(), bb.KLUCB(), bb.DecayingEpsilon(0.4), bb.EXP3(), bb.OSSB()]


def counts(pulls, rewards):
    return Counts(jnp.array(pulls), KahanSum(jnp.array(rewards, float), jnp.zeros(len(pulls))))


def turn(t, available=None, problem=COINS):
    return bb.Turn(problem, (), t, None, None if available is None else jnp.array(available))


def feedback(arm, reward, memo):
    return bb.Feedback(jnp.array(arm), None, jnp.array(reward, float), jnp.array(memo, float))


def kl(p, q):
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def test_indices_follow_their_formulas():
    state, log = counts([40, 9, 0], [30, 2, 0]), np.log(50)
    expected = [0.75 + np.sqrt(2 * log / 40), 2 / 9 + np.sqrt(2 * log / 9), np.inf]
    np.testing.assert_allclose(bb.UCB1().index(KEY, state, turn(50)), expected, rtol=1e-5)
    level = log + 3 * np.log(log)
    expected = [
        optimize.brentq(lambda q, p=p, n=n: n * kl(p, q) - level, p, 1 - 1e-9)
        for p, n in ((0.75, 40), (2 / 9, 9))
    ]
    np.testing.assert_allclose(bb.KLUCB(3).index(KEY, state, turn(50)), [*expected, np.inf], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_choices_follow_the_stated_probabilities(policy):
    learnt = start = policy.init(COINS)
    for arm, reward in [(0, 1), (1, 0), (2, 1), (0, 1), (2, 0)]:
        learnt = jax.jit(policy.update)(learnt, feedback(arm, reward, 0.1))

    @jax.jit
    def survey(state, t, available):
        now, keys = turn(t, available), jax.random.split(KEY, 4000)
        plays = jax.vmap(lambda key: policy.choose(key, state, now).action)(keys)
        return jnp.bincount(plays, length=3) / len(keys), policy.probabilities(KEY, state, now)

    np.testing.assert_allclose(survey(start, 1, np.ones(3, bool))[1], 1 / 3, rtol=1e-6)
    for state, t in ((start, 1), (learnt, 300)):
        for available in np.array([[1, 1, 1], [0, 1, 1]], bool):
            shares, chances = map(np.asarray, survey(state, t, available))
            assert not chances[~available].any()
            assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / 4000)).all()


@pytest.mark.slow
def test_regret_stays_under_each_upper_bound():
    policies = dict(zip(["ucb1", "kl", "schedule", "exp3", "ossb"], POLICIES, strict=True))
    result = bb.simulate(COINS, policies, horizon=3000, runs=128, params={"theta": MEANS})
    rounds, regret = result["round"].values, result["cumulative_regret"].to_pandas().T
    assert (regret["ucb1"] <= bb.bounds.ucb1(MEANS, rounds)).all()
    assert (regret["exp3"] <= bb.bounds.exp3(3, rounds, anytime=True)).all()
    # While every round explores, this bound is the expectation itself.
    error = result["cumulative_regret_se"].sel(policy="schedule").values
    assert (regret["schedule"] <= bb.bounds.epsilon_schedule(MEANS, 0.4, rounds) + 4 * error).all()
    exploring = np.minimum(1, 18 / 0.16 / rounds).sum() * 0.3
    assert regret["schedule"].iloc[-1] == pytest.approx(exploring, abs=4 * error[-1])
    assert regret[["kl", "ossb"]].iloc[-1].max() < regret["ucb1"].iloc[-1]


@pytest.mark.slow
def test_ucb1_matches_the_reference_simulations(reference):
    for case in reference["values"]["ucb1_bound"]["cases"][:2]:
        size = {"horizon": case["T"], "runs": 128, "params": {"theta": case["means"]}}
        total = bb.simulate(COINS, bb.UCB1(), **size)["total_regret"][0].to_pandas()
        error = np.hypot(total.sem(), case["simulated_se"])
        assert total.mean() == pytest.approx(case["simulated_regret"], abs=4 * error)


def test_exp3_weighs_a_late_reward_by_its_own_probability():
    policy = bb.EXP3(rate=0.5)
    state = policy.update(policy.init(COINS), feedback(1, 0.25, 0.2))
    expected = special.softmax(0.5 * np.array([1, 1 - 0.75 / 0.2, 1]))
    np.testing.assert_allclose(policy.probabilities(KEY, state, turn(9)), expected, rtol=1e-5)
    np.testing.assert_array_equal(policy.update(state, feedback(0, 0, np.nan)), state)
    choice = policy.choose(KEY, state, turn(9))
    assert choice.memo == pytest.approx(expected[choice.action], rel=1e-5)


@given(st.lists(st.floats(-1e30, 0), min_size=3, max_size=3), st.integers(0, 2), st.floats(0, 9))
def test_exp3_gives_a_distribution_whatever_its_totals(totals, absent, rate):
    now = turn(10**6, np.arange(3) != absent)
    chances = np.asarray(bb.EXP3(rate=rate).probabilities(KEY, jnp.array(totals), now))
    assert (chances >= 0).all()
    assert chances.sum() == pytest.approx(1)
    assert chances[absent] == 0


@pytest.mark.parametrize(
    ("pulls", "means", "explored", "expected"),
    [
        ([900, 60, 40], [0.8, 0.4, 0.3], 0, [1, 0, 0]),  # About 19 and 12 are needed.
        ([900, 14, 11], [0.8, 0.4, 0.3], 0, [0, 1, 0]),  # Furthest behind, not least pulled.
        ([900, 14, 11], [0.8, 0.4, 0.3], 200, [0, 0, 1]),  # Forced.
        ([900, 1, 1], [1.0, 0.0, 0.0], 0, [0, 0.5, 0.5]),  # A perfect leader still has rivals.
        ([101, 51, 99], [0.5, 0.5, 0.0], 0, [0, 1, 0]),  # The least pulled of tied leaders.
    ],
)
def test_ossb_follows_its_rules(pulls, means, explored, expected):
    state = State(counts(pulls, np.multiply(pulls, means)), jnp.array(explored), ())
    np.testing.assert_allclose(bb.OSSB().probabilities(KEY, state, turn(1000)), expected)


def test_ossb_with_features_explores_at_the_graves_lai_rates():
    policy = bb.OSSB(features=FEATURES, variance=0.01)
    state, update = policy.init(LINEAR), jax.jit(policy.update)
    for arm in (0, 1, 2):
        state = update(state, feedback(arm, FEATURES[arm][0], np.nan))
    np.testing.assert_allclose(state.solved.rates, [0, 0.08, 0], atol=1e-5)
    assert policy.probabilities(KEY, state, turn(100, problem=LINEAR))[0] == 1
    assert policy.probabilities(KEY, state, turn(10**7, problem=LINEAR))[1] == 1


def priced(prices):
    def model(arm):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([2]))
        sold = numpyro.sample("y", dist.Binomial(4, theta[arm]))
        numpyro.deterministic("reward", jnp.array(prices)[arm] * sold)

    return bb.Problem(model, bb.Arms(["low", "high"]))


@pytest.mark.slow
def test_the_reward_counts_and_not_the_outcome():
    with pytest.raises(bb.ModelError, match=r"'high' can be 1\.2"):
        bb.Agent(priced([0.25, 0.3]), bb.UCB1())
    agent = bb.Agent(priced([0.1, 0.25]), bb.UCB1(), seed=0)
    agent.update("low", 4)
    assert agent.select().action == "high"  # Untried.
    agent.update("high", 2)
    assert {decision.action for decision in agent.select_many(20)} == {"high"}


def test_other_problems_are_refused():
    bridge, features = bb.models.binomial_bridge(2), bb.models.logistic(np.eye(2))
    others = {
        "needs bb.Arms": bb.Problem(bb.models.lognormal_delays(bridge), bridge),
        "contexts": bb.Problem(features, bb.Arms(2), contexts=np.eye(2)),
        "half_life": bb.Problem(bb.models.beta_bernoulli(3), bb.Arms(3), half_life=9),
        "not bounded": LINEAR,
    }
    for reason, problem in others.items():
        for policy in POLICIES:
            with pytest.raises(bb.ModelError, match=reason):
                bb.Agent(problem, policy)
    with pytest.raises(bb.ModelError, match="not linear"):
        bb.Agent(LINEAR, bb.OSSB(features=[[1, 0], [0, 1], [1, 1]], variance=1))
    with pytest.raises(bb.ModelError, match="under 1/3"):
        bb.Agent(COINS, bb.OSSB(epsilon=0.4))


@pytest.mark.parametrize(
    "make",
    [
        lambda: bb.KLUCB(-1),
        lambda: bb.DecayingEpsilon(0),
        lambda: bb.EXP3(horizon=5, rate=1),
        lambda: bb.OSSB(features=FEATURES),
        lambda: bb.OSSB(features=[1, 2], variance=1),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(bb.ModelError):
        make()
