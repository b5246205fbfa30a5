"""The trace, and its fingerprint, are of the model as it was written."""

import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import deterministic, handlers, plate, sample
from numpyro.distributions import transforms
from zoo import ARMS, K, means, y

import bayesbandit as bb
from bayesbandit.modeling.program import Given, Program


def shifted(shift):
    return lambda arm: y(dist.Normal(means()[arm] + shift(arm), 1))


def lookup(c):
    return jax.jit(lambda arm: jnp.asarray(np.full(K, c))[arm])


def with_density(c):
    class Own(dist.Normal):
        def log_prob(self, value):
            return dist.Normal(self.loc, c).log_prob(value)

    return lambda arm: y(Own(means()[arm], 1))


def with_sampler(c):
    class Own(dist.Laplace):
        def sample(self, key, sample_shape=()):
            return c * super().sample(key, sample_shape)

    return lambda arm: y(dist.MixtureGeneral(dist.Categorical(jnp.ones(1)), [Own(means()[arm])]))


def with_transform(c):
    class Own(transforms.ExpTransform):
        def _inverse(self, y):
            return jnp.log(y) / c

    return lambda arm: y(dist.TransformedDistribution(dist.Normal(means()[arm], 1), Own()))


def with_function(c):
    def model(arm):
        law = Linked(means()[arm], 1)
        law.link = lambda x: c * x
        y(law)

    return model


class Linked(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(self.link(value))


HIDING = {
    "jit": lambda c: shifted(lookup(c)),
    "scan": lambda c: shifted(lambda a: lax.fori_loop(0, 2, lambda i, x: x + lookup(c)(a), 0.0)),
    "while": lambda c: shifted(lambda a: lax.while_loop(lambda x: x < lookup(c)(a), jnp.exp, 0.0)),
    "cond": lambda c: shifted(lambda a: lax.cond(a > 0, lookup(c), lambda a: 0.0, a)),
    "custom_jvp": lambda c: shifted(smooth(lookup(c))),
    "checkpoint": lambda c: shifted(jax.checkpoint(lookup(c))),
    "key": lambda c: shifted(lambda a, key=jax.random.key(int(c)): jax.random.normal(key)),  # noqa: B008
    "callback": lambda c: shifted(lambda a: jax.pure_callback(lambda a: c * a, 1.0 * a, a)),
    "density": with_density,
    "sampler": with_sampler,
    "transform": with_transform,
    "function": with_function,
}


def smooth(function):
    function = jax.custom_jvp(function)
    function.defjvp(lambda primals, tangents: (function(*primals), 0.0))
    return function


def fingerprint(name, constant):
    return Program(HIDING[name](constant), Given(0)).fingerprint


@pytest.mark.parametrize("name", HIDING)
def test_a_hidden_constant_changes_the_fingerprint(name):
    assert fingerprint(name, 2.0) == fingerprint(name, 2.0) != fingerprint(name, 3.0)


@pytest.mark.slow
def test_fingerprints_are_the_same_in_another_process():
    code = f"from {__name__} import *; print(*(fingerprint(name, 2.0) for name in HIDING))"
    folders = [Path(__file__).parents[i] for i in range(3)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders)), "PYTHONHASHSEED": "1"}
    done = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert done.stdout.split() == [fingerprint(name, 2.0) for name in HIDING], done.stderr


def test_a_store_is_replayed_for_a_model_with_other_hidden_constants(tmp_path):
    def agent(c):
        return bb.Agent(bb.Problem(HIDING["jit"](c), ARMS), bb.Greedy(), store=tmp_path / "x.db")

    with agent(2.0) as first:
        first.update(0, 2.3)
    with pytest.warns(bb.BanditWarning, match="model changed"), agent(-1.0) as second:
        assert second.posterior.mean()["theta"][0] == pytest.approx(0.3 + 3 * 2.25 / 3.25)


