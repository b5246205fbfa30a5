"""Worlds against SciPy and closed forms."""

import inspect

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers
from scipy import integrate, special, stats

import bayesbandit as bb
from bayesbandit import worlds
from bayesbandit.modeling.contexts import Contexts
from bayesbandit.modeling.model import Model
from bayesbandit.modeling.program import Given
from bayesbandit.modeling.rewards.scores import Rewards
from bayesbandit.numerics.keys import as_key
from bayesbandit.simulation.world import World

pytestmark = pytest.mark.usefixtures("float64")

N = 20_000
ARMS, BRIDGE = bb.Arms(2), bb.models.binomial_bridge(4)


def with_prior(prior):
    def model(arm):
        numpyro.sample("theta", prior)
        numpyro.sample("y", dist.Normal(0, 1))

    return model


def with_outcome(outcome):
    def model(arm):
        numpyro.sample("y", outcome(numpyro.sample("theta", dist.Normal(0, 1))))

    return model


def hierarchy(arm):
    level = numpyro.sample("level", dist.Normal(0, 2))
    with numpyro.plate("arms", 3):
        mean = numpyro.sample("mean", dist.Normal(level, 1))
    numpyro.deterministic("now", mean)
    numpyro.sample("y", dist.Normal(mean[arm], 1))


def trace(model, values, *args, **kwargs):
    """The sites, with those not in `values` at a point of their support."""

    def value(site):
        if site["type"] == "sample" and not site["is_observed"]:
            point = site["fn"].support.feasible_like(np.zeros(site["fn"].shape(), "f"))
            return values.get(site["name"], point)
        return None

    return handlers.trace(handlers.substitute(model, substitute_fn=value)).get_trace(
        *args, **kwargs
    )


def draws(function, values=None, t=1, actions=ARMS):
    """Rounds as a simulation draws them, with the deterministic sites, and every edge travelled."""
    model = Model(function, actions, Contexts(None), clocked=True)
    given = Given(0 if actions is ARMS else np.ones(actions.size, bool), None, t)

    def one(keys):
        drawn = model.draw_noise(keys[0], model.draw_parameters(keys[1], values), given)
        named = model.program.named("deterministic")
        return drawn | {name: model.program.value(name, drawn, given) for name in named}

    words = np.random.default_rng(0).integers(2**32, size=(N, 2, 2), dtype=np.uint32)
    return jax.tree.map(np.asarray, jax.jit(lambda words: jax.vmap(one)(as_key(words)))(words))


def assert_mean(values, expected):
    values = np.asarray(values, float)
    assert np.all(np.abs(values.mean(0) - expected) <= 4 * values.std(0) / np.sqrt(len(values)))


def rewards(model, actions):
    return Rewards(Model(model, actions, Contexts(None), clocked=True))


def log_density(world, points):
    return np.asarray(trace(world, {}, 0)["theta"]["fn"].log_prob(jnp.asarray(points)))


