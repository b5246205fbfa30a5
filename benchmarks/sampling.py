"""How accurate the sampled posteriors are.

python benchmarks/sampling.py [accuracy] [coverage] [regret] [roads NETWORK.tntp]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

import bayesbandit as bb
from bayesbandit.inference.sampled.chains import run_nuts
from bayesbandit.modeling.program import Given
from bayesbandit.numerics.keys import as_key, seed_words

NORMAL = dist.Normal(0, 1).expand([3])


def key(seed):
    return as_key(seed_words(seed))


def linear(noise):
    arms = np.random.default_rng(0).normal(size=(10, 3))

    def model(arm):
        sample("y", dist.Normal(jnp.asarray(arms)[arm] @ sample("theta", NORMAL), noise))

    return model, bb.Arms(10)


def lognormal(arm):
    theta = sample("theta", dist.LogNormal(0, 0.5).expand([3]))
    sample("y", dist.LogNormal(jnp.log(theta[arm]) - 0.5, 1))


CONJUGATE = {
    "Bernoulli": (bb.models.beta_bernoulli(3), bb.Arms(3)),
    "linear": linear(1.0),
    "linear, noise 0.02": linear(0.02),
    "log-normal": (lognormal, bb.Arms(3)),
}


def logistic(arm, x):
    sample("y", dist.Bernoulli(logits=sample("theta", NORMAL) @ x))


def robust(noise):
    def model(arm, x):
        sample("y", dist.StudentT(3, sample("theta", NORMAL) @ x, noise))

    return model


def funnel(arm, x):
    level, spread = sample("level", dist.Normal(-1, 1)), sample("spread", dist.HalfNormal(1))
    theta = sample("theta", dist.Normal(level, spread).expand([3]))
    sample("y", dist.Bernoulli(logits=theta[arm]))


def overdispersed(arm, x):
    theta = sample("theta", NORMAL)
    with bb.per_round():
        day = sample("day", dist.Normal(0, 0.5))
    sample("y", dist.Poisson(jnp.exp(theta[arm] + day)))


def simulated(model, seed, count):
    """Parameters from the prior, and rows of random actions."""
    first, second = jax.random.split(seed)
    truth = model.draw_parameters(first)

    def row(seed):
        action, context, outcome = jax.random.split(seed, 3)
        x = None if model.example.context is None else NORMAL.sample(context)
        return model.draw_round(outcome, truth, Given(model.actions.random(action), x))

    return truth, jax.vmap(row)(jax.random.split(second, count))


def fit(posterior, seed, rows, at_once=False):
    count = len(rows.weight)
    seeds = jax.random.split(seed, count + 1)
    state = posterior.init(seeds[0], count)
    if at_once:
        return posterior.update(seeds[1], state, rows)

    def add(state, pair):
        return posterior.update(pair[0], state, jax.tree.map(lambda x: x[None], pair[1])), None

    return jax.lax.scan(add, state, (seeds[1:], rows))[0]


def met(counts):
    return {name: int(np.sum(count)) for name, count in counts.items() if np.any(count)} or "none"


def compare(name, function, count, variants, at_once=False, seeds=20):
    """Root mean square errors against 6,000 draws of NUTS, for the worst parameter."""
    problem = bb.Problem(function, bb.Arms(3), contexts=NORMAL)
    posterior, model = problem.posterior, problem.traced
    base = jax.device_get(jax.jit(lambda seed: simulated(model, seed, count)[1])(key(0)))

    @jax.jit
    def summary(seed, rows):
        state = fit(posterior, seed, rows, at_once)
        return posterior.moments(state), posterior.troubles(state)

    for label, change in variants.items():
        rows = change(base)
        draws = run_nuts(model, rows, key(1), bb.NUTS(draws=1500, target_acceptance=0.9)).draws
        found = [summary(key(2 + seed), rows) for seed in range(seeds)]
        (means, stds), counts = jax.tree.map(lambda *x: np.stack(x), *found)
        shift = ratio = 0.0
        for site, x in draws.items():
            mean, std = x.mean((0, 1), float), x.std((0, 1), float)
            shift = max(shift, np.sqrt(np.square((means[site] - mean) / std).mean(0)).max())
            ratio = max(ratio, np.sqrt(np.square(stds[site] / std - 1).mean(0)).max())
        print(f"{name}, {label}: means {shift:.3f} sd, spreads {ratio:.1%}, troubles {met(counts)}")


def accuracy():
    def by_outcome(rows):
        order = np.argsort(rows.y["y"])
        return jax.tree.map(lambda x: x[order], rows)

    def outlier(rows):
        return rows._replace(y={"y": rows.y["y"] + 1000 * (np.arange(len(rows.weight)) == 1)})

    plain = {"row by row": lambda rows: rows}
    compare("logistic", logistic, 300, plain | {"sorted by outcome": by_outcome})
    compare("logistic", logistic, 10_000, {"10,000 at once": lambda rows: rows}, at_once=True)
    compare("Student-t", robust(0.5), 100, {"an outlier": outlier})
    compare("Student-t", robust(0.002), 100, {"noise 0.002": lambda rows: rows})
    compare("hierarchical", funnel, 100, plain)
    compare("Poisson with per-round noise", overdispersed, 100, plain)


def coverage(runs=1000):
    for name, parts in CONJUGATE.items():
        problem = bb.Problem(*parts, inference="mcmc")

        def covered(seed, posterior=problem.posterior, model=problem.traced):
            first, second, third = jax.random.split(seed, 3)
            truth, rows = simulated(model, first, 100)
            state = fit(posterior, second, rows)
            draws = posterior.draws(third, state, 256)["theta"]
            low, high = jnp.quantile(draws, jnp.array([0.05, 0.95]), axis=0)
            inside = (low < truth["theta"]) & (truth["theta"] < high)
            return inside.mean(), posterior.troubles(state)

        shares, counts = jax.jit(lambda seeds, f=covered: jax.lax.map(f, seeds))(
            jax.random.split(key(0), runs)
        )
        error = shares.std() / runs**0.5
        print(f"{name}: covers {shares.mean():.1%} ± {error:.1%}, troubles {met(counts)}")


def regret():
    cases = [(name, 200, 2048) for name in CONJUGATE] + [("Bernoulli", 10_000, 1024)]
    for name, horizon, runs in cases:
        results = [
            bb.simulate(problem, bb.Thompson(), horizon=horizon, runs=runs)
            for problem in (bb.Problem(*CONJUGATE[name], inference=x) for x in ("mcmc", "exact"))
        ]
        sampled, exact = (result.total_regret.values[0] for result in results)
        ratio = sampled.mean() / exact.mean()
        error = (sampled - ratio * exact).std() / exact.mean() / runs**0.5
        print(f"{name}, {horizon} rounds, {runs} runs: regret ratio {ratio:.3f} ± {error:.3f}")


def roads(file):
    graph = bb.read_network(file)
    paths = bb.Paths(graph, 1, 38)
    problem = bb.Problem(bb.models.student_t_delays(paths, mean=paths.attribute("time")), paths)
    lost = bb.simulate(problem, bb.Thompson(), horizon=60, runs=2).regret.values[0]
    print(
        f"{paths.size} edges: regret {lost[:10].mean():.2f} at first, {lost[-10:].mean():.2f} last"
    )


if __name__ == "__main__":
    asked = sys.argv[1:] or ["accuracy", "coverage", "regret"]
    for part in (accuracy, coverage, regret):
        if part.__name__ in asked:
            part()
    if "roads" in asked:
        roads(asked[asked.index("roads") + 1])
