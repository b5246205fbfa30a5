"""Every proof is checked against NumPyro's own log joint, which shares no code with ours."""

import sys

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import pytest
import zoo
from numpyro import handlers
from scipy import stats

import bayesbandit as bb
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.batching import run_once
from bayesbandit.numerics.keys import as_key, seed_words

pytestmark = pytest.mark.usefixtures("float64")


def site_values(model, values, action):
    with numpyro.validation_enabled(False):
        return handlers.trace(handlers.substitute(model, values)).get_trace(action)


def log_likelihood(problem, parameters, row):
    """Edges that were not travelled, and per-round sites, are integrated out by hand."""
    traced = problem.traced
    if not traced.per_round and not (problem.actions is zoo.LADDER and "y" in row.y):
        trace = site_values(problem.model, parameters | row.y, row.action)
        return sum(trace[name]["fn"].log_prob(row.y[name]).sum() for name in row.y)
    seen = row.seen["y"]
    y = jnp.where(seen, row.y["y"], 1)
    means, noise = {}, {}
    for name in traced.per_round:  # They depend on no other site.
        law = site_values(problem.model, parameters | traced.zeros(traced.noise), row.action)
        base = getattr(law[name]["fn"], "base_dist", law[name]["fn"])
        base = law[name]["fn"] if hasattr(law[name]["fn"], "loc") else base
        means[name], noise[name] = base, jnp.zeros(traced.sites[name].shape)

    def outcome(noise):
        values = {name: means[name].loc + means[name].scale * z for name, z in noise.items()}
        logs = [name for name in values if type(means[name]) is numpyro.distributions.LogNormal]
        values |= {name: jnp.exp(values[name]) for name in logs}
        law = site_values(problem.model, parameters | values | {"y": y}, row.action)["y"]["fn"]
        while type(law).__name__ in ("MaskedDistribution", "ExpandedDistribution"):
            law = law.base_dist
        return law

    law = outcome(noise)
    if not noise and not law.event_dim:
        return jnp.where(seen, law.log_prob(y), 0).sum()
    covariance = law.covariance_matrix if law.event_dim else law.scale**2 * jnp.eye(zoo.E)
    for slopes in jax.jacfwd(lambda z: outcome(z).loc)(noise).values() if noise else ():
        covariance += slopes.reshape(zoo.E, -1) @ slopes.reshape(zoo.E, -1).T
    covariance = jnp.where(seen[:, None] & seen, covariance, jnp.eye(zoo.E))
    gap = jnp.where(seen, (y if law.event_dim else jnp.log(y)) - law.loc, 0)
    return jax.scipy.stats.multivariate_normal.logpdf(gap, jnp.zeros(zoo.E), covariance)


def gaps_from_the_joint(problem, words):
    """Log joint less log posterior at several points, after rows of unequal weights."""
    traced, posterior, key = problem.traced, problem.posterior, as_key(words)
    rng, examples = np.random.default_rng(0), problem.actions.examples()
    actions = examples[rng.integers(len(examples), size=9)]
    points = jax.vmap(lambda i: typical(traced, jax.random.fold_in(key, i)))(np.arange(5))
    truth = jax.tree.map(lambda x: x[0], points)
    rows = jax.vmap(lambda k, a: traced.draw_round(k, truth, Given(a)))(
        jax.random.split(key, 9), actions
    )._replace(weight=rng.uniform(0.5, 2, 9))
    first, rest = (jax.tree.map(lambda x, s=s: x[s], rows) for s in (slice(1), slice(1, None)))
    state = posterior.update(key, posterior.update(key, posterior.init(key), first), rest, 0.25)
    weights = rows.weight * np.r_[0.75, np.ones(8)]

    def gap(point):
        trace = site_values(problem.model, point | traced.zeros(traced.noise), actions[0])
        prior = sum(trace[name]["fn"].log_prob(point[name]).sum() for name in point)
        data = jax.vmap(lambda row: log_likelihood(problem, point, row))(rows) @ weights
        return prior + data - posterior.log_prob(state, point), data

    return jax.vmap(gap)(points)


def typical(traced, key):
    """Points near the prior's centre, for which no gamma sampler has to be compiled."""
    centre, points = traced.example_values(traced.example), {}
    for place, name in enumerate(traced.parameters):
        transform = numpyro.distributions.biject_to(traced.law(name, centre).base.support)
        free = transform.inv(centre[name])
        noise = jax.random.uniform(jax.random.fold_in(key, place), free.shape, minval=-1)
        points[name] = transform(free + noise)
    return points


