"""Each sampler against SciPy, by Kolmogorov-Smirnov tests at the level 1e-4."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from bayesbandit.numerics import samplers
from bayesbandit.numerics.keys import as_key, seed_words

DRAWS = 50_000


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def key():
    return as_key(seed_words(0))


def draw(sampler, dtype, *parameters):
    """(cases, DRAWS), given one value of each parameter for each case."""
    tiled = [np.repeat(np.array(p, dtype)[:, None], DRAWS, 1) for p in parameters]
    draws = np.asarray(jax.jit(sampler)(key(), *tiled))
    assert draws.dtype == dtype
    return draws.astype(float)


def assert_uniform(u, case=None):
    assert stats.kstest(np.ravel(u), "uniform").pvalue > 1e-4, case


def test_uniform_and_normal(dtype):
    @jax.jit
    @jax.vmap
    def both(key):
        return samplers.uniform(key, (20, 25)), samplers.normal(key, (20, 25))

    u, z = (np.asarray(x).reshape(500, 500) for x in both(jax.random.split(key(), 500)))
    assert u.dtype == z.dtype == dtype
    assert_uniform(u)
    np.testing.assert_allclose(z, special.ndtri(u.astype(float)), rtol=20 * np.finfo(dtype).eps)
    for one, other in ((u[::2], u[1::2]), (u[:, ::2], u[:, 1::2])):
        assert stats.pearsonr(one.ravel(), other.ravel()).pvalue > 1e-4


def test_every_float32_normal_is_accurate():
    u = (np.arange(2**22) + 0.5) * 2.0**-23
    z = jax.jit(samplers.normal_quantile)(np.float32(u))
    np.testing.assert_allclose(z, special.ndtri(u), rtol=1e-6)


def test_gamma(dtype):
    shapes = [0.2, 0.999, 1, 1.5, 4, 30, 1e3, 1e6, 1e9] + [1e20] * (dtype is np.float64)
    for shape, x in zip(shapes, draw(samplers.gamma, dtype, shapes), strict=True):
        law = stats.gamma(shape) if shape < 1e9 else stats.norm(shape, shape**0.5)
        assert_uniform(law.cdf(x), shape)


def test_log_gamma_at_shapes_whose_draws_underflow(dtype):
    shapes = [1e-30, 1e-6, 1e-2, 2]
    for shape, x in zip(shapes, draw(samplers.log_gamma, dtype, shapes), strict=True):
        far = np.exp(shape * np.minimum(x, 0) - special.gammaln(shape + 1))
        assert_uniform(np.where(x < -50, far, special.gammainc(shape, np.exp(x))), shape)


@pytest.mark.slow
def test_beta(dtype):
    cases = [(0.5, 0.5), (1, 1), (2, 7), (0.1, 3), (1, 1e8), (1e8, 3e8), (300, 1), (1e-20, 3e-20)]
    *draws, coin = draw(samplers.beta, dtype, *zip(*cases, strict=True))
    for case, x in zip(cases, draws, strict=False):
        assert_uniform(stats.beta(*case).cdf(x), case)
    assert set(coin) == {0, 1}
    assert stats.binomtest(int(coin.sum()), DRAWS, 1 / 4).pvalue > 1e-4


def test_dirichlet(dtype):
    alpha = np.array([[0.3, 2, 50], [1e-10, 1e-10, 2e-10]], dtype)
    x = np.asarray(jax.jit(samplers.dirichlet)(key(), np.tile(alpha, (DRAWS, 1, 1))), float)
    np.testing.assert_allclose(x.sum(-1), 1, rtol=1e-6)
    for a, column in zip(alpha[0], x[:, 0].T, strict=True):
        assert_uniform(stats.beta(a, alpha[0].sum() - a).cdf(column), a)
    corners = np.bincount(x[:, 1].argmax(1))
    assert stats.chisquare(corners, DRAWS * np.array([1, 1, 2]) / 4).pvalue > 1e-4


def test_a_run_does_not_depend_on_its_block_and_bad_shapes_give_nan():
    keys, shapes = jax.random.split(key(), 6), jnp.tile(jnp.array([1.0, 2, 40, 1]), (6, 1))
    block = jax.jit(jax.vmap(samplers.gamma))
    usual = block(keys, shapes)
    odd = block(keys, shapes.at[0].set([0, -1, np.inf, np.nan]).at[1].set(0.01))
    assert np.isnan(odd[0]).all()
    np.testing.assert_array_equal(odd[2:], usual[2:])
    np.testing.assert_allclose(samplers.gamma(keys[3], jnp.array([1, 2, 40, 1])), usual[3], 1e-5)
