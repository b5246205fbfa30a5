"""Quantiles against SciPy, to a thousandth of a standard deviation or a few rounding steps."""

from itertools import product

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesbandit.numerics.quantiles import beta_quantile, gamma_quantile, student_quantile

SHAPES = [0.01, 0.05, 0.5, 1, 2, 3.5, 10, 31, 33, 200, 1e4, 1e6, 1e8]
TAILS = [1e-9, 1e-6, 1e-3, 0.05, 0.3, 0.5, 0.7, 0.999]
beta_quantile = jax.jit(beta_quantile)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with jax.enable_x64(request.param is np.float64):
        yield request.param


def grid(dtype, *axes):
    return np.array(list(product(*axes)), dtype).T


def assert_close(found, exact, deviation, cases):
    found = np.asarray(found)
    allowed = 1e-3 * deviation + 8 * np.finfo(found.dtype).eps * np.abs(exact)
    wrong = ~(np.abs(found - exact) <= allowed)
    assert not wrong.any(), np.column_stack([*cases, found, exact, deviation])[wrong]


@pytest.mark.slow
def test_beta(dtype):
    cases = grid(dtype, SHAPES, SHAPES, TAILS, [0, 1])
    a, b, tail, upper = cases.astype(float)
    law = stats.beta(a, b)
    exact = np.where(upper, law.isf(tail), law.ppf(tail))
    assert_close(beta_quantile(*cases[:3], upper > 0), exact, law.std(), cases)


def test_beta_with_a_tiny_shape_has_the_right_probability_in_float32():
    cases = grid(np.float32, [1e-12, 1e-8, 1e-6, 1e-4, 1e-3], [1, 3.5, 200, 1e6], TAILS)
    a, b, tail = cases.astype(float)
    found = np.asarray(beta_quantile(*cases, True), float)
    assert np.all(stats.beta(a, b).sf(found * 1.001 + 1e-30) < tail + 1e-6)
    assert np.all(stats.beta(a, b).sf(found * 0.999) > tail - 1e-6)


@pytest.mark.slow
def test_gamma(dtype):
    cases = grid(dtype, SHAPES, TAILS, [0, 1])
    a, tail, upper = cases.astype(float)
    exact = np.where(upper, stats.gamma(a).isf(tail), stats.gamma(a).ppf(tail))
    # SciPy is a tenth of a deviation out at the largest shape, where Cornish-Fisher is exact.
    z = np.where(upper, 1, -1) * stats.norm.isf(tail)
    exact = np.where(a > 1e7, a + z * np.sqrt(a) + (z * z - 1) / 3, exact)
    assert_close(jax.jit(gamma_quantile)(*cases[:2], upper > 0), exact, np.sqrt(a), cases)


@pytest.mark.slow
def test_student(dtype):
    cases = grid(dtype, [0.5, 1, 2, 3, 10, 63, 65, 1e3, 1e7, np.inf], TAILS)
    exact = stats.t(cases[0].astype(float)).isf(cases[1].astype(float))
    # The deviation may be infinite, so the error is relative to the quantile itself.
    assert_close(jax.jit(student_quantile)(*cases), exact, 0.1 * (1 + np.abs(exact)), cases)


@given(st.floats(-1, 7), st.floats(-1, 7), st.floats(-7, -0.31), st.booleans())
def test_beta_anywhere(log_a, log_b, log_tail, upper):
    a, b, tail = case = np.float32([[10**log_a], [10**log_b], [10**log_tail]])
    law = stats.beta(float(a[0]), float(b[0]))
    exact = (law.isf if upper else law.ppf)(tail.astype(float))
    assert_close(beta_quantile(a, b, tail, upper), exact, np.full(1, law.std()), case)


def test_bad_arguments_give_nan():
    for case in [(0, 1, 0.1), (1, -1, 0.1), (np.inf, 1, 0.1), (1, 1, 0), (1, 1, 1), (1, 1, np.nan)]:
        assert np.isnan(beta_quantile(*np.float32(case)[:, None], True))
