"""More parameters than particles, and runs that share a block."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from inference.sampled_checks import key, moments, on_grid, rows_of, troubles
from numpyro import sample
from scipy import stats

import bayesbandit as bb
from bayesbandit.modeling.model import Row

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.slow
def test_student_t_delays_are_learnt_on_anaheim(shared):
    paths = bb.Paths(bb.read_network(shared / "data/roads/Anaheim_net.tntp"), 1, 38)
    time, rng = paths.attribute("time"), np.random.default_rng(0)
    model = bb.models.student_t_delays(paths, mean=time, spread=0.5)
    problem = bb.Problem(model, paths, inference=bb.SMC(particles=128))
    route = np.asarray(jax.jit(paths.best)(key(0), -time).action)
    y = rng.lognormal(0, 0.5, paths.size) + 0.25 * rng.standard_t(3, (4, paths.size))
    seen = np.tile(route, (4, 1))
    rows = Row(seen, None, {"y": (y * time * seen).astype("f")}, {"y": seen}, np.ones(4, "f"))
    posterior = problem.posterior
    state = jax.jit(lambda: posterior.update(key(2), posterior.init(key(1), 4), rows))()

    log = np.linspace(-4, 3, 4000)
    data = stats.t(3, np.exp(log), 0.25).logpdf(y[:, route, None]).sum(0)
    densities = data + stats.norm(-0.125, 0.5).logpdf(log)
    mean, std = np.transpose([on_grid(np.exp(log), density) for density in densities])
    means, stds = (x["theta"] / time for x in moments(problem, state))
    assert not troubles(problem, state) and state.table.used == seen.sum()
    assert np.sqrt(np.mean(np.square((means[route] - mean) / std))) < 0.15
    assert np.sqrt(np.mean(np.square(stds[route] / std - 1))) < 0.15
    prior_std = np.expm1(0.25) ** 0.5
    assert np.sqrt(np.mean(np.square(means[~route] - 1))) < 0.15 * prior_std
    assert abs(stds[~route].mean() / prior_std - 1) < 0.05


@pytest.mark.slow
def test_a_run_with_integrated_noise_is_right_whatever_shares_its_block():
    def model(arm):
        scale = sample("scale", dist.LogNormal(0, 1))
        with bb.per_round():
            rate = sample("rate", dist.Gamma(2, 1 / scale))
        sample("y", dist.Poisson(rate))

    problem = bb.Problem(model, bb.Arms(2))
    posterior, y = problem.posterior, np.arange(40) % 5

    @jax.jit
    @jax.vmap
    def block(rows):
        state = posterior.update(key(1), posterior.init(key(0), 40), rows)
        return posterior.moments(state), posterior.troubles(state), posterior.sample(key(2), state)

    def beside(other):
        rows = jax.tree.map(lambda *x: np.stack(x), rows_of(y), rows_of(other))
        return jax.tree.map(lambda x: np.asarray(x)[0], block(rows))

    (means, stds), counts, _ = found = beside(y)
    np.testing.assert_equal(beside(np.arange(40)), found)
    log = np.linspace(-2, 2, 2000)
    data = stats.nbinom(2, 1 / (1 + np.exp(log))).logpmf(y[:, None]).sum(0)
    mean, std = on_grid(np.exp(log), data - log**2 / 2)
    assert not any(counts.values()) and "rough_integrals" in counts
    assert abs(means["scale"] - mean) < 4 * std / 256**0.5
    assert abs(stds["scale"] / std - 1) < 4 / 512**0.5
