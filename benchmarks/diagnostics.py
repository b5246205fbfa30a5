"""How often `bb.diagnostics.check` raises alarms, on logs collected by Thompson sampling.

Run it as `python benchmarks/diagnostics.py [--logs 200] [--rounds 500] [CASE ...]`. It exits with 1
if over 5% of a right model's logs raise an alarm, or under 90% of a wrong one's raise its own.
"""

import argparse
import inspect
import sys
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandit as bb
from bayesbandit.inference.base import IMPOSSIBLE
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.keys import as_key, seed_words
from bayesbandit.numerics.trees import stacked
from bayesbandit.policies.learner import Learner

NAMES = ("prior", "mean", "dispersion", "tails", "drift", "correlation")
PRICES = [4.0, 5.0, 6.0]
FEATURES = np.array([[1.0, 0.0], [1.0, 1.0], [0.5, -1.0]])


def arms(noise=lambda mean: dist.Normal(mean, 1), change=None):
    """Three arms with standard normal means, which change sign after the round `change`."""

    def model(arm, t=1):
        mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
        sign = 1 if change is None else jnp.where(t > change, -1, 1)
        numpyro.sample("y", noise(sign * mean[arm]))

    return model


def unknown_variance(arm):
    variance = numpyro.sample("variance", dist.InverseGamma(3, 2))
    mean = numpyro.sample("mean", dist.Normal(0, jnp.sqrt(variance)).expand([3]))
    numpyro.sample("y", dist.Normal(mean[arm], jnp.sqrt(variance)))


def reversal(change):
    """Click rates of 0.7, 0.5 and 0.3, in the opposite order after the round `change`."""

    def model(arm, t):
        rates = jnp.array([0.7, 0.5, 0.3])
        numpyro.sample("y", dist.Bernoulli(jnp.where(t > change, rates[::-1], rates)[arm]))

    return model


def step(change):
    """Every arm's mean falls by one standard deviation of the noise."""

    def model(arm, t):
        mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(mean[arm] - (t > change), 1))

    return model


def bursts(arm):
    demand = numpyro.sample("demand", dist.Gamma(2, 0.2).expand([3]))
    numpyro.sample("y", dist.NegativeBinomial2(demand[arm], 10))


def curved(bend):
    """A mean that depends on the arm and, through `bend`, on a context between -2 and 2."""

    def model(arm, x):
        mean = numpyro.sample("mean", dist.Normal(0, 1).expand([3]))
        numpyro.sample("y", dist.Normal(mean[arm] + bend(x), 1))

    return model


def line(arm, x):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    curved(lambda x: slope * x)(arm, x)


def by_device(arm, x):
    """Two of the arms trade places with the sign of the context."""
    rates = jnp.where(x > 0, jnp.array([0.6, 0.3, 0.2]), jnp.array([0.3, 0.6, 0.2]))
    numpyro.sample("y", dist.Bernoulli(rates[arm]))


def blind_clicks(arm, x):
    bb.models.beta_bernoulli(3)(arm)


