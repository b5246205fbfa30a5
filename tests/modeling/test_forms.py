"""No fact that the interpreter proves of a random program may fail numerically."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesbandit.modeling.forms import analyse, tracked

N = 3
MATRIX = np.array([[1.0, 2.0, 0.5], [0.3, 0.0, 1.0], [2.0, 1.0, 1.5]])
UNARY = {
    "neg": lambda x, i: -x,
    "exp": lambda x, i: jnp.exp(x),
    "log": lambda x, i: jnp.log(x),
    "sqrt": lambda x, i: jnp.sqrt(x),
    "square": lambda x, i: x**2,
    "power": lambda x, i: x**1.5,
    "invert": lambda x, i: 2 / x,
    "scale": lambda x, i: x * MATRIX[0],
    "scale by index": lambda x, i: x * (i + 2),
    "shift": lambda x, i: x + 0.5,
    "complement": lambda x, i: 1 - x,
    "two minus": lambda x, i: 2 - x,
    "roll": lambda x, i: jnp.roll(x, 1),
    "reverse": lambda x, i: x[::-1],
    "pick": lambda x, i: jnp.full(N, x[i]),
    "gather": lambda x, i: x[jnp.array([i, 0, i])],
    "fill": lambda x, i: x.at[jnp.array([0, 7, 1])].get(mode="fill", fill_value=0.25),
    "set": lambda x, i: x.at[i].set(0.7),
    "add at": lambda x, i: x.at[i].add(0.7),
    "where": lambda x, i: jnp.where(jnp.arange(N) == i, 0.3, x),
    "cond": lambda x, i: jax.lax.cond(i == 0, lambda x: x * x, lambda x: x, x),
    "sum": lambda x, i: jnp.full(N, x.sum()),
    "sum of one": lambda x, i: x[:, None].sum(1),
    "cumsum": lambda x, i: jnp.cumsum(x),
    "matrix": lambda x, i: MATRIX @ x,
    "relu": lambda x, i: jnp.maximum(x, 0.6),
    "floor": lambda x, i: (3 * x).astype(int).astype(float),
}
BINARY = {
    "add": lambda a, b, i: a + b,
    "sub": lambda a, b, i: a - b,
    "mul": lambda a, b, i: a * b,
    "div": lambda a, b, i: a / b,
    "select": lambda a, b, i: jnp.where(jnp.arange(N) == i, a, b),
    "compare": lambda a, b, i: jnp.where(a > 0.5, a, b),
    "join": lambda a, b, i: jnp.concatenate([a[:1], b[1:]]),
    "set from": lambda a, b, i: a.at[i].set(b[0]),
    "add from": lambda a, b, i: a.at[i].add(b[0]),
}
programs = st.recursive(
    st.sampled_from(["x", "x", "constant"]),
    lambda inner: (
        st.tuples(st.sampled_from(sorted(UNARY)), inner)
        | st.tuples(st.sampled_from(sorted(BINARY)), inner, inner)
    ),
    max_leaves=4,
)


def evaluate(program, x, i):
    if isinstance(program, str):
        return x if program == "x" else jnp.asarray(MATRIX[2])
    name, *operands = program
    return (UNARY | BINARY)[name](*(evaluate(operand, x, i) for operand in operands), i)


def fits(features, values):
    """Whether `values` is a linear function of `features`."""
    design = np.column_stack(features)
    residual = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
    return np.abs(residual).max() <= 1e-7 * (1 + np.abs(values).max())


@pytest.mark.slow
@settings(max_examples=250)
@given(programs, st.booleans(), st.integers(0, N - 1))
def test_proved_facts_hold(program, log, index):
    with jax.enable_x64(True):
        inputs = {"x": np.ones(N), "i": np.int64(0)}
        form = analyse(
            lambda v: evaluate(program, v["x"], v["i"]), inputs, {"x": tracked("x", log)}
        )
        x = np.random.default_rng(0).uniform(0.1, 0.9, (12 + 12 * N, N))
        for j in range(N):  # In block j + 1, element j alone stays as in the first block.
            x[12 * (j + 1) : 12 * (j + 2), j] = x[:12, j]
        values = np.asarray(jax.vmap(lambda x: evaluate(program, x, jnp.asarray(index)))(x))
    u, one = np.log(x) if log else x, np.ones(len(x))
    for place, f in enumerate(values.T):
        if not np.isfinite(f).all():
            continue
        constant = np.ptp(f) <= 1e-9 * np.abs(f).max()
        excused = form.mixed and constant
        same = [np.allclose(f[:12], f[12 * (j + 1) : 12 * (j + 2)]) for j in range(N)]
        assert form.deps or constant
        assert not form.affine or fits([one, u], f)
        assert not form.log_affine or not f.any() or fits([one, u], np.log(np.abs(f)))
        assert not form.single or any(same)
        assert form.route != () or same[place]
        assert not form.copy or excused or any(np.allclose(f, c) for c in x.T)
        assert not form.chance or excused or any(np.allclose(f, c) for c in [*x.T, *(1 - x.T)])
        if form.power is not None:
            assert excused or any(fits([c**form.power], f) for c in x.T)
        if form.shifted_power is not None:
            assert any(fits([one, c**form.shifted_power], f) for c in x.T)


def test_routes_tell_indexes_apart():
    def picks(v):
        return v["a"][v["i"]], jnp.sqrt(v["b"])[v["i"]] * 2, v["b"][v["i"] - 1], v["b"][v["j"]]

    inputs = {"a": np.ones(3), "b": np.ones(3), "i": 0, "j": 0}
    routes = [form.route for form in analyse(picks, inputs, {n: tracked(n) for n in "ab"})]
    assert routes[0] == routes[1] is not None
    assert len(set(routes)) == 3