X, E = np.array([0.15, 0.4, 0.85]), np.exp(0.7)
MOVED = special.expit(special.logit(0.25) + 0.7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (dist.Normal(1, 2), stats.norm(1.7, 2).logpdf(X)),
        (dist.LogNormal(0, 0.5), stats.lognorm(0.5, scale=E).logpdf(X)),
        (dist.Beta(2.0, 6.0), stats.beta(8 * MOVED, 8 - 8 * MOVED).logpdf(X)),
        (dist.Gamma(3.0, 2.0), stats.gamma(3, scale=E / 2).logpdf(X)),
        (dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2 * E).logpdf(X)),
        (dist.Exponential(2.0), stats.expon(scale=E / 2).logpdf(X)),
        (dist.HalfNormal(2.0), stats.halfnorm(scale=2 * E).logpdf(X)),
        (dist.StudentT(4, 1, 2), stats.t(4, 1.7, 2).logpdf(X)),
        (dist.Laplace(1, 2), stats.laplace(1.7, 2).logpdf(X)),
        (dist.Weibull(2.0, 3.0), stats.weibull_min(3, scale=2 * E).logpdf(X)),
        (dist.Uniform(0, 1), stats.logistic(0.7).logpdf(special.logit(X)) - np.log(X * (1 - X))),
    ],
    ids=lambda x: type(x).__name__,
)
def test_shifted_priors(prior, expected):
    world = worlds.shift_prior(with_prior(prior.expand([3]).to_event(1)), 0.7)
    assert log_density(world, X) == pytest.approx(expected.sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (dist.Normal(1, 2), stats.norm(1, 4).logpdf(X)),
        (dist.LogNormal(-0.125, 0.5), stats.lognorm(1, scale=np.exp(-0.5)).logpdf(X)),
        (dist.Beta(2.0, 6.0), stats.beta(0.5, 1.5).logpdf(X)),
        (dist.Gamma(8.0, 2.0), stats.gamma(2, scale=2).logpdf(X)),
        (dist.Exponential(2.0), stats.gamma(0.25, scale=2).logpdf(X)),
        (dist.StudentT(4, 1, 2), stats.t(4, 1, 4).logpdf(X)),
        (dist.Cauchy(1, 2), stats.cauchy(1, 4).logpdf(X)),
        (dist.Gumbel(0, 1), stats.gumbel_r(-np.euler_gamma, 2).logpdf(X)),
        (dist.Uniform(0, 1), stats.logistic(0, 2).logpdf(special.logit(X)) - np.log(X * (1 - X))),
    ],
    ids=lambda x: type(x).__name__,
)
def test_rescaled_priors(prior, expected):
    world = worlds.rescale_prior(with_prior(prior.expand([3])), 2)
    np.testing.assert_allclose(log_density(world, X), expected, rtol=1e-4, atol=1e-5)


def test_joint_priors():
    covariance, by = np.eye(3) + 0.5, np.array([1, 0, -1.0])
    normal = with_prior(dist.MultivariateNormal(np.zeros(3), covariance))
    assert log_density(worlds.rescale_prior(worlds.shift_prior(normal, by), 3), X) == pytest.approx(
        stats.multivariate_normal(by, 9 * covariance).logpdf(X), rel=1e-5
    )
    shares = with_prior(dist.Dirichlet(np.full(3, 4.0)))
    world = worlds.rescale_prior(worlds.shift_prior(shares, np.log([1, 2, 3])), 2)
    assert log_density(world, [0.25, 0.25, 0.5]) == pytest.approx(
        stats.dirichlet([0.5, 1, 1.5]).logpdf([0.25, 0.25, 0.5]), rel=1e-4
    )


def test_only_named_sites_and_their_later_values_move():
    sites = trace(worlds.shift_prior(worlds.drift(hierarchy, 9), 5, sites="level"), {}, 0, t=1)
    means = {
        name: np.mean(site["fn"].mean)
        for name, site in sites.items()
        if "fn" in site and name != "arms"
    }
    assert means == {"level": 5, "mean": 0, "level_after_9": 5, "mean_after_9": 0, "y": 0}


def stretched(cdf):
    """The distribution function of a variable times an InverseGamma(3, 2) factor."""
    factor = stats.invgamma(3, scale=2)
    return lambda x: integrate.quad_vec(lambda w: cdf(x / w) * factor.pdf(w), 0, np.inf, 1e-6)[0]


def contaminated(cdf, usual):
    return lambda x: 0.9 * cdf(x / usual) + 0.1 * cdf(x / usual / 6)


LOG_NORMAL, POINTS = stats.lognorm(0.5, scale=np.exp(0.4)), np.array([0.3, 1, 2, 4, 8])
TAILS, OUTLIERS = worlds.heavy_tails, lambda model: worlds.outliers(model, 0.1, 6)


