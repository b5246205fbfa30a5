"""Powers, evidence and mixtures, against closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import bayesbandit as bb

ARMS, RNG = bb.Arms(2), np.random.default_rng(0)
CLICKS = pd.DataFrame({"arm": np.arange(40) % 2, "y": RNG.random(40) < np.tile([0.3, 0.6], 20)})
AMOUNTS = CLICKS.assign(y=RNG.normal(CLICKS.arm, 2))
WINS = CLICKS.groupby("arm").y.sum().to_numpy()


def learnt(model, table, singly=False, policy=None, store=None, **settings):
    agent = bb.Agent(
        bb.Problem(model, ARMS, **settings), policy or bb.Thompson(), seed=0, store=store
    )
    if singly:
        for arm, y in table.itertuples(index=False):
            agent.update(arm, y)
    else:
        agent.update_from(table, action="arm", y="y")
    return agent


def apart(arm):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("rate", dist.Beta(1, 1).expand([2]))[arm]))


def pooled(arm):
    numpyro.sample("y", dist.Bernoulli(numpyro.sample("rate", dist.Beta(1, 1))))


def odds(arm):
    w = numpyro.sample("w", dist.Normal(0, 2).expand([2]))
    numpyro.sample("y", dist.Bernoulli(logits=w[0] + w[1] * arm))


def of_rates(wins, losses):
    """The evidence of `apart` and of `pooled`."""
    return special.betaln(1 + wins, 1 + losses).sum(), special.betaln(
        1 + wins.sum(), 1 + losses.sum()
    )


def of_odds():
    grid = np.linspace(-8, 8, 401)
    logits = np.stack(np.broadcast_arrays(grid[:, None], grid[:, None] + grid), -1)
    fit = special.log_expit(logits) @ WINS + special.log_expit(-logits) @ (20 - WINS)
    prior = stats.norm(0, 2).logpdf(grid) + np.log(0.04)
    return special.logsumexp(fit + prior + prior[:, None])


@pytest.mark.parametrize("singly", [False, True])
def test_a_power_scales_the_counts(singly):
    agent = learnt(apart, CLICKS, singly, power=0.25)
    assert agent.problem.inference.exact and "power: 0.25" in str(agent.problem)
    np.testing.assert_allclose(agent.posterior.mean()["rate"], (1 + WINS / 4) / (2 + 20 / 4))
    assert agent.posterior.log_evidence() == pytest.approx(of_rates(WINS / 4, (20 - WINS) / 4)[0])


@pytest.mark.slow
def test_a_power_in_a_simulation_is_more_noise():
    def model(noise):
        return bb.models.gaussian_linear(2, features=np.eye(2), noise=noise)

    problems = {
        "power": bb.Problem(model(1), ARMS, power=0.25),
        "noise": bb.Problem(model(2), ARMS),
    }
    result = bb.robustness(problems, model(1), bb.Thompson(), horizon=30, runs=16)
    np.testing.assert_allclose(*result["total_regret"], rtol=1e-5)


def test_a_store_notices_another_power(tmp_path):
    learnt(apart, CLICKS, store=tmp_path / "s.db").close()
    with pytest.warns(bb.BanditWarning, match="The power changed"):
        agent = bb.Agent(bb.Problem(apart, ARMS, power=0.5), bb.Thompson(), store=tmp_path / "s.db")
    np.testing.assert_allclose(agent.posterior.mean()["rate"], (1 + WINS / 2) / 12)


def amounts(variance=None, offset=0.0, scale=None):
    def model(arm):
        unit = 2.0 if variance is None else jnp.sqrt(numpyro.sample("v", variance))
        w = numpyro.sample("w", dist.Normal(jnp.array([offset, 0]), unit))
        numpyro.sample(
            "y", dist.Normal(w[0] + w[1] * arm, numpyro.sample("s", scale) if scale else unit)
        )

    return model


SHAPE = 1 + np.outer(AMOUNTS.arm, AMOUNTS.arm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "law"),
    [
        ({"offset": 1e8}, stats.multivariate_normal(cov=4 * (SHAPE + np.eye(40)))),
        (
            {"variance": dist.InverseGamma(3, 6)},
            stats.multivariate_t(shape=2 * (SHAPE + np.eye(40)), df=6),
        ),
    ],
)
def test_the_evidence_of_a_regression(settings, law):
    agent = learnt(amounts(**settings), AMOUNTS.assign(y=AMOUNTS.y + settings.get("offset", 0)))
    assert agent.posterior.log_evidence() == pytest.approx(law.logpdf(AMOUNTS.y), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("inference", [bb.SMC(), bb.EP(), bb.Laplace()])
def test_estimated_evidence_is_within_half_a_nat(inference):
    assert learnt(odds, CLICKS, inference=inference).posterior.log_evidence() == pytest.approx(
        of_odds(), abs=0.5
    )


@pytest.mark.slow
def test_the_evidence_with_weights_integrated_out():
    noises = stats.halfnorm(scale=5).ppf((np.arange(400) + 0.5) / 400)
    fits = [
        stats.multivariate_normal(cov=4 * SHAPE + x**2 * np.eye(40)).logpdf(AMOUNTS.y)
        for x in noises
    ]
    found = learnt(amounts(scale=dist.HalfNormal(5)), AMOUNTS, True).posterior.log_evidence()
    assert found == pytest.approx(special.logsumexp(fits, b=1 / 400), abs=0.5)


BOTH = bb.mixture({"apart": apart, "pooled": pooled}, [1, 3])


@pytest.mark.parametrize(
    ("singly", "half_life"), [(False, None), pytest.param(True, 15, marks=pytest.mark.slow)]
)
def test_a_mixture_weighs_its_members_by_their_evidence(singly, half_life, tmp_path):
    learnt(BOTH, CLICKS, singly, store=tmp_path / "s.db", half_life=half_life).close()
    agent = bb.Agent(
        bb.Problem(BOTH, ARMS, half_life=half_life), bb.Thompson(), store=tmp_path / "s.db"
    )
    kept = 0.5 ** (np.arange(40)[::-1] / (half_life or np.inf))
    wins, losses = (np.bincount(CLICKS.arm, kept * x) for x in (CLICKS.y, ~CLICKS.y))
    masses = np.log([0.25, 0.75]) + of_rates(wins, losses)
    shares, own = special.softmax(masses), stats.beta(1 + wins, 1 + losses)
    np.testing.assert_allclose(agent.posterior.model_probabilities(), shares)
    assert agent.posterior.log_evidence() == pytest.approx(special.logsumexp(masses))
    means = shares[0] * own.mean() + shares[1] * (1 + wins.sum()) / (2 + kept.sum())
    np.testing.assert_allclose(agent.posterior.rewards()["mean"], means)
    better = stats.beta(1 + wins[1], 1 + losses[1]).expect(
        stats.beta(1 + wins[0], 1 + losses[0]).cdf
    )
    assert agent.probabilities()[1] == pytest.approx(shares @ [better, 0.5], abs=4 * 0.5 / 100)


@pytest.mark.slow
@pytest.mark.parametrize("inference", [bb.EP(), bb.SMC()])
def test_members_keep_their_own_inference(inference):
    agent = learnt(
        bb.mixture({"odds": odds, "pooled": pooled}), CLICKS, True, inference={"odds": inference}
    )
    ratio = np.log(np.divide(*agent.posterior.model_probabilities()))
    assert ratio == pytest.approx(of_odds() - of_rates(WINS, 20 - WINS)[1], abs=0.5)
    assert agent.problem.inference.name == f"mixture of {type(inference).__name__}, Beta"


@pytest.mark.slow
def test_a_member_that_cannot_give_an_outcome_is_ruled_out():
    def positive(arm):
        numpyro.sample(
            "y", dist.LogNormal(numpyro.sample("m", dist.Normal(0, 1).expand([2]))[arm], 1)
        )

    agent = learnt(bb.mixture({"real": amounts(), "positive": positive}), AMOUNTS, True)
    assert agent.posterior.model_probabilities().tolist() == [1, 0]
    expected = stats.multivariate_normal(cov=4 * (SHAPE + np.eye(40))).logpdf(AMOUNTS.y) - np.log(2)
    assert agent.posterior.log_evidence() == pytest.approx(expected) and agent.select().action in (
        0,
        1,
    )


@pytest.mark.slow
def test_a_mixture_is_calibrated_under_its_own_prior_and_can_be_checked():
    assert bb.diagnostics.calibration(bb.Problem(BOTH, ARMS), runs=100, rounds=10).passed
    assert bb.diagnostics.check(learnt(BOTH, CLICKS)).ok


def sold(arm):
    numpyro.deterministic(
        "reward", 2 * numpyro.sample("y", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))))
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: bb.mixture({"one": apart}), "two or more"),
        (lambda: bb.mixture({"a": apart, "b": pooled}, [1, 0]), "positive number"),
        (lambda: bb.Problem(bb.mixture({"a": apart, "b": amounts()}), ARMS), "in all or none"),
        (lambda: bb.Problem(bb.mixture({"a": apart, "b": sold}), ARMS), "'reward' site"),
        (lambda: bb.Problem(BOTH, ARMS, inference=bb.NUTS()), "gives no evidence"),
        (lambda: bb.Problem(apart, ARMS, power=0), "power"),
        (lambda: bb.Agent(bb.Problem(apart, ARMS, power=0.5), bb.Gittins(0.5)), "a power"),
    ],
)
def test_what_cannot_be_weighed_is_refused(make, cause):
    with pytest.raises(bb.ModelError, match=cause):
        make()


def test_weights_in_a_series_are_matched_by_name():
    weights = pd.Series({"b": 0.9, "a": 0.1})
    assert [*bb.mixture({"a": apart, "b": pooled}, weights).weights] == [0.1, 0.9]


def test_a_mixture_observes_the_reward_that_its_members_agree_on():
    def paying(model, price):
        def member(arm):
            with numpyro.handlers.trace() as sites:
                model(arm)
            numpyro.deterministic("reward", price * (arm + 1) * sites["y"]["value"])

        return member

    def both(price):
        return bb.Problem(bb.mixture({"a": paying(apart, 5), "b": paying(pooled, price)}), ARMS)

    agent = bb.Agent(both(5), bb.Uniform(), seed=0)
    for arm, y in ((0, 1), (1, 1), (1, 0)):
        agent.observe(agent.select(available=[arm]).id, y)
    assert [*agent.decisions().reward] == [5, 10, 0]
    agent = bb.Agent(both(6), bb.Uniform(), seed=0)
    agent.observe(agent.select().id, 1)
    with pytest.raises(bb.DataError, match="no recorded reward"):
        bb.offline.evaluate(agent, {0: 1})
    with pytest.raises(bb.ModelError, match="different rewards for one outcome"):
        bb.Agent(agent.problem, bb.UCB1()).update(0, 1)
