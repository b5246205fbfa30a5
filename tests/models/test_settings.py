import numpy as np
import pytest
from shipped import BRIDGE, MODELS, THREE

import bayesbandit as bb
from bayesbandit import models
from bayesbandit.numerics.batching import run_once


def test_the_table_of_models_is_complete():
    assert {*MODELS, "binomial_bridge", "glm", "gaussian_process", "neural_network"} == set(
        models.__all__
    )


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: models.poisson_demand(3), "prices must be a list"),
        (lambda: models.poisson_demand(["cheap", "dear"]), "prices must be an array of numbers"),
        (lambda: models.censored_demand([1, 0]), "prices must be a list of positive"),
        (lambda: models.dose_finding([5, 5]), "two or more different"),
        (lambda: models.logistic([1.0, 2.0]), r"shaped \(arms, dim\)"),
        (lambda: models.sparse_linear([[1, np.nan]]), "features must be finite"),
        (lambda: models.gaussian_linear(3, features=np.eye(2)), r"shaped \(arms, 3\)"),
        (lambda: models.cascade(THREE), "bb.Slates"),
        (lambda: models.lognormal_delays(THREE), "bb.Paths"),
        (lambda: models.student_t_delays(BRIDGE, mean=-1), "not negative"),
        (lambda: models.weather(BRIDGE, regions=[0, 1]), "12 labels"),
        (lambda: models.weather(BRIDGE, shared=1), "less than 1"),
        (lambda: models.binomial_bridge(3), "even number"),
        (lambda: bb.Problem(models.beta_bernoulli(2), THREE), "out of range"),
        (lambda: bb.Problem(models.beta_bernoulli(3, a=[1, 2]), THREE), "shape"),
        (lambda: bb.Problem(models.revenue_per_visitor(3, basket=-1), THREE), "log_basket"),
        (lambda: models.gaussian_linear([[1, 0], [0, 1]]), "features="),
        (lambda: models.gaussian_linear(3, mean=[0, 1]), "mean must be one number or 3"),
    ],
)
def test_bad_settings_are_refused(make, reason):
    with pytest.raises(bb.ModelError, match=reason):
        make()


def test_the_stock_may_be_a_context_with_an_entry_for_each_price():
    model = models.censored_demand([1, 4])
    problem = bb.Problem(model, bb.Arms(2), contexts=np.array([[5, 5], [1, 2]]))
    with problem.precision():
        parameters = {"demand": 2.0, "elasticity": 1.0}
        found = run_once(problem.rewards.scores, parameters, np.array([1, 0]))
    np.testing.assert_allclose(found, [1 - np.exp(-4), 0], atol=1e-5)
