"""Regressions in NumPyro's usual style, and flat priors."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions import constraints
from numpyro.infer.util import log_density
from scipy import stats

import bayesbandit as bb
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Row

RNG = np.random.default_rng(0)
X, GROUP = RNG.normal(size=(6, 3)), np.array([0, 1, 2, 3, 0, 1])


def regression(law, change=lambda x: x, plate=True, prior=None):
    def model(X, y=None):
        w = numpyro.sample("w", prior or dist.Normal(0, 1).expand([X.shape[1]]).to_event(1))
        mu = numpyro.deterministic("y_hat", change(X) @ w)
        if not plate:
            return numpyro.sample("obs", law(mu), obs=y)
        with numpyro.plate("data", len(X)):
            return numpyro.sample("obs", law(mu), obs=y)

    return model


def adopted(model, **settings):
    return bb.Problem(
        bb.from_numpyro(model, lambda arm: {"X": jnp.asarray(X)[arm]}), bb.Arms(6), **settings
    )


def loaded(problem, y, arms=range(6)):
    agent = bb.Agent(problem, bb.Thompson(), seed=0)
    agent.update_from(pd.DataFrame({"arm": arms, "y": y}), action="arm", y="y")
    return agent


def test_a_linear_regression_is_exact():
    problem, y = adopted(regression(lambda mu: dist.Normal(mu, 2))), RNG.normal(size=6)
    assert problem.inference.exact and problem.traced.sites["y"].shape == ()
    expected = np.linalg.solve(4 * np.eye(3) + X.T @ X, X.T @ y)
    np.testing.assert_allclose(loaded(problem, y).posterior.mean()["w"], expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "plate"),
    [
        (lambda mu: dist.StudentT(4, mu, 2), False),
        (lambda mu: dist.LogNormal(mu, 1), True),
        (lambda mu: dist.NegativeBinomial2(jnp.exp(mu), 3), True),
        (lambda mu: dist.ZeroInflatedPoisson(0.2, jnp.exp(mu)), True),
        (lambda mu: dist.TruncatedNormal(mu, 1, low=0), True),
        (lambda mu: dist.OrderedLogistic(mu, jnp.array([-1.0, 1.0])), True),
        (lambda mu: dist.Normal(mu, 1).to_event(1), False),
    ],
)
def test_the_density_is_that_of_the_whole_table(float64, law, plate):
    model, y, w = (
        regression(law, plate=plate),
        np.array([1, 2, 1, 1, 2, 1]),
        jnp.array([0.3, -1, 0.5]),
    )
    likelihood = Likelihood(adopted(model).traced)

    def both():
        rows = Row(
            np.arange(6),
            None,
            {"y": y.astype(likelihood.model.sites["y"].dtype)},
            {"y": y > 0},
            None,
        )
        each = jax.vmap(partial(likelihood.log_likelihood, {"w": w}))(rows)
        return each.sum() + likelihood.log_prior({"w": w}), log_density(
            model, (X, y), {}, {"w": w}
        )[0]

    ours, theirs = jax.jit(both)()
    assert ours == pytest.approx(theirs)


def test_a_latent_site_for_each_row_is_noise():
    def model(group, X, y, groups):
        with numpyro.plate("groups", groups):
            a = numpyro.sample("a", dist.Normal(0, 1))
        with numpyro.plate("data", len(X)):
            luck = numpyro.sample("luck", dist.Normal(0, 3))
            numpyro.sample("sales", dist.Normal(a[group] + X[:, 0] + luck, 4), obs=y)

    def inputs(arm, context):
        return {"group": arm, "X": context}

    one_round = bb.from_numpyro(partial(model, groups=4), inputs, outcome="sales")
    agent = bb.Agent(bb.Problem(one_round, bb.Arms(4), contexts=X), bb.Thompson())
    agent.update(2, 27, [1, 0, 0])
    np.testing.assert_allclose(agent.posterior.mean()["a"], [0, 0, 1, 0], atol=1e-12)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x - x.mean(0),
        lambda x: x / len(x),
        lambda x: jnp.cumsum(x, 0),
        lambda x: x / x.max(),
    ],
)
def test_a_model_that_mixes_rows_is_refused(change):
    with pytest.raises(bb.ModelError, match="depends on the other rows"):
        adopted(regression(lambda mu: dist.Normal(mu, 1), change))


def test_the_outcome_must_be_a_site():
    with pytest.raises(bb.ModelError, match=r"outcome= one of \['w', 'y_hat', 'obs'\]"):
        bb.Problem(
            bb.from_numpyro(regression(dist.Normal), lambda arm: {"X": jnp.ones(3)}, outcome="y"),
            bb.Arms(2),
        )


FLAT = dist.ImproperUniform(constraints.real_vector, (), (3,))


@pytest.mark.parametrize(
    "prior", [FLAT, pytest.param(dist.Normal(5, 1).expand([3]).mask(False), marks=pytest.mark.slow)]
)
def test_a_flat_prior_gives_least_squares_once_the_data_allow(prior):
    problem, y = (
        adopted(regression(lambda mu: dist.Normal(mu, 2), prior=prior)),
        RNG.normal(0, 100, 6),
    )
    agent = bb.Agent(problem, bb.Thompson())
    for arm in (0, 1, 1):
        agent.update(arm, y[arm])
    for use in (agent.select, agent.probabilities, agent.posterior.mean, agent.posterior.to_arviz):
        with pytest.raises(bb.DataError, match="improper: 'w'"):
            use()
    agent.update(2, y[2])
    assert agent.select().action == (X @ np.linalg.solve(X[:3], y[:3])).argmax()
    posterior = loaded(problem, y).posterior
    np.testing.assert_allclose(posterior.mean()["w"], np.linalg.lstsq(X, y)[0], rtol=1e-5)
    np.testing.assert_allclose(
        posterior.std()["w"], 2 * np.diag(np.linalg.inv(X.T @ X)) ** 0.5, rtol=1e-5
    )
    assert bb.Agent(problem, bb.Uniform()).select().propensity == pytest.approx(1 / 6)
    with pytest.raises(bb.ModelError, match="flat prior of 'w'"):
        bb.simulate(problem, bb.Thompson(), horizon=5, runs=1, params={"w": 0})


@pytest.mark.slow
def test_flat_priors_on_weights_and_noise_give_students_t():
    def model(arm):
        w = numpyro.sample("w", FLAT)
        sigma = numpyro.sample("sigma", dist.ImproperUniform(constraints.positive, (), ()))
        numpyro.sample("y", dist.Normal(jnp.asarray(X)[arm] @ w, sigma))

    arms, y = np.arange(24) % 6, np.random.default_rng(0).normal(0, 3, 24)
    agent = bb.Agent(bb.Problem(model, bb.Arms(6)), bb.Thompson(), seed=0)
    for count, (arm, value) in enumerate(zip(arms.tolist(), y, strict=True)):
        if count <= 4:
            with pytest.raises(bb.DataError, match="improper"):
                agent.select()
        agent.update(arm, value)
    fit, [squares] = np.linalg.lstsq(X[arms], y)[:2]
    variance = stats.invgamma((24 - 3 - 1) / 2, scale=squares / 2).mean()
    np.testing.assert_allclose(agent.posterior.mean()["w"], fit, rtol=1e-4)
    expected = np.diag(variance * np.linalg.inv(X[arms].T @ X[arms])) ** 0.5
    np.testing.assert_allclose(agent.posterior.std()["w"], expected, rtol=4 * 0.17 / 300**0.5)


@pytest.mark.slow
def test_a_flat_prior_on_log_odds_needs_both_outcomes():
    def model(arm):
        odds = numpyro.sample("odds", dist.ImproperUniform(constraints.real, (2,), ()))
        numpyro.sample("y", dist.Bernoulli(logits=odds[arm]))

    agent = loaded(bb.Problem(model, bb.Arms(2)), [1] * 5 + [0] * 10 + [1] * 6, [0] * 15 + [1] * 6)
    with pytest.raises(bb.DataError, match="improper"):
        agent.select()
    for _ in range(3):
        agent.update(1, 0)
    rates, law = (
        jax.nn.sigmoid(agent.posterior.draws(4000, seed=0)["odds"]),
        stats.beta([5, 6], [10, 3]),
    )
    assert np.abs((rates.mean(0) - law.mean()) / law.std()).max() < 4 / 150**0.5


def with_outcome(observed=lambda y: y, mask=lambda y: True, centre=lambda y: 0):
    def model(x, weight, size, y=None):
        b = numpyro.sample("b", dist.Normal(0 if y is None else centre(y), 1).expand([size]))
        law = dist.Normal(b[0] * x, 1).mask(y is None or mask(y))
        with numpyro.handlers.scale(scale=weight):
            numpyro.sample("obs", law, obs=None if y is None else observed(y))

    return bb.from_numpyro(model, lambda arm: {"x": 1.0, "weight": 3.0, "size": 1})


@pytest.mark.parametrize(
    "use", [{"observed": jnp.log}, {"mask": lambda y: y != -999}, {"centre": jnp.mean}]
)
def test_a_model_that_does_more_with_its_outcome_is_refused(use):
    with pytest.raises(bb.ModelError, match="more with its outcome's argument"):
        bb.Problem(with_outcome(**use), bb.Arms(1))


@pytest.mark.slow
def test_a_row_keeps_its_weight():
    agent = bb.Agent(bb.Problem(with_outcome(), bb.Arms(1), inference=bb.Laplace()), bb.Thompson())
    agent.update(0, 4)
    assert agent.posterior.mean()["b"] == pytest.approx([3])


def test_hashed_words_are_refused_with_the_reason():
    features = bb.Features(pd.DataFrame({"query": ["red hat", "blue shoe"]}), text=["query"])
    model = bb.from_numpyro(lambda x, y=None: None, lambda arm, x: {"x": x})
    with pytest.raises(bb.ModelError, match="cannot put hashed words"):
        bb.Problem(model, bb.Arms(2), contexts=features)