@pytest.mark.slow
@pytest.mark.parametrize("name", zoo.CONJUGATE)
def test_log_joint_less_log_posterior_is_constant(name):
    model, actions, family = zoo.CONJUGATE[name]
    problem = bb.Problem(model, actions, inference="exact")
    gaps, likelihoods = run_once(lambda w: gaps_from_the_joint(problem, w), seed_words(1))
    assert (problem.inference.exact, problem.inference.name) == (True, family)
    assert np.ptp(likelihoods) > 0.1
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("name", zoo.NEAR_MISSES)
def test_near_misses_are_not_proved(name):
    model, word = zoo.NEAR_MISSES[name]
    with pytest.raises(bb.ModelError, match=f"cannot be proved exact.*{word}"):
        bb.Problem(model, zoo.ARMS, inference="exact")


def test_print_says_what_stopped_the_proof():
    problem = bb.Problem(zoo.NEAR_MISSES["one branch"][0], zoo.ARMS)
    assert not problem.inference.exact
    assert "`sin`" in str(problem) and "'y'" in problem.inference.reason


def test_the_prototypes_cases(shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "sketches")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    cases = pytest.importorskip("cases")
    table = jnp.asarray(np.random.default_rng(0).normal(size=(cases.K, cases.K)))
    route = bb.Paths(nx.MultiDiGraph([(0, 1), (1, 2), (2, 3)] * 2), 0, 3)

    def proved(model, draw):
        actions = {cases.big: bb.Arms(1000), cases.path: route}.get(draw, bb.Arms(cases.K))

        def with_reward(action):
            model(table[action] if draw is cases.vec else action)
            numpyro.deterministic("reward", 0.0)

        try:
            return bb.Problem(with_reward, actions, inference="exact").inference.exact
        except bb.ModelError:
            return False

    assert [name for name, case in cases.GOOD.items() if not proved(*case)] == []
    assert [name for name, case in cases.BAD.items() if proved(*case)] == ["1-theta"]


@pytest.mark.parametrize(
    "name",
    ["complement", "waiting", "stars", "log-normal", "linear", "precision each", "two parts"],
)
@pytest.mark.slow
def test_moments_and_score_summaries_agree_with_draws(name):
    problem, count = bb.Problem(*zoo.CONJUGATE[name][:2]), 40_000
    traced, posterior = problem.traced, problem.posterior
    weights = np.linspace(-1, 1, problem.actions.size)

    def summaries(words):
        key = as_key(words)
        values = traced.example_values(traced.example)
        rows = jax.tree.map(lambda x: jnp.asarray(x)[None], traced.row(values, traced.example))
        state = posterior.update(key, posterior.init(key), rows._replace(weight=jnp.full(1, 3.0)))
        law, draws = (
            posterior.scores(key, state, problem.rewards.scores),
            posterior.draws(key, state, count),
        )
        exact = law.mean(), law.std(), law.upper(0.1), law.covariance_with(weights)
        return posterior.moments(state), draws, exact, jax.vmap(problem.rewards.scores)(draws)

    (means, stds), draws, (mean, std, upper, covariance), scores = run_once(
        summaries, seed_words(2)
    )

    def agrees(samples, value, draws_behind_value=np.inf):
        error = samples.std(0) * np.sqrt(1 / count + 1 / draws_behind_value)
        return np.all(np.abs(samples.mean(0, dtype=float) - value) <= 4.5 * error + 1e-6)

    for site, sample in draws.items():
        assert agrees(sample, means[site])
        assert agrees((sample - means[site]) ** 2, stds[site] ** 2)
    behind = 256 if name in ("stars", "two parts") else np.inf
    assert agrees(scores, mean)
    assert agrees((scores - mean) ** 2, std**2, behind)
    assert agrees(scores > upper, 0.1, behind)
    behind = 256 if name == "log-normal" else behind
    assert agrees((scores - mean) * ((scores - mean) @ weights)[:, None], covariance, behind)


def test_quantiles_of_arms_are_exact():
    """Were the proof lost on the way to the scores, these would come from draws."""
    agent = bb.Agent(bb.Problem(zoo.CONJUGATE["bernoulli"][0], zoo.ARMS), bb.BayesUCB())
    table = agent.posterior.rewards(level=0.998)
    law = stats.beta(np.arange(1, 5), 2)
    np.testing.assert_allclose(table[["lower", "upper"]].T, law.interval(0.998), atol=1e-4)
