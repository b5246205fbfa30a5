"""SMC says when it may be wrong, and works inside agents and simulations."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from inference.sampled_checks import assert_close, fit, moments, on_grid, rows_of, troubles
from numpyro import sample

import bayesbandit as bb
from bayesbandit.inference.base import IMPOSSIBLE
from bayesbandit.inference.sampled import troubles as kinds

pytestmark = pytest.mark.usefixtures("float64")


def bounded(arm):
    top = sample("top", dist.LogNormal(0, 0.5))
    sample("y", dist.Uniform(0, top))


@pytest.fixture(scope="module")
def walled():
    return bb.Problem(bounded, bb.Arms(2))


@pytest.mark.parametrize(("largest", "allowed"), [(1.5, set()), (8.0, {kinds.COLLAPSED})])
@pytest.mark.slow
def test_a_wall_that_moves_with_the_data_even_past_every_particle(walled, largest, allowed):
    y = np.append(np.linspace(0.1, 1, 20), largest)
    top = np.linspace(largest, 3 * largest, 10_000)
    exact = on_grid(top, -22 * np.log(top) - 2 * np.log(top) ** 2)
    states = [fit(walled, rows_of(y), seed) for seed in range(8)]
    assert_close(walled, states, {"top": exact}, allowed)


@pytest.mark.slow
def test_an_impossible_outcome_is_counted_and_left_out(walled):
    before, after = (fit(walled, rows_of(y), 0) for y in ([0.5], [0.5, -1.0]))
    assert troubles(walled, after) == {IMPOSSIBLE}
    assert moments(walled, after) == moments(walled, before)
    assert after.table.weight.sum() == 1


@pytest.mark.slow
def test_starved_settings_are_counted_and_named():
    def needles(arm):
        theta = sample("theta", dist.Normal(0, 1))
        sample("y", dist.Normal(jnp.sin(40 * jnp.sqrt(theta + 1.5)), jnp.where(arm, 1e-5, 1e-2)))

    problem = bb.Problem(needles, bb.Arms(2), inference=bb.SMC(max_stages=2, max_moves=1))
    met = [troubles(problem, fit(problem, rows_of([0.3], [arm]), 0)) for arm in (0, 1)]
    expected = {kinds.COLLAPSED, kinds.UNMIXED, kinds.LOW_ACCEPTANCE, kinds.DIVERGENCES}
    assert set.union(*met) == expected | {kinds.NON_FINITE}
    assert all("bb.SMC(" in problem.posterior.advice[name] for name in expected)


@pytest.mark.parametrize(
    "settings",
    [{"particles": 1}, {"particles": 100.5}, {"max_moves": True}, {"target_acceptance": 1}],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(bb.ModelError, match=next(iter(settings))):
        bb.SMC(**settings)


def clicks(arm):
    theta = sample("theta", dist.Beta(1, 1).expand([3]))
    sample("y", dist.Bernoulli(theta[arm]))


@pytest.mark.slow
def test_an_agent_neither_recompiles_nor_grows():
    compilations = []

    def listen(event, seconds, **_):
        compilations.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    agent = bb.Agent(bb.Problem(clicks, bb.Arms(3), inference="mcmc"), bb.Thompson(), seed=0)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for t in range(500):
            agent.update(t % 2, int(t % 10 < 3))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 1 <= len(compilations) <= 10
    exact = dist.Beta(np.array([101.0, 51, 1]), np.array([151.0, 201, 1]))
    gap = (agent.posterior.mean()["theta"] - exact.mean) / exact.variance**0.5
    assert np.abs(gap).max() < 4 / 150**0.5


@pytest.mark.slow
def test_thompson_sampling_earns_what_it_does_when_exact():
    sampled, exact = (
        bb.simulate(
            bb.Problem(clicks, bb.Arms(3), inference=how), bb.Thompson(), horizon=100, runs=128
        )
        for how in ("mcmc", "exact")
    )
    gaps = (sampled.total_regret - exact.total_regret).values
    assert abs(gaps.mean()) < 4 * gaps.std() / gaps.size**0.5
    assert all(sampled[name].sum() == 0 for name in (kinds.COLLAPSED, kinds.DIVERGENCES))
