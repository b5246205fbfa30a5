"""Log densities, with per-round sites averaged out, against SciPy."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import sample
from scipy import integrate, stats

import bayesbandit as bb
from bayesbandit.inference.base import pad
from bayesbandit.inference.conjugate.families import part_of
from bayesbandit.inference.sampled.coordinates import Position
from bayesbandit.inference.sampled.records import Entries, RowRecords
from bayesbandit.inference.sampled.table import RecordTable
from bayesbandit.inference.sampled.target import Bridge, Target
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.likelihood import Likelihood
from bayesbandit.modeling.model import Model, Row
from bayesbandit.numerics.batching import run_once

pytestmark = pytest.mark.usefixtures("float64")


def traced(function, actions=None):
    return Model(function, actions or bb.Arms(2), Contexts(None))


def target_of(model):
    return Target(model, part_of(model, set(model.sites)), 25)


def evaluate(function, thetas, ys, seen=True):
    """The log likelihood, its error and its slope, for pairs of `theta` and `y`."""
    likelihood = Likelihood(traced(function))

    def one(theta, y):
        row = Row(0, None, {"y": y}, {"y": jnp.broadcast_to(seen, y.shape)})
        both = jax.value_and_grad(lambda t: likelihood.with_error({"theta": t}, row), has_aux=True)
        (value, error), slope = both(theta)
        return value, error, slope

    return run_once(jax.vmap(one), np.asarray(thetas, float), np.asarray(ys))


def agrees(function, exact, thetas, ys, seen=True):
    value, error, slope = evaluate(function, thetas, ys, seen)
    pairs = list(zip(thetas, np.asarray(ys), strict=True))
    np.testing.assert_allclose(value, [exact(t, y) for t, y in pairs], atol=5e-3)
    slopes = [(exact(t + 1e-4, y) - exact(t - 1e-4, y)) / 2e-4 for t, y in pairs]
    np.testing.assert_allclose(slope, slopes, atol=0.02, rtol=0.01)
    assert error.max() < 0.05


@pytest.mark.parametrize(("factors", "size", "joint"), [(2, 5, 0), (8, 5, 0), (7, 9, 1)])
def test_gaussian_noise_is_folded_whatever_the_parameters_do(factors, size, joint):
    rng = np.random.default_rng(0)
    loadings, own = rng.normal(size=(size, factors)), 0.2 * np.eye(size) + 0.1 * joint
    seen = np.arange(size) != 1

    def model(arm):
        theta = sample("theta", dist.HalfNormal(1))
        with bb.per_round():
            day = sample("day", dist.Normal(1, theta).expand([factors]))
        centre = jnp.sin(theta) + loadings @ day
        law = dist.MultivariateNormal(centre, own) if joint else dist.Normal(centre, 0.2**0.5)
        sample("y", law)

    def exact(theta, y):
        covariance = (own + theta**2 * loadings @ loadings.T)[seen][:, seen]
        mean = np.sin(theta) + loadings.sum(1)
        return stats.multivariate_normal(mean[seen], covariance).logpdf(y[seen])

    agrees(model, exact, [0.3, 2.0], rng.normal(size=(2, size)), seen)


def test_noise_on_each_element_adds_to_its_variance():
    def model(arm):
        theta = sample("theta", dist.HalfNormal(1))
        with bb.per_round():
            own = sample("own", dist.Normal(0, theta).expand([3]))
        sample("y", dist.LogNormal(1 + 2 * own, 0.5))

    def exact(theta, y):
        return stats.lognorm(np.hypot(0.5, 2 * theta), scale=np.e).logpdf(y).sum()

    agrees(model, exact, [0.1, 2.0], [[1.0, 2.0, 9.0]] * 2)


@pytest.mark.parametrize("shape", [(), (5,)])
def test_a_gamma_rate_makes_poisson_counts_negative_binomial(shape):
    def model(arm):
        theta = sample("theta", dist.HalfNormal(1))
        with bb.per_round():
            rate = sample("rate", dist.Gamma(theta, 0.1).expand(shape))
        sample("y", dist.Poisson(rate))

    ys = (
        np.array([0, 3, 40, 900, 0]).reshape(-1, *[1] * len(shape))
        + np.arange(5)[: 5 if shape else 1]
    )
    exact = lambda theta, y: stats.nbinom(theta, 0.1 / 1.1).logpmf(y).sum()  # noqa: E731
    agrees(model, exact, [0.7, 2.0, 1.0, 3.0, 30.0], ys)


def test_heavy_tailed_noise_is_found_under_a_sharp_outcome():
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1))
        with bb.per_round():
            shock = sample("shock", dist.StudentT(2, theta, 1))
        sample("y", dist.Normal(shock, 0.01))

    def exact(theta, y):
        both = lambda e: stats.t(2).pdf(y - theta - 0.01 * e) * stats.norm.pdf(e)  # noqa: E731
        return np.log(integrate.fixed_quad(both, -8, 8, n=60)[0])

    agrees(model, exact, [0.0, 0.3, -1.0], [0.2, 7.0, 60.0])


def test_discrete_noise_is_enumerated_around_gaussian_noise():
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1))
        with bb.per_round():
            jam = sample("jam", dist.Bernoulli(logits=theta))
            kind = sample("kind", dist.Categorical(jnp.array([0.2, 0.3, 0.5])))
            day = sample("day", dist.Normal(0, 1 + jam))
        sample("y", dist.Normal(3 * jam + kind + day, 0.5))

    def exact(theta, y):
        jam, kind = np.arange(2)[:, None], np.arange(3)
        chances = stats.bernoulli(stats.logistic.cdf(theta)).pmf(jam) * [0.2, 0.3, 0.5]
        return np.log(np.sum(chances * stats.norm(3 * jam + kind, np.hypot(1 + jam, 0.5)).pdf(y)))

    agrees(model, exact, [0.4, -2.0], [1.0, 9.0])  # At a logit of 0, NumPyro's slope is wrong.


def test_two_continuous_sites_are_integrated_together():
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1))
        with bb.per_round():
            precision = sample("precision", dist.Gamma(2, 2))
            shock = sample("shock", dist.Laplace(theta, 1e-3))
        sample("y", dist.Normal(shock, precision**-0.5))

    value, error, _ = evaluate(model, [0.0, 1.0], [0.5, 6.0])
    assert np.all(np.abs(value - stats.t(4).logpdf([0.5, 5.0])) < error + 1e-3)


@pytest.mark.parametrize(
    ("noise", "cause"),
    [
        (dist.Gamma(1, 1).expand([3]), "3 continuous elements"),
        (dist.Poisson(3.0), "cannot be listed"),
        (dist.Bernoulli(0.5).expand([40]), "more than 256"),
    ],
)
def test_noise_that_cannot_be_averaged_is_refused(noise, cause):
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1))
        with bb.per_round():
            shock = sample("shock", noise)
        sample("y", dist.Normal(theta + shock.sum(), 1))

    with pytest.raises(bb.ModelError, match=cause):
        Likelihood(traced(model))


def test_a_factor_counts_once_unless_it_depends_on_the_round():
    def model(arm):
        theta = sample("theta", dist.Normal(0, 1))
        sample("earlier", dist.Normal(theta, 2), obs=jnp.array([1.0, 2.0]))
        numpyro.factor("each", -theta * (arm + 1))
        with numpyro.handlers.scale(scale=3.0):
            sample("y", dist.Normal(theta, 1))

    likelihood, thetas = Likelihood(traced(model)), np.array([0.5, -1.0])
    rows = Row(np.arange(2), None, {"y": np.array([0.0, 2.0])}, {"y": np.ones(2, bool)})
    prior, each = run_once(
        lambda v: (jax.vmap(likelihood.log_prior)(v), likelihood.pointwise(v, rows)),
        {"theta": thetas},
    )
    column = thetas[:, None]
    earlier = stats.norm(column, 2).logpdf([1, 2]).sum(1)
    np.testing.assert_allclose(prior, stats.norm.logpdf(thetas) + earlier, rtol=1e-5)
    np.testing.assert_allclose(each, 3 * stats.norm(column).logpdf([0, 2]) - column * [1, 2], 1e-5)


@pytest.mark.parametrize("form", [Entries, RowRecords])
def test_padding_and_masked_entries_leave_density_and_gradient_alone(form):
    """The first link takes no time, so its location is log 0, with an infinite slope."""
    paths = bb.Paths(nx.DiGraph([(0, 1), (1, 2), (1, 3), (2, 3)]), 0, 3)
    time = np.array([0.0, 1.0, 2.0, 3.0])

    def model(path):
        theta = sample("theta", dist.LogNormal(0, 1))
        busy = 1 if form is Entries else jnp.where(path, 1, 0)
        sample("y", dist.LogNormal(jnp.log(theta * time * busy), 0.5).mask(time > 0))

    target = target_of(traced(model, paths))
    assert type(target.records) is form
    routes = np.array([[1, 1, 0, 1], [1, 0, 1, 0]], bool)[[0, 1, 1, 0, 0]]
    seen, y = routes & (time > 0), np.random.default_rng(0).lognormal(size=(5, 4))
    rows = pad(Row(routes, None, {"y": y * seen}, {"y": seen}, np.ones(5)), 8)

    def point(rows):
        bridge = Bridge.at(target.store(target.table(8), rows))
        at = Position(jnp.array([0.3]), jnp.zeros(0, int))
        return target.point(at, target.coordinates.non_centred(), bridge)

    found, centre = run_once(point, rows), 0.3 + np.log(np.broadcast_to(time, y.shape)[seen])
    data = stats.lognorm(0.5, scale=np.exp(centre)).logpdf(y[seen]).sum()
    assert found.log_density == pytest.approx(stats.norm.logpdf(0.3) + data, rel=1e-5)
    assert found.gradient[0] == pytest.approx(4 * (np.log(y[seen]) - centre).sum() - 0.3, rel=1e-5)


merge = jax.jit(RecordTable.merge)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), min_size=12, max_size=12))
def test_equal_records_share_a_slot(pairs):
    records, weights = np.array(pairs, np.float32).T
    merged = merge(RecordTable.empty(jax.ShapeDtypeStruct((), np.float32), 12), records, weights)
    for table in map(jax.device_get, (merged, merged.reserve(40))):
        assert table.used == len(set(records[weights > 0]))
        totals = np.bincount(table.records.astype(int), table.weight, 6)
        np.testing.assert_array_equal(totals, np.bincount(records.astype(int), weights, 6))
