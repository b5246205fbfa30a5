"""Small models whose right treatment is known: conjugate ones, and near misses."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, handlers, sample
from numpyro.infer.reparam import LocScaleReparam

import bayesbandit as bb

K = 4
ARMS = bb.Arms(K)
LADDER = bb.Paths(nx.MultiDiGraph([(0, 1), (0, 1), (1, 2), (1, 2), (2, 3), (0, 3)]), 0, 3)
CUBE = bb.Polytope(np.r_[np.eye(K), -np.eye(K)], np.ones(2 * K))
E = LADDER.size
COVARIANCE = np.eye(K) + 0.4
TIMES = np.array([1.0, 0.0, 2.0, 0.5, 0.0, 3.0])


def rates():
    return sample("theta", dist.Beta(jnp.arange(1.0, K + 1), 2))


def means(size=K):
    return sample("theta", dist.Normal(0.3, 1.5).expand([size]))


def correlated():
    return sample("theta", dist.MultivariateNormal(jnp.full(K, 0.2), COVARIANCE))


def intensities():
    return sample("theta", dist.Gamma(3.0, 2.0).expand([K]))


def delays(size=E):
    return sample("theta", dist.LogNormal(-0.4, 0.8).expand([size]))


def y(distribution, **keywords):
    return sample("y", distribution, **keywords)


def summed(distribution, **keywords):
    deterministic("reward", y(distribution, **keywords).sum())


def in_plate(arm):
    with numpyro.plate("arms", K):
        theta = sample("theta", dist.Beta(2, 3))
    y(dist.Bernoulli(jnp.take(theta, arm)))


def masked_in_plate(path):
    with numpyro.plate("edges", E):
        theta = sample("theta", dist.Beta(1, 1))
        with handlers.mask(mask=path):
            y(dist.Bernoulli(theta))


def additive_weather(path):
    theta = delays()
    with bb.per_round():
        day = sample("day", dist.Normal(-0.1, 0.4))
        side = sample("side", dist.Normal(0, 0.3).expand([2]))
    y(dist.LogNormal(jnp.log(theta) + day + side[np.arange(E) % 2], 0.3))


def multiplied_weather(path):
    theta = delays()
    with bb.per_round():
        day = sample("day", dist.LogNormal(-0.1, 0.4))
    y(dist.LogNormal(jnp.log(theta * day), 0.3).mask(path))


def hierarchy(arm):
    level = sample("level", dist.Normal(1, 2))
    y(dist.Normal(sample("theta", dist.Normal(level, 0.5).expand([K]))[arm], 1))


def variance_each(pick=lambda arm: arm, power=0.5, shift=0, likelihood=dist.Normal):
    def model(arm):
        variance = sample("variance", dist.InverseGamma(4.0, 3.0).expand([K]))
        mean = sample("mean", dist.Normal(0.5, 2 * jnp.sqrt(jnp.roll(variance, shift))))
        y(likelihood(mean[arm], variance[pick(arm)] ** power / 2))

    return model


def precision_each(arm):
    precision = sample("precision", dist.Gamma(4.0, 3.0).expand([K]))
    mean = sample("mean", dist.Normal(0.5, 1 / jnp.sqrt(3 * precision)))
    y(dist.Normal(mean[arm], precision[arm] ** -0.5))


def one_variance(use):
    def model(action):
        scale = jnp.sqrt(sample("variance", dist.InverseGamma(4.0, 3.0)))
        y(dist.Normal(use(sample("theta", dist.Normal(0.1, scale).expand([K])), action), scale))

    return model


def known_mean(arm):
    variance = sample("variance", dist.InverseGamma(4.0, 3.0).expand([K]))
    y(dist.Normal(1.0 * arm, jnp.sqrt(variance[arm])))


def unscaled_mean(arm):
    variance = sample("variance", dist.InverseGamma(4.0, 3.0).expand([K]))
    y(dist.Normal(means()[arm], jnp.sqrt(variance[arm])))


def purchase(arm):
    bought = sample("y_bought", dist.Bernoulli(rates()[arm]))
    size = sample("size", dist.Normal(1, 0.5).expand([K]))
    basket = sample("y_basket", dist.LogNormal(size[arm], 0.5).mask(bought == 1))
    deterministic("reward", bought * basket)


def shares():
    return sample("theta", dist.Dirichlet(jnp.array([1.0, 2.0, 3.0])).expand([K]))


BETA, GAMMA, DIRICHLET = "Beta", "Gamma", "Dirichlet"
DIAGONAL, DENSE = "independent Gaussian", "dense Gaussian"
VARIANCE = "Gaussian with unknown variance"

# name: (model, actions, the posterior's family)
CONJUGATE = {
    "bernoulli": (lambda a: y(dist.Bernoulli(rates()[a])), ARMS, BETA),
    "plate and take": (in_plate, ARMS, BETA),
    "binomial": (lambda a: y(dist.Binomial(3 + a, rates()[a])), ARMS, BETA),
    "complement": (lambda a: y(dist.Bernoulli(1 - rates()[a])), ARMS, BETA),
    "known arm": (lambda a: y(dist.Bernoulli(jnp.where(a == 1, 0.3, rates()[a]))), ARMS, BETA),
    "repeats": (lambda a: summed(dist.Bernoulli(rates()[jnp.array([a, 0, a])])), ARMS, BETA),
    "uniform prior": (
        lambda a: y(dist.Bernoulli(sample("theta", dist.Uniform(0, 1).expand([K]))[a])),
        ARMS,
        BETA,
    ),
    "edges that fail": (masked_in_plate, LADDER, BETA),
    "exposure": (lambda a: y(dist.Poisson((a + 0.5) * intensities()[a])), ARMS, GAMMA),
    "waiting": (lambda a: y(dist.Exponential(intensities()[a] / 3)), ARMS, GAMMA),
    "stars": (lambda a: y(dist.Categorical(shares()[a])), ARMS, DIRICHLET),
    "multinomial": (lambda a: summed(dist.Multinomial(5, shares()[a])), ARMS, DIRICHLET),
    "normal": (
        lambda a: summed(dist.Normal(2 * means()[a] - 1, 2), sample_shape=(3,)),
        ARMS,
        DIAGONAL,
    ),
    "at.add": (lambda a: y(dist.Normal(means().at[1].add(2.0)[a], 1)), ARMS, DIAGONAL),
    "cond": (
        lambda a: y(
            dist.Normal(jax.lax.cond(a == 0, lambda x: 3 * x, jnp.negative, means()[a]), 1)
        ),
        ARMS,
        DIAGONAL,
    ),
    "log-normal": (lambda p: y(dist.LogNormal(jnp.log(delays()) - 0.5, 1)), LADDER, DIAGONAL),
    "links of no time": (
        lambda p: y(dist.LogNormal(jnp.log(TIMES * delays()), 0.5).mask(TIMES > 0)),
        LADDER,
        DIAGONAL,
    ),
    "linear": (lambda x: y(dist.Normal(x @ correlated(), 0.7)), CUBE, DENSE),
    "noise by action": (lambda x: y(dist.Normal(x @ means(), 1 + x[0] ** 2)), CUBE, DENSE),
    "correlated noise": (
        lambda x: summed(dist.MultivariateNormal(x * means(), COVARIANCE)),
        CUBE,
        DENSE,
    ),
    "correlated edges": (
        lambda p: y(dist.MultivariateNormal(means(E), np.eye(E) + 0.5)),
        LADDER,
        DENSE,
    ),
    "trip's total": (lambda p: y(dist.Normal(jnp.where(p, means(E), 0).sum(), 1)), LADDER, DENSE),
    "hierarchy": (hierarchy, ARMS, DENSE),
    "reparametrised": (handlers.reparam(hierarchy, {"theta": LocScaleReparam(0)}), ARMS, DENSE),
    "additive weather": (additive_weather, LADDER, DENSE),
    "multiplied weather": (multiplied_weather, LADDER, DENSE),
    "variance each": (variance_each(), ARMS, VARIANCE),
    "precision each": (precision_each, ARMS, VARIANCE),
    "one variance": (one_variance(lambda theta, arm: theta[arm]), ARMS, VARIANCE),
    "regression": (one_variance(jnp.dot), CUBE, VARIANCE),
    "known mean": (known_mean, ARMS, VARIANCE),
    "two parts": (purchase, ARMS, f"{BETA} × {DIAGONAL}"),
}


class Pointed(dist.Normal):
    def log_prob(self, value):
        return -jnp.abs(value - self.loc) - jnp.log(2)


@jax.custom_jvp
def rounded(x):
    return jnp.round(x)


rounded.defjvp(lambda primals, tangents: (rounded(*primals), *tangents))


def normal_at(change):
    return lambda arm: y(dist.Normal(change(means(), arm), 1))


def penalised(arm):
    theta = means()
    numpyro.factor("penalty", -(theta[0] ** 4))
    y(dist.Normal(theta[arm], 1))


def tempered(arm):
    theta = means()
    with handlers.scale(scale=0.5):
        y(dist.Normal(theta[arm], 1))


def noisy_rate(arm):
    theta = intensities()
    with bb.per_round():
        day = sample("day", dist.LogNormal(0, 0.2))
    y(dist.Poisson(day * theta[arm]))


# name: (model of ARMS, a word that the reason must hold)
NEAR_MISSES = {
    "shrunk": (lambda a: y(dist.Bernoulli(0.9 * rates()[a])), "probability"),
    "two minus": (lambda a: y(dist.Bernoulli((2 - rates()[a]) / 2)), "probability"),
    "clipped": (lambda a: y(dist.Bernoulli(jnp.clip(rates()[a], 1e-6, 1))), "max"),
    "logits": (lambda a: y(dist.Bernoulli(logits=rates()[a])), "BernoulliLogits"),
    "half uniform": (
        lambda a: y(dist.Bernoulli(sample("theta", dist.Uniform(0, 0.5).expand([K]))[a])),
        "Uniform",
    ),
    "capped far away": (normal_at(lambda t, a: jnp.where(t[a] > 99, 99, t[a])), "gt"),
    "one arm squared": (normal_at(lambda t, a: jnp.where(a == 2, t[a] ** 2, t[a])), "integer_pow"),
    "one branch": (
        normal_at(lambda t, a: jax.lax.cond(a == 2, jnp.sin, jnp.negative, t[a])),
        "sin",
    ),
    "one set": (normal_at(lambda t, a: t.at[2].set(t[1] * t[0])[a]), "mul"),
    "lying derivative": (normal_at(lambda t, a: rounded(t[a])), "custom_jvp"),
    "hidden": (normal_at(lambda t, a: t[a] + jax.lax.stop_gradient(t[0])), "stop_gradient"),
    "through int": (normal_at(lambda t, a: 1.0 * t[a].astype(int)), "convert"),
    "through float16": (normal_at(lambda t, a: t[a].astype("float16").astype(float)), "convert"),
    "argmax": (normal_at(lambda t, a: t[t.argmax()]), "argmax"),
    "unknown scale": (lambda a: y(dist.Normal(0, jnp.exp(means()[a]))), "scale"),
    "subclass": (lambda a: y(Pointed(means()[a], 1)), "Pointed"),
    "no logarithm": (lambda a: y(dist.Normal(delays(K)[a], 1)), "affine"),
    "shifted logarithm": (lambda a: y(dist.LogNormal(jnp.log(delays(K)[a] + 1e-6), 1)), "add"),
    "background": (lambda a: y(dist.Poisson(intensities()[a] + 0.1)), "rate"),
    "pooled": (lambda a: y(dist.Poisson(intensities().sum())), "rate"),
    "noisy rate": (noisy_rate, "day"),
    "factor": (penalised, "penalty"),
    "scaled": (tempered, "scaled"),
    "another's variance": (variance_each(pick=lambda a: jnp.minimum(a, 2)), "another mean's"),
    "wrong power": (variance_each(power=1.0), "square root"),
    "rolled": (variance_each(shift=1), "pair off"),
    "unscaled mean": (unscaled_mean, "square root"),
}