@pytest.mark.slow
def test_truths_with_other_hidden_constants_share_no_code_and_no_checkpoint(tmp_path):
    problem = bb.Problem(shifted(lambda a: 0), ARMS)

    def regret(gap, **settings):
        table = jax.jit(lambda arm: jnp.asarray(np.r_[0, np.full(K - 1, gap)])[arm])
        study = {"horizon": 20, "runs": 4, "truth": lambda arm: y(dist.Normal(table(arm), 1))}
        return float(bb.simulate(problem, bb.Uniform(), **study, **settings).regret.sum())

    assert regret(3.0) == pytest.approx(3 * regret(1.0, checkpoint=tmp_path), rel=1e-5)
    with pytest.raises(bb.DataError, match="other settings: truth"):
        regret(3.0, checkpoint=tmp_path)


def test_later_changes_to_a_helpers_array_have_no_effect():
    table = np.ones(K)
    problem = bb.Problem(shifted(jax.jit(lambda arm: jnp.asarray(table)[arm])), ARMS)
    table[:] = 100
    agent = bb.Agent(problem, bb.Greedy())
    agent.update(0, 1.3)
    assert agent.posterior.mean()["theta"][0] == pytest.approx(0.3)


@pytest.mark.slow
def test_a_density_that_changes_later_is_refused():
    scale = np.ones(())
    problem = bb.Problem(with_density(scale), ARMS)
    scale[...] = 2
    with pytest.raises(bb.ModelError, match="its class refers to has changed"):
        bb.Agent(problem, bb.Greedy()).update(0, 1.0)


def test_models_traced_in_several_threads_do_not_mix():
    def traced(c):
        return Program(shifted(lambda a: time.sleep(0.01) or c), Given(0)).fingerprint

    with ThreadPoolExecutor(3) as pool:
        assert [*pool.map(traced, range(3))] == [*map(traced, range(3))]


def step():
    return sample("step", dist.Normal(0, 1))


@pytest.mark.parametrize(
    "inside",
    [
        lambda a: lax.scan(lambda x, _: (x + step(), None), 0.0, length=3)[0],
        lambda a: lax.fori_loop(0, a, lambda i, x: x + step(), 0.0),
        lambda a: lax.while_loop(lambda x: x < 1, lambda x: x + step(), 0.0),
        lambda a: lax.cond(a > 0, step, lambda: 0.0),
        lambda a: jax.vmap(lambda x: x + step())(jnp.zeros(3)).sum(),
        lambda a: lax.map(lambda x: deterministic("step", x), jnp.zeros(3)).sum(),
        lambda a: jax.jit(step)(),
    ],
)
def test_a_site_inside_a_transformation_is_refused(inside):
    with pytest.raises(bb.ModelError, match="'step' is inside a JAX transformation"):
        bb.Problem(shifted(inside), ARMS)


def measured(arm):
    noise = sample("noise", dist.HalfNormal(1))
    mean = sample("mean", dist.Normal(0, 1))
    reading = sample("reading", dist.Normal(mean, 0.5))
    y(dist.Normal(mean + reading, noise))


def test_a_substituted_site_counts_as_an_observed_one_does():
    model = handlers.substitute(measured, {"noise": 1.0})
    substituted, observed = (
        bb.Problem(handler(model, {"reading": 3.0}), ARMS)
        for handler in (handlers.substitute, handlers.condition)
    )
    assert substituted.fingerprint == observed.fingerprint
    assert substituted.traced.factors == ("reading",)


def test_a_constant_density_or_an_intervention_is_no_evidence():
    model = handlers.do(handlers.substitute(measured, {"noise": 1.0}), {"reading": 3.0})
    agent = bb.Agent(bb.Problem(model, ARMS), bb.Greedy())
    agent.update(0, 5.0)
    assert agent.posterior.mean()["mean"] == pytest.approx(1)


