"""Every moment is proved finite where it plainly is, and never where one is infinite."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample

import bayesbandit as bb
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.rewards.growth import has_every_moment

pytestmark = pytest.mark.usefixtures("float64")

NORMAL, LOG_NORMAL, GAMMA = dist.Normal(), dist.LogNormal(), dist.Gamma(2.0)


def same(y):
    return y


@pytest.mark.parametrize(
    ("prior", "outcome", "function", "proved"),
    [
        (NORMAL, dist.Normal, jnp.exp, True),
        (NORMAL, dist.LogNormal, lambda y: jnp.log(y) ** 2 + 1 / y, True),
        (NORMAL, lambda w: dist.Poisson(jnp.exp(w)), lambda y: y**3, True),
        (LOG_NORMAL, dist.Exponential, jnp.sqrt, True),
        (GAMMA, dist.Cauchy, lambda y: jnp.tanh(y) + (y > 1), True),
        (dist.Cauchy(), lambda w: dist.Bernoulli(logits=w), jnp.exp, True),
        (dist.HalfCauchy(), lambda w: bb.censored(dist.Poisson(w), upper=5), same, True),
        (dist.HalfCauchy(), lambda w: bb.censored(dist.Poisson(w), upper=np.inf), same, False),
        (dist.HalfCauchy(), lambda w: dist.Normal(0, w), same, False),
        (dist.HalfNormal(), lambda w: dist.LogNormal(0, w), same, False),
        (GAMMA, lambda w: dist.Gamma(3, 3 / w), same, True),
        (GAMMA, dist.Exponential, same, False),
        (GAMMA, lambda w: dist.Poisson(1 / w), same, False),
        (GAMMA, dist.Poisson, jnp.exp, False),
        (NORMAL, dist.Normal, lambda y: jnp.exp(y * y), False),
        (NORMAL, dist.Normal, lambda y: y**-1, False),
        (NORMAL, dist.LogNormal, jnp.exp, False),
        (NORMAL, dist.LogNormal, lambda y: 1 / (y - 1), False),
        (NORMAL, dist.LogNormal, lambda y: 1 / jnp.where(y > 1, y, 0), False),
        (NORMAL, lambda w: dist.StudentT(30, w), same, False),
    ],
)
def test_the_proof(prior, outcome, function, proved):
    model = Model(lambda arm: sample("y", outcome(sample("w", prior))), bb.Arms(2), Contexts(None))
    assert has_every_moment(model, lambda values, _: function(values["y"]), model.drawn) == proved
