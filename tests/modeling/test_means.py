"""A mean is E[y], against SciPy and quadrature, or it is refused as not existing."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, sample
from numpyro.distributions import constraints
from numpyro.distributions.transforms import AffineTransform, ExpTransform, SigmoidTransform
from scipy import special, stats
from scipy.integrate import quad
from shipped import cases

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.batching import run_once

pytestmark = pytest.mark.usefixtures("float64")

W = 0.5
QUICK = (
    *("truncated Cauchy", "mixture of ratings", "ratings with added zeros", "altered subclass"),
    *("folded Cauchy", "log t", "square about a target", "pole"),
)
SHARES = np.array([0.3, 0.7])


def rewards_of(outcome, reward=None, prior=None, noise=None):
    def model(arm):
        w = sample("w", (prior or dist.Normal(W, 1e-3)).expand([2]))[arm]
        with bb.per_round():
            shocks = [sample("shock", noise)] if noise else []
        y = sample("y", outcome(w, *shocks))
        if reward:
            deterministic("reward", reward(y))

    return Rewards(Model(model, bb.Arms(2), Contexts(None)))


class Shifted(dist.Normal):
    """Inherits a mean that is not its own."""

    def log_prob(self, value):
        return super().log_prob(value - 1e4)


class Lomax(dist.Distribution):
    """Has nothing but a density."""

    support = constraints.positive

    def __init__(self, shape):
        self.index = shape
        super().__init__(jnp.shape(shape))

    def log_prob(self, value):
        return jnp.log(self.index) - (self.index + 1) * jnp.log1p(value)


def mixture(*parts):
    return dist.MixtureGeneral(dist.Categorical(SHARES), parts, support=parts[-1].support)


def von_mises(centre):
    return quad(lambda x: x * stats.vonmises(1.0).pdf(x - centre), -np.pi, np.pi)[0]


def between(twin, low, high):
    return twin.expect(lb=low, ub=high, conditional=True)


def square(y):
    return y**2


# name: (outcome, reward, its mean)
EXISTS = {
    "truncated Cauchy": (
        lambda w: dist.TruncatedCauchy(w, low=0, high=5),
        None,
        between(stats.cauchy(W), 0, 5),
    ),
    "truncated t": (
        lambda w: dist.TruncatedDistribution(dist.StudentT(3, w), low=2.0),
        None,
        between(stats.t(3, W), 2, np.inf),
    ),
    "folded t": (
        lambda w: dist.FoldedDistribution(dist.StudentT(1.5, w)),
        None,
        stats.t(1.5, W).expect(abs),
    ),
    "von Mises": (lambda w: dist.VonMises(w + 2, 1.0), None, von_mises(2.5)),
    "mixture of circles": (
        lambda w: dist.MixtureSameFamily(
            dist.Categorical(SHARES), dist.VonMises(w + np.array([0, 2]), 1.0)
        ),
        None,
        SHARES @ [von_mises(0.5), von_mises(2.5)],
    ),
    "mixture of ratings": (
        lambda w: mixture(dist.Categorical(jnp.array([w, 1 - w])), dist.Poisson(2.0)),
        None,
        0.3 * 0.5 + 0.7 * 2,
    ),
    "ratings with added zeros": (
        lambda w: dist.ZeroInflatedDistribution(dist.Categorical(SHARES), gate=w),
        None,
        0.35,
    ),
    "squashed Cauchy": (
        lambda w: dist.TransformedDistribution(dist.Cauchy(w), SigmoidTransform()),
        None,
        stats.cauchy(W).expect(special.expit),
    ),
    "altered subclass": (lambda w: Shifted(w, 0.01), lambda y: y - 1e4, W),
    "density alone": (lambda w: Lomax(w + 1), None, 2.0),
    "square of a t": (lambda w: dist.StudentT(2.2, w), square, W**2 + 11),
    "root of a Cauchy": (lambda w: dist.HalfCauchy(2 * w), jnp.sqrt, np.sqrt(2)),
    "falling exponential": (
        lambda w: dist.LogNormal(w),
        lambda y: jnp.exp(-y),
        stats.lognorm(1, scale=np.exp(W)).expect(lambda y: np.exp(-y)),
    ),
    "exponential of a gamma": (lambda w: dist.Gamma(2, 1 + w), jnp.exp, 9.0),
    "reciprocal of a gamma": (lambda w: dist.Gamma(1 + w), lambda y: 1 / y, 2.0),
    "pole out of reach": (lambda w: dist.Normal(w, 0.01), lambda y: 1 / y, 2 * (1 + 4e-4)),
    "naive softplus": (
        lambda w: dist.StudentT(5, w),
        lambda y: jnp.log1p(jnp.exp(y)),
        stats.t(5, W).expect(lambda y: np.logaddexp(0, y)),
    ),
    "hurdle": (lambda w: dist.HurdlePoisson(w, 3.0), square, 0.5 * 12 / -np.expm1(-3)),
    "many trials": (
        lambda w: dist.BetaBinomial(4 * w, 3.0, 5000),
        square,
        stats.betabinom(5000, 2, 3).moment(2),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(EXISTS, quick=QUICK))
def test_a_mean_that_exists_is_found(name):
    outcome, reward, mean = EXISTS[name]
    found = run_once(rewards_of(outcome, reward).scores, {"w": np.full(2, W)})
    np.testing.assert_allclose(found, mean, rtol=3e-4)


def log_student(w):
    return dist.TransformedDistribution(dist.StudentT(30, w, 0.1), ExpTransform())


MISSING = {
    "folded Cauchy": (lambda w: dist.FoldedDistribution(dist.Cauchy(w)), None),
    "one-sided Cauchy": (lambda w: dist.TruncatedCauchy(w, high=3.0), None),
    "scaled Cauchy": (
        lambda w: dist.TransformedDistribution(dist.Cauchy(), AffineTransform(w, 2)),
        None,
    ),
    "rare Cauchy": (lambda w: mixture(dist.Normal(w), dist.Cauchy(w, 1e-3)), jnp.abs),
    "log t": (log_student, None),
    "density alone": (lambda w: Lomax(w + 0.4), None),
    "power law": (lambda w: dist.LowerTruncatedPowerLaw(-2.0, w), None),
    "square about a target": (lambda w: dist.StudentT(2, w), lambda y: -((y - 1) ** 2)),
    "call option": (lambda w: dist.Cauchy(w), lambda y: jnp.maximum(y - 100, 0)),
    "exponential of a log-normal": (lambda w: dist.LogNormal(w, 0.1), jnp.exp),
    "exponential of a gamma": (lambda w: dist.Gamma(2, w), jnp.exp),
    "exponential of a count": (lambda w: dist.Geometric(w), jnp.exp),
    "reciprocal": (lambda w: dist.Exponential(w), lambda y: 1 / y),
    "pole": (lambda w: dist.Normal(w), lambda y: 1 / (y + 2)),
    "difference": (lambda w: dist.Cauchy(w).expand([2]), lambda y: jnp.abs(y[0] - y[1])),
    "joint t": (
        lambda w: dist.MultivariateStudentT(2.0, jnp.full(3, w), np.eye(3)),
        lambda y: y @ y,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", cases(MISSING, quick=QUICK))
def test_a_mean_that_does_not_exist_is_refused(name):
    rewards = rewards_of(*MISSING[name])
    with pytest.raises(bb.ModelError, match=r"infinite or undefined.*'y'.*Truncate"):
        rewards.scores({"w": np.full(2, W)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "noise"),
    [
        (lambda w, shock: dist.Poisson(jnp.exp(w + shock)), dist.StudentT(10.0, 0, 0.2)),
        (lambda w, shock: dist.Normal(w, shock**-0.5), dist.Gamma(0.5, 0.5)),
        (lambda w, shock: dist.LogNormal(w, shock), dist.Exponential(2.0)),
    ],
)
def test_a_per_round_site_can_take_the_mean_away(outcome, noise):
    assert "'shock'" in rewards_of(outcome, noise=noise).unusable


@pytest.mark.slow
def test_heavy_tails_are_reached_in_two_dimensions():
    rewards = rewards_of(lambda w, shock: dist.StudentT(3, w + shock), square, noise=dist.Laplace())
    np.testing.assert_allclose(run_once(rewards.scores, {"w": np.full(2, W)}), W**2 + 5, 0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outcome", "reward", "least"),
    [
        (dist.StudentT, None, 1),
        (lambda a: dist.Pareto(1.0, a), None, 1),
        pytest.param(dist.StudentT, square, 2, marks=pytest.mark.slow),
    ],
)
def test_an_uncertain_tail_must_leave_a_mean_throughout_its_prior(outcome, reward, least):
    prior = dist.Gamma(2, 0.1)
    assert "that the prior allows" in rewards_of(outcome, reward, prior).unusable
    assert not rewards_of(lambda w: outcome(least + w), reward, prior).unusable