@pytest.mark.parametrize("fix", [handlers.substitute, handlers.condition])
def test_fixed_noise_that_depends_on_a_parameter_is_refused(fix):
    def model(arm):
        mean = means()[0]
        with bb.per_round():
            y(dist.Normal(sample("day", dist.Normal(mean, 1)), 1))

    with pytest.raises(bb.ModelError, match="per-round site 'day' has a fixed value"):
        bb.Problem(fix(model, {"day": 0.0}), ARMS)


def regression(rows, noise):
    def model(arm):
        mean = means()[arm]
        with plate("data", rows):
            with noise():
                eps = sample("eps", dist.Normal(0, 3))
            deterministic("reward", y(dist.Normal(mean + eps, 4)).sum())

    return model


@pytest.mark.parametrize("rows", [1, 2, K])
def test_noise_under_the_outcomes_plate_must_be_marked(rows):
    with pytest.raises(bb.ModelError, match=r"'eps' lies under the plate 'data'.*per_round"):
        bb.Problem(regression(rows, lambda: handlers.mask(mask=True)), ARMS)


def test_noise_about_a_parameter_under_the_outcomes_plate_must_be_marked():
    def model(arm):
        level = sample("level", dist.Normal(0, 1))
        with plate("data", 1):
            y(dist.Normal(sample("row", dist.Normal(level, 1)) * arm, 0.1))

    with pytest.raises(bb.ModelError, match="'row' lies under the plate"):
        bb.Problem(model, ARMS)


def test_marked_noise_under_the_outcomes_plate_is_drawn_for_each_row():
    agent = bb.Agent(bb.Problem(regression(2, bb.per_round), ARMS), bb.Greedy())
    for _ in range(3):
        agent.update(0, [0.0, 1.0])
    assert agent.posterior.std()["theta"][0] == pytest.approx((1.5**-2 + 6 / 25) ** -0.5)


@pytest.mark.parametrize("seen", [lambda arm: jnp.arange(K) == arm, lambda arm: True])
def test_a_plate_over_the_arms_holds_parameters(seen):
    def model(arm):
        level = sample("level", dist.Normal(0, 1))
        with plate("arms", K):
            law = dist.Normal(sample("theta", dist.Normal(level, 1)), 1)
            deterministic("reward", y(law.mask(seen(arm)))[arm])

    assert bb.Problem(model, ARMS).traced.parameters == ("level", "theta")


GENERATOR, LEGACY, PYTHON = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
COUNTER = itertools.count()


def states():
    numpy = np.random.get_state(), LEGACY.get_state(), GENERATOR.bit_generator.state
    return repr((numpy, random.getstate(), PYTHON.getstate()))


@pytest.mark.parametrize(
    "draw",
    [
        lambda a: np.random.normal(),
        lambda a: 1.0 * (np.random.rand() < 1e-9),
        jax.jit(lambda a: random.gauss(0, 1)),
        lambda a: 1.0 * (GENERATOR.random() < 1e-9),
        lambda a: LEGACY.randint(2),
        lambda a: PYTHON.choice([0, 1]),
        lambda a: np.random.default_rng().integers(8),
        lambda a: time.time_ns() / 1e18,
        lambda a: next(COUNTER),
    ],
)
def test_outside_randomness_is_refused_and_left_as_it_was(draw):
    before = states()
    with pytest.raises(bb.ModelError, match="fixed for ever"):
        bb.Problem(shifted(draw), ARMS)
    assert states() == before


def test_seeded_constants_and_other_threads_draws_are_allowed():
    done = threading.Event()

    def draw():
        while not done.wait(0.001):
            random.random()

    thread = threading.Thread(target=draw)
    thread.start()
    try:
        problem = bb.Problem(shifted(lambda a: np.random.default_rng(5).normal()), ARMS)
    finally:
        done.set()
        thread.join()
    agent = bb.Agent(problem, bb.Greedy())
    agent.update(0, 0.3 + np.random.default_rng(5).normal())
    assert agent.posterior.mean()["theta"][0] == pytest.approx(0.3)