@pytest.mark.parametrize(
    ("world", "outcome", "mean", "cdf"),
    [
        (TAILS, lambda m: dist.Normal(m, 2), 0.4, stats.t(3, 0.4, 2).cdf),
        (
            lambda model: worlds.heavy_tails(model, 4, keep_variance=True),
            lambda m: dist.Normal(m, 2),
            0.4,
            stats.t(4, 0.4, 2 / stats.t(4).std()).cdf,
        ),
        (TAILS, lambda m: dist.LogNormal(m, 0.5), LOG_NORMAL.mean(), stretched(LOG_NORMAL.cdf)),
        (
            OUTLIERS,
            lambda m: dist.Normal(m, 2),
            0.4,
            lambda x: contaminated(stats.norm.cdf, 2)(x - 0.4),
        ),
        (
            OUTLIERS,
            lambda m: dist.Laplace(m, 2),
            0.4,
            lambda x: contaminated(stats.laplace.cdf, 2)(x - 0.4),
        ),
        (
            OUTLIERS,
            lambda m: dist.LogNormal(m, 0.5),
            LOG_NORMAL.mean(),
            contaminated(LOG_NORMAL.cdf, 1 / 1.5),
        ),
        (
            OUTLIERS,
            lambda m: dist.Poisson(jnp.exp(m)),
            np.exp(0.4),
            lambda x: [0.9, 0.1] @ stats.poisson.cdf(x, np.exp(0.4) / 1.5 * np.c_[[1, 6]]),
        ),
    ],
)
@pytest.mark.slow
def test_noise_has_the_stated_law_and_keeps_its_mean(world, outcome, mean, cdf):
    model, theta = world(with_outcome(outcome)), {"theta": jnp.array(0.4)}
    y = draws(model, theta)["y"]
    assert_mean(y, mean)
    expected = cdf(POINTS)
    errors = np.sqrt(expected * (1 - expected) / N)
    assert np.all(np.abs((y[:, None] <= POINTS).mean(0) - expected) < 4 * errors)
    derived = rewards(model, bb.Arms(2))
    assert derived.method == "closed form"
    np.testing.assert_allclose(derived.scores(theta), mean, rtol=1e-5)


@pytest.mark.slow
def test_joint_normal_noise_becomes_a_joint_t():
    covariance = np.eye(2) + 1
    model = with_outcome(lambda m: dist.MultivariateNormal(jnp.zeros(2), covariance))
    y = draws(worlds.heavy_tails(model, 5))["y"]
    squared = np.einsum("ni,ij,nj->n", y, np.linalg.inv(covariance), y)
    assert stats.kstest(squared / 2, stats.f(2, 5).cdf).pvalue > 1e-4


def test_outliers_have_the_right_density():
    world = OUTLIERS(with_outcome(lambda m: dist.LogNormal(m, 0.5)))
    law = trace(world, {"theta": 0.4}, 0)["y"]["fn"]
    parts = stats.lognorm.pdf(POINTS, 0.5, scale=np.exp(0.4) / 1.5 * np.c_[[1, 6]])
    expected = np.log([0.9, 0.1] @ parts)
    np.testing.assert_allclose(law.log_prob(POINTS), expected, rtol=1e-5)


@pytest.mark.slow
def test_composed_worlds_keep_each_edges_mean_delay_in_closed_form():
    free = np.arange(BRIDGE.size) == 2
    model = bb.models.weather(BRIDGE, mean=1.0 - free, noise=0.5)
    world = worlds.outliers(worlds.drift(worlds.heavy_tails(model, 5), 10), 0.1, 4)
    start, end = np.linspace(1, 2, BRIDGE.size), np.linspace(5, 3, BRIDGE.size)
    theta, expected = {"theta": start, "theta_after_10": end}, 0.7 * start + 0.3 * end
    assert_mean(draws(world, theta, 4, BRIDGE)["y"], expected * ~free)
    derived = rewards(cloudpickle.loads(cloudpickle.dumps(world)), BRIDGE)
    assert derived.method == "closed form"
    np.testing.assert_allclose(derived.scores(theta, t=4), -expected * ~free, rtol=1e-5)


