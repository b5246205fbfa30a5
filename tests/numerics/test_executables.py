"""The cache of compiled code, as a second process would meet it."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax.experimental.compilation_cache import compilation_cache

import bayesbandit as bb
from bayesbandit.core import executables
from bayesbandit.core.compiling import jit
from bayesbandit.core.precision import precision


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Lists the files of a new cache."""
    monkeypatch.setenv("BAYESBANDIT_CACHE", str(tmp_path))
    monkeypatch.setattr(executables, "WORTH_KEEPING", 0)
    folder = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # JAX reads those settings only once.
    yield lambda: sorted(tmp_path.glob("compiled/*"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_enable_compilation_cache", True)
    compilation_cache.reset_cache()


def root():
    return jit(lambda x, scale: {"root": jnp.linalg.cholesky(x["square"] * scale)})


def test_code_is_loaded_and_not_compiled_again(files, monkeypatch):
    settings, x = dict(jax.config.values), {"square": np.diag([1.0, 4.0])}
    root()(x, 1.0)
    monkeypatch.delattr(jax.stages.Lowered, "compile")
    np.testing.assert_allclose(root()(x, 4.0)["root"], np.diag([2, 4]))
    assert len(files()) == 1 and jax.config.values == settings


def test_loaded_code_gives_arrays_of_the_usual_type(files):
    for _ in range(2):
        assert jax.typeof(jit(lambda x: x + 1)(np.zeros(3, "f"))) == jax.typeof(jnp.zeros(3))


def test_programs_that_differ_are_kept_apart(files):
    for place in (5000, 5001):
        table = (np.arange(10_000) == place).astype(np.float32)
        assert jit(lambda x, table=table: (x * table).argmax())(1.0) == place
    assert [jit(f)(1.0, 2.0) for f in (lambda a, b: a + 1, lambda a, b: b + 1)] == [2, 3]
    same = jit(lambda x: x + 1e-10)
    assert same(1.0) == 1
    with precision():
        assert same(1.0) > 1
    assert len(files()) == 6


def test_a_model_with_other_constants_gets_its_own_posterior(files):
    for best in (3, 40, 3):
        prior = 5.0 * (np.arange(64) == best)

        def model(arm, prior=prior):
            level = numpyro.sample("level", dist.Normal(prior, 1))
            numpyro.sample("y", dist.Normal(level[arm], 1))

        agent, before = bb.Agent(bb.Problem(model, bb.Arms(64)), bb.Greedy(), seed=0), files()
        agent.update_from(pd.DataFrame({"arm": [best, 0], "y": [1, 2]}), action="arm", y="y")
        wanted = 3 * (np.arange(64) == best) + (np.arange(64) == 0)
        np.testing.assert_allclose(agent.posterior.mean()["level"], wanted, atol=1e-12)
    assert before and files() == before


def test_a_damaged_file_is_replaced(files):
    for _ in range(2):
        assert root()({"square": np.eye(1)}, 9.0)["root"] == 3
        [file] = files()
        file.write_bytes(file.read_bytes()[:-9])


def test_the_least_recently_used_goes_first(files, monkeypatch):
    def use(k):
        assert jit(lambda x: x * k)(1.0) == k

    use(2)
    [first] = files()
    monkeypatch.setattr(executables, "MOST_BYTES", 2.5 * first.stat().st_size)
    for k in (3, 2, 5):
        use(k)
    assert len(files()) == 2 and first in files()


@pytest.mark.parametrize("case", ["a callback", "turned off", "a shared folder"])
def test_nothing_is_kept(files, case, tmp_path, monkeypatch):
    if case == "turned off":
        monkeypatch.setenv("BAYESBANDIT_CACHE", "")
    if case == "a shared folder":
        (tmp_path / "compiled").mkdir()
        (tmp_path / "compiled").chmod(0o777)
    function = (lambda x: jax.pure_callback(np.sqrt, x, x)) if case == "a callback" else jnp.sqrt
    assert jit(function)(np.float32(4)) == 2 and not files()
