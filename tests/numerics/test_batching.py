import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bayesbandit.numerics.batching import COMPILER_OPTIONS, block_max, rarely, whole_block

VALUES = [np.float32(3), np.float32([1, 5, 2, 3]), np.float32([[1, 3, 2], [4, 9, 6]])]
depths = pytest.mark.parametrize("values", VALUES, ids=["alone", "vmap", "nested"])


def over(function, values):
    for _ in range(np.ndim(values)):
        function = jax.vmap(function)
    return jax.jit(function, compiler_options=COMPILER_OPTIONS)(values)


@depths
def test_block_max_is_shared_by_all_runs(values):
    np.testing.assert_array_equal(over(block_max, values), np.full_like(values, values.max()))


@depths
@pytest.mark.parametrize("limit", [2, 100])
def test_rarely_runs_only_where_needed(values, limit):
    calls = []

    def record(value):
        calls.append(float(value))
        return value

    def add(pair, extra):
        return pair[0] + jax.pure_callback(record, extra, extra), pair[1] + 1

    total, count = over(lambda x: rarely(x > limit, add, (x, jnp.int32(0)), 10 * x), values)
    needed = np.asarray(values > limit)
    np.testing.assert_array_equal(total, np.where(needed, 11 * values, values))
    np.testing.assert_array_equal(count, needed)
    assert sorted(calls) == sorted(10 * np.asarray(values)[needed])


@depths
def test_whole_block_sees_every_run_at_once(values):
    def solve(x, shared):
        return x * shared.sum(1), jnp.full(len(x), len(x))

    product, runs = over(lambda x: whole_block(solve)(x, jnp.ones(2)), values)
    np.testing.assert_array_equal(product, 2 * values)
    assert (runs == values.size).all()


@pytest.mark.slow
def test_threads_that_all_factorise_batches_do_not_deadlock():
    """Under plain `jax.jit`, this hangs on jaxlib 0.10."""
    script = """
import os, threading, jax, jax.numpy as jnp, numpy as np
from bayesbandit.core.compiling import jit
roots = np.tril(np.random.default_rng(0).uniform(0, 0.1, (3, 21, 48, 48))) + np.eye(48)
def again(_, x):
    root = jnp.linalg.cholesky(x @ x.mT)
    return root @ jnp.linalg.solve(root, root)
run, found = jit(lambda x: jax.lax.fori_loop(0, 20, again, x)), []
work = lambda: found.append(np.asarray(run(roots)))
threads = [threading.Thread(target=work) for _ in range(2 * os.cpu_count())]
[x.start() for x in threads], [x.join() for x in threads]
np.testing.assert_allclose(found, [roots] * len(threads), atol=1e-3)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