@pytest.mark.slow
def test_worlds_of_counts_compose():
    derived = rewards(TAILS(OUTLIERS(bb.models.poisson_demand([2, 3]))), ARMS)
    assert derived.method == "closed form"
    np.testing.assert_allclose(derived.scores({"demand": X[:2]}), X[:2] * [2, 3], rtol=1e-5)


@pytest.mark.slow
def test_noise_is_independent_inside_the_models_plates_and_masks():
    def model(path):
        with numpyro.plate("edges", BRIDGE.size):
            theta = numpyro.sample("theta", dist.Gamma(2.0, 1.0))
            with handlers.mask(mask=path):
                numpyro.sample("y", dist.Gamma(3.0, 3 / theta))

    world = World(bb.Problem(bb.models.lognormal_delays(BRIDGE), BRIDGE), TAILS(TAILS(model)), None)
    assert [world.model.sites[name].shape for name in world.model.per_round] == [(BRIDGE.size,)] * 2
    theta = np.arange(1.0, BRIDGE.size + 1)
    np.testing.assert_allclose(world.rewards.scores({"theta": theta}), -theta, rtol=1e-5)


@pytest.mark.slow
def test_a_stated_expectation_of_a_nonlinear_reward_is_not_trusted():
    def model(arm):
        theta = numpyro.sample("theta", dist.Normal(0, 1))
        numpyro.deterministic("expected_reward", jax.scipy.stats.norm.cdf(theta))
        numpyro.deterministic("reward", 1.0 * (numpyro.sample("y", dist.Normal(theta, 1)) > 0))

    scores = rewards(worlds.heavy_tails(model, 2), bb.Arms(2)).scores({"theta": jnp.array(2.0)})
    chance = stats.t(2).cdf(2)  # 0.908, where the model states 0.977.
    np.testing.assert_allclose(scores, chance, atol=4 * np.sqrt(chance * (1 - chance) / 4096))


@pytest.mark.slow
def test_bounded_outcomes_are_left_alone_beside_others():
    def shop(arm):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
        bought = numpyro.sample("y_bought", dist.Bernoulli(0.25))
        basket = numpyro.sample("y_basket", dist.LogNormal(theta[arm], 1).mask(bought == 1))
        numpyro.deterministic("reward", basket)

    derived = rewards(TAILS(shop), bb.Arms(2))
    assert derived.method == "closed form"
    np.testing.assert_allclose(derived.scores({"theta": X[:2]}), np.exp(X[:2] + 0.5) / 4, rtol=1e-5)


KNOTS = {"mean": X, "mean_after_10": 3 - X, "mean_after_20": 2 * X}


