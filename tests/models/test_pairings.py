"""Every pairing of a shipped model and a policy runs, or is refused with its reason."""

import jax
import numpy as np
import pytest
from shipped import EXACT, MODELS, problem_of

import bayesbandit as bb
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import COMPILER_OPTIONS
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import stacked
from bayesbandit.policies.base import check_policy
from bayesbandit.policies.learner import Learner

POLICIES = {
    type(policy).__name__: policy
    for policy in (
        *(bb.Thompson(), bb.Uniform(), bb.Greedy(), bb.EpsilonGreedy(0.1)),
        *(bb.BayesUCB(), bb.PosteriorUCB(1.0), bb.LevelSetUCB(1.0)),
        *(bb.TopTwoThompson(), bb.InformationDirected(draws=64)),
        *(bb.UCB1(), bb.KLUCB(), bb.OSSB(), bb.EXP3(), bb.DecayingEpsilon(0.5)),
        *(bb.Gittins(0.5), bb.BayesOptimal(horizon=4)),
    )
}
NO_COINS = dict.fromkeys(["Gittins", "BayesOptimal"], "needs independent Beta-Bernoulli arms")
COUNTING = ["UCB1", "KLUCB", "OSSB", "EXP3", "DecayingEpsilon"]
UNBOUNDED = NO_COINS | dict.fromkeys(COUNTING, "needs rewards from 0 to 1")
NO_ARMS = dict.fromkeys(UNBOUNDED, "needs bb.Arms")

REFUSALS = {
    "beta_bernoulli": {},
    "logistic": NO_COINS,
    "hierarchical_clicks": NO_COINS,
    "poisson_demand": UNBOUNDED,
    "revenue_per_visitor": UNBOUNDED,
    "censored_demand": UNBOUNDED,
    "dose_finding": UNBOUNDED,
    "sparse_linear": UNBOUNDED,
    "gaussian_linear": NO_ARMS,
    "lognormal_delays": NO_ARMS,
    "weather": NO_ARMS,
    "student_t_delays": NO_ARMS,
    "cascade": NO_ARMS | {"LevelSetUCB": "no ellipsoid on Slates"},
}


def one_round(problem, policy):
    """A choice from the prior, and the policy's state once it has seen the outcome."""
    learner, model = Learner(problem, policy), problem.traced

    def play(words, belief, truth):
        keys = jax.random.split(as_key(words))
        known = Learner(problem, policy, False).init(keys[0])._replace(belief=belief)
        choice = learner.choose(keys[0], known, learner.turn(known, 2, None))
        if not learner.has_memory:
            return choice, ()
        row = model.draw_round(keys[1], truth, Given(choice.action, None))
        return choice, learner.remember(keys[0], known.memory, *stacked((row, choice.memo)))

    return play


def start(problem):
    def draw(words):
        key = as_key(words)
        return problem.posterior.init(key), problem.traced.draw_parameters(key)

    return draw


def test_the_table_has_every_policy():
    exported = [getattr(bb, name) for name in bb.__all__ if name[0].isupper()]
    kinds = {x.__name__ for x in exported if isinstance(x, type) and issubclass(x, bb.Policy)}
    assert kinds - {"Policy", "IndexPolicy", "Constrained"} == set(POLICIES)


@pytest.mark.parametrize("how", ["traced", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_each_policy_plays_or_is_refused(name, how, float64):
    problem, words = problem_of(name), seed_words(0)
    assert problem.inference.exact == (name in EXACT)
    first = jax.jit(start(problem))
    state = first.eval_shape(words) if how == "traced" else first(words)
    for kind, policy in POLICIES.items():
        if reason := REFUSALS[name].get(kind):
            with pytest.raises(bb.ModelError, match=f"{kind} .*{reason}"):
                bb.Agent(problem, policy)
            continue
        check_policy(policy, problem)
        play = jax.jit(one_round(problem, policy), compiler_options=COMPILER_OPTIONS)
        if how == "traced":
            choice, _ = play.eval_shape(words, *state)
            assert choice.action.shape == np.shape(problem.traced.example.action), kind
            continue
        choice, memory = jax.device_get(play(words, *state))
        assert not choice.failed, kind
        assert not any(np.isnan(x).any() for x in jax.tree.leaves(memory)), kind
        played = problem.actions.encode(problem.actions.decode(choice.action))
        np.testing.assert_allclose(played, choice.action, atol=1e-5, err_msg=kind)
