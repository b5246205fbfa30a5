"""Whose contexts a truth gets, against the regret of uniform play in closed form."""

import pickle

import cloudpickle
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb
from bayesbandit.simulation.world import World

ARMS, SLOPES = bb.Arms(["off", "on"]), {"w": [0.0, 1.0]}


def sloped(arm, x):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([2]))
    numpyro.sample("y", dist.Normal(w[arm] * x, 1))


def warm(arm, t):
    sloped(arm, t)


def blind(arm):
    sloped(arm, 1.0)


def by_age(arm, context):
    sloped(arm, context["age"])


def by_both(arm, context):
    sloped(arm, context["age"] * context["sign"])


@pytest.fixture(scope="module")
def usual():
    return bb.Problem(sloped, ARMS, contexts=dist.Normal(0, 1))


@pytest.fixture(scope="module")
def named_t():
    return bb.Problem(warm, ARMS, contexts=np.array([7.0]))


def assert_regret(problem, truth, expected, policy=None, skip=0):
    """The mean regret of a round. With the slopes 0 and 1, uniform play gives up half of |x|."""
    size = {"horizon": 40, "runs": 128, "params": SLOPES, "trajectories": True}
    result = bb.simulate(problem, policy or bb.Uniform(), truth=truth, **size)
    each = result["run_regret"].to_numpy()[0, :, skip:].mean(1)
    assert abs(each.mean() - expected) <= 4 * each.std() / len(each) ** 0.5
    return result


def scores(problem, truth, t=3):
    """The contexts' one row as the agent is shown it, and the truth's rewards in round `t`."""
    with problem.precision():
        world = World(problem, truth, None)
        context = world.model.example.context
        values = dict.fromkeys(world.model.parameters, np.array(SLOPES["w"]))
        return float(world.shown(context)), float(world.rewards.scores(values, context, t)[1])


@pytest.mark.slow
def test_truths_of_one_model_each_bring_their_contexts(usual):
    for scale in (3, 100):
        truth = bb.Problem(sloped, ARMS, contexts=dist.Normal(0, scale))
        assert_regret(usual, truth, scale * np.sqrt(2 / np.pi) / 2)


@pytest.mark.slow
def test_the_agent_is_shown_only_its_own_columns():
    columns = {"age": np.array([5, 5]), "sign": np.array([-1.0, 1.0])}
    truth = bb.Problem(by_both, ARMS, contexts=columns)
    # Whatever an agent does without the sign, it is wrong half of the time.
    for model, contexts in (by_age, {"age": dist.Normal(0, 1)}), (blind, None):
        assert_regret(bb.Problem(model, ARMS, contexts=contexts), truth, 2.5, bb.Thompson())


@pytest.mark.slow
def test_the_agent_learns_from_the_truths_contexts(usual):
    truth = bb.Problem(sloped, ARMS, contexts=np.array([-1e3, 1e3]))
    assert_regret(usual, truth, 0, bb.Thompson(), skip=35)


@pytest.mark.slow
def test_contexts_that_only_the_agent_uses_can_rule_out_float32(usual):
    truth = bb.Problem(lambda arm, x: blind(arm), ARMS, contexts=dist.Normal(1.7e9, 1))
    assert assert_regret(usual, truth, 0.5).attrs["precision"] == "float64"


@pytest.mark.slow
@pytest.mark.parametrize(
    "world",
    [
        lambda x: x,
        bb.worlds.heavy_tails,
        lambda x: bb.worlds.abrupt_change(bb.worlds.drift(bb.worlds.shift_prior(x, 1), 9), 5),
    ],
)
def test_t_is_the_context_where_a_problem_calls_its_context_so(usual, named_t, world):
    assert scores(named_t, world(warm)) == pytest.approx((7, 7))
    assert scores(usual, pickle.loads(cloudpickle.dumps(world(named_t)))) == pytest.approx((7, 7))
    assert scores(usual, world(warm))[1] == pytest.approx(3)


def test_the_round_reaches_a_truth_whose_problem_has_a_context_named_t(named_t):
    assert scores(named_t, lambda arm, *, t: sloped(arm, t)) == (7, 3)
    assert scores(named_t, lambda arm, x, t: sloped(arm, x * t)) == (7, 21)


def test_a_problem_without_contexts_is_given_none(named_t):
    assert scores(named_t, bb.Problem(lambda arm, x=2.0: sloped(arm, x), ARMS)) == (7, 2)


def test_a_problem_is_the_truth_as_it_was_built(usual):
    def model(arm, x):
        sloped(arm, gain * x)

    gain = 2.0
    truth = bb.Problem(model, ARMS, contexts=np.array([7.0]))
    gain = 3.0
    assert scores(usual, truth) == (7, 14)
    with pytest.raises(bb.ModelError, match="changed since its Problem was built"):
        scores(usual, bb.worlds.heavy_tails(truth))


@pytest.mark.parametrize(
    ("model", "actions", "contexts", "reason"),
    [
        (by_age, ARMS, {"age": [1.0]}, "contexts are {'age': 'float64'}, but .* takes float64"),
        (lambda arm, x: sloped(arm, x[0]), ARMS, np.ones((1, 2)), r"float64\[2\]"),
        (sloped, bb.Arms(["on", "off"]), [1.0], "in another order"),
    ],
)
def test_a_truth_that_does_not_fit_is_refused(usual, model, actions, contexts, reason):
    truth = bb.Problem(model, actions, contexts=contexts)
    with pytest.raises(bb.ModelError, match=reason):
        bb.simulate(usual, bb.Uniform(), horizon=5, runs=2, truth=truth)


@pytest.mark.slow
def test_contexts_that_the_agent_cannot_take_are_refused():
    def grouped(arm, group):
        sloped(arm, jnp.array([1.0, 2.0])[group])

    problem = bb.Problem(grouped, ARMS, contexts=np.arange(2))
    for contexts, reason in (np.arange(3), "context that it cannot take"), ([0.5], "takes int64"):
        truth = bb.Problem(sloped, ARMS, contexts=contexts)
        with pytest.raises(bb.ModelError, match=reason):
            bb.simulate(problem, bb.Uniform(), horizon=20, runs=8, truth=truth)


def test_a_study_refuses_a_t_that_its_problems_read_differently(usual, named_t):
    with pytest.raises(bb.ModelError, match="context for one problem and the round for another"):
        bb.robustness({"x": usual, "t": named_t}, warm, bb.Uniform(), horizon=5, runs=2)


@pytest.mark.slow
def test_a_checkpoint_knows_the_truths_contexts(usual, named_t, tmp_path):
    size = {"horizon": 5, "runs": 2, "checkpoint": tmp_path}
    bb.simulate(usual, bb.Uniform(), truth=named_t, **size)
    with pytest.raises(bb.DataError, match="other settings: contexts"):
        bb.simulate(usual, bb.Uniform(), truth=bb.Problem(warm, ARMS, contexts=[8.0]), **size)


@pytest.mark.slow
def test_a_stopping_rule_meets_the_truths_contexts():
    problem, truth = bb.Problem(blind, ARMS), bb.Problem(sloped, ARMS, contexts=[7.0])
    settings = {"horizon": 20, "batch_size": 20, "runs": 200, "truth": truth, "params": SLOPES}
    with pytest.raises(bb.ModelError, match="Give context="):
        bb.simulate_stopping(problem, **settings)
    result = bb.simulate_stopping(problem, context=7.0, **settings)
    assert abs(result["mean_regret"] - 70) < 4 * result["mean_regret_se"]
    assert (result["winner"] == "on").all()