def cases(rounds):
    """By name: the agent's model, its actions, the truth if it differs, and the finding wanted."""
    three, bridge, half = bb.Arms(3), bb.models.binomial_bridge(4), rounds // 2
    clicks, normal = bb.models.beta_bernoulli(3), arms()
    delays, weather = bb.models.lognormal_delays(bridge), bb.models.weather(bridge)
    demand = bb.models.poisson_demand(PRICES)
    student = arms(lambda mean: dist.StudentT(3, mean, 1))
    unit_student = arms(lambda mean: dist.StudentT(3, mean, 3**-0.5))
    return {
        "clicks": (clicks, three, None, None),
        "normal": (normal, three, None, None),
        "variance": (unknown_variance, three, None, None),
        "poisson": (demand, three, None, None),
        "delays": (delays, bridge, None, None),
        "weather": (weather, bridge, None, None),
        "shared-weather": (delays, bridge, weather, "correlation"),
        "student": (normal, three, student, "tails"),
        "student-unit-variance": (normal, three, unit_student, "tails"),
        "student-learnt-variance": (unknown_variance, three, student, "tails"),
        "reversed-clicks": (clicks, three, reversal(half), "drift"),
        "fallen-means": (normal, three, step(half), "drift"),
        "noisy": (normal, three, arms(lambda mean: dist.Normal(mean, 1.5)), "dispersion"),
        "bursts": (demand, three, bursts, "dispersion"),
        "outliers": (normal, three, bb.worlds.outliers(normal, 0.05, 10), "tails"),
        "shifted": (normal, three, arms(lambda mean: dist.Normal(mean + 4, 1)), "prior"),
        "logistic": (bb.models.logistic(FEATURES), three, None, None),
        "line": (line, three, None, None),
        "unused-context": (blind_clicks, three, None, None),
        "curved": (line, three, curved(lambda x: 0.4 * x**2), "mean"),
        "ignored-context": (curved(lambda x: 0), three, curved(lambda x: 0.3 * x), "mean"),
        "ignored-device": (blind_clicks, three, by_device, "mean"),
    }


def thompson_logs(problem, truth, rounds, count, seed):
    """Agents that hold the logs of compiled Thompson sampling, each with parameters of its own."""
    learner, world = Learner(problem, bb.Thompson()), problem.traced
    if truth is not None:
        with problem.precision():
            world = Model(truth, problem.actions, world.contexts, clocked=True)

    @jax.jit
    def run(number):
        keys = jax.random.split(jax.random.fold_in(as_key(seed_words(seed)), number), 3)
        parameters = world.draw_parameters(keys[0])

        def play(known, t):
            own = jax.random.split(jax.random.fold_in(keys[1], t), 4)
            context = world.contexts.draw(own[3])
            choice = learner.choose(own[0], known, learner.turn(known, t, context))
            row = world.draw_round(own[1], parameters, Given(choice.action, context, t))
            return learner.learn(own[2], known, *stacked((row, choice.memo))), row

        known, rows = jax.lax.scan(play, learner.init(keys[2], rounds), jnp.arange(1, rounds + 1))
        return rows, problem.posterior.troubles(known.belief).get(IMPOSSIBLE, 0)

    for number in range(count):
        with problem.precision():
            rows, refused = jax.device_get(run(number))
        assert not refused
        agent, y = bb.Agent(problem, bb.Thompson(), seed=number), rows.y["y"]
        if problem.actions.encoding.one_arm:
            log = pd.DataFrame({"arm": rows.action, "y": y, "x": rows.context})
            agent.update_from(log, action="arm", y="y", context="x" if world.contexts else None)
        else:
            for chosen, delays in zip(rows.action, y, strict=True):
                route = problem.actions.decode(chosen)
                agent.update(route, delays[problem.actions.places(route)])
        yield agent


def alarms(names, logs, rounds):
    every, problems, missed = cases(rounds), {}, []
    print(f"Per cent of {logs} logs of {rounds} rounds")
    print(f"{'case':24}{'any':>7}", *(f"{name:>11}" for name in NAMES))
    for name in names or every:
        model, actions, truth, wanted = every[name]
        if model not in problems:
            contextual = [*inspect.signature(model).parameters][1:] == ["x"]
            contexts = np.linspace(-2, 2, 400) if contextual else None
            problems[model] = bb.Problem(model, actions, contexts=contexts)
        found, seed = Counter(), [*every].index(name)
        for agent in thompson_logs(problems[model], truth, rounds, logs, seed):
            report = bb.diagnostics.check(agent, seed=agent.seed)
            found.update([*report.problems, *["any"] * (not report.ok)])
        rates = {key: 100 * found[key] / logs for key in ("any", *NAMES)}
        print(f"{name:24}{rates['any']:7.1f}", *(f"{rates[n]:11.1f}" for n in NAMES), flush=True)
        if rates["any"] > 5 if wanted is None else rates[wanted] < 90:
            missed.append(name)
    return missed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE")
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=500)
    given = parser.parse_args()
    missed = alarms(given.names, given.logs, given.rounds)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)