@given(st.integers(1, 40))
def test_parameters_follow_their_schedule(t):
    values = np.array([*KNOTS.values()])
    drifted = trace(worlds.drift(hierarchy, 10, legs=2), KNOTS, 1, t=t)
    expected = [np.interp(t, [1, 11, 21], column) for column in values.T]
    np.testing.assert_allclose(drifted["now"]["value"], expected, rtol=1e-5)
    assert drifted["y"]["fn"].loc == drifted["now"]["value"][1]
    jumped = trace(worlds.abrupt_change(hierarchy, [10, 20]), KNOTS, 1, t=t)
    np.testing.assert_allclose(jumped["now"]["value"], values[min((t - 1) // 10, 2)], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("sites", "kept"), [(None, 0), ("mean", 4)])
def test_later_parameters_follow_the_joint_prior(sites, kept):
    drawn = draws(worlds.abrupt_change(hierarchy, 5, sites=sites), t=6)
    before, now = drawn["mean"], drawn["now"]
    assert_mean(now**2, 5)
    assert_mean(now[:, 0] * now[:, 1], 4)
    assert_mean(now * before, kept)


def test_a_factor_binds_each_draw():
    def ordered(arm):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
        numpyro.factor("order", theta[1] - theta[0])
        numpyro.sample("y", dist.Normal(theta[arm], 1))

    model = Model(worlds.abrupt_change(ordered, 3), bb.Arms(2), Contexts(None), clocked=True)
    assert {name: model.parents[name] for name in model.factors} == {
        "order": {"theta"},
        "order_after_3": {"theta_after_3"},
    }


def test_signatures_stay_honest():
    def seasonal(arm, context, t=1):
        theta = numpyro.sample("theta", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(theta[arm] * context + t, 1))

    assert str(inspect.signature(TAILS(hierarchy))) == "(arm)"
    assert str(inspect.signature(TAILS(worlds.drift(hierarchy, 5)))) == "(arm, *, t)"
    with pytest.raises(bb.ModelError, match=r"\(arm, \*, t\)"):
        bb.Problem(worlds.drift(hierarchy, 5), bb.Arms(3))

    problem = bb.Problem(worlds.shift_prior(seasonal, 1), bb.Arms(2), contexts=X, inference="exact")
    twice = worlds.abrupt_change(worlds.abrupt_change(handlers.substitute(seasonal, {}), 5), 5)
    world = World(problem, OUTLIERS(twice), None)
    values = {name: np.full(2, 1.0 + i) for i, name in enumerate(world.model.parameters)}
    assert len(values) == 4
    np.testing.assert_allclose(world.rewards.scores(values, 0.5, 5), 1 * 0.5 + 5)
    np.testing.assert_allclose(world.rewards.scores(values, 0.5, 6), 4 * 0.5 + 6)


CLICKS, COIN = bb.models.beta_bernoulli(2), with_prior(dist.Bernoulli(0.5))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: worlds.heavy_tails(CLICKS), "Bernoulli: it is bounded"),
        (lambda: worlds.outliers(with_outcome(lambda m: dist.Beta(1, 1))), "bounded"),
        (lambda: worlds.outliers(with_outcome(lambda m: dist.Pareto(1.5, 3))), "range"),
        (lambda: worlds.heavy_tails(hierarchy, 1), "above 1, for a mean"),
        (lambda: worlds.heavy_tails(hierarchy, 2, keep_variance=True), "above 2"),
        (lambda: TAILS(bb.models.poisson_demand([1, 2]), keep_variance=True), "needs normal"),
        (lambda: worlds.outliers(hierarchy, 1.5), "chance must be"),
        (lambda: worlds.outliers(hierarchy, sites="mean"), r"outcomes are \['y'\]"),
        (lambda: worlds.shift_prior(CLICKS, [1, 2, 3]), "shape"),
        (lambda: worlds.shift_prior(CLICKS, np.nan), "finite"),
        (lambda: worlds.shift_prior(CLICKS, 1, sites=["thetta"]), "thetta"),
        (lambda: worlds.shift_prior(with_prior(dist.Dirichlet(np.ones(3))), 1), "sum to 1"),
        (lambda: worlds.rescale_prior(CLICKS, 0), "above 0"),
        (lambda: worlds.rescale_prior(COIN, 2), "discrete"),
        (lambda: worlds.drift(COIN, 10), "Try abrupt_change"),
        (lambda: worlds.drift(CLICKS, 0), "over must be"),
        (lambda: worlds.drift("clicks", 10), "model function"),
        (lambda: worlds.abrupt_change(CLICKS, [20, 10]), "must increase"),
        (lambda: worlds.abrupt_change(CLICKS, range(1, 10**9)), "number of changes must"),
    ],
)
def test_refusals(make, reason):
    with pytest.raises(bb.ModelError, match=reason):
        rewards(make(), bb.Arms(2))
