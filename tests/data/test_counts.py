import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import bayesbandit as bb

ARMS = bb.Arms(["a", "b"])


@pytest.fixture(
    params=[
        'arm,k,n,p\na,"1,200","24,000",0.5\nb,240,"12,000",0.5\n',
        "arm;k;n;p\na;1.200;24.000;0,5\nb;240;12.000;0,5\n",
        "arm\tk\tn\tp\na\t1,200\t24,000\t0.5\nb\t240\t12,000\t0.5\n",
    ],
    ids=["commas", "semicolons", "tabs"],
)
def log(request, tmp_path):
    (tmp_path / "log.csv").write_text(request.param)
    return tmp_path / "log.csv"


def test_successes_and_trials(log):
    agent = bb.Agent(bb.Problem(bb.models.beta_bernoulli(ARMS), ARMS), bb.Thompson())
    agent.update_from(log, action="arm", y="k", trials="n")
    assert agent.posterior.mean()["theta"] == pytest.approx([1201 / 24_002, 241 / 12_002])


@pytest.mark.slow
def test_a_count_as_outcome_and_as_context(log):
    def model(arm, context):
        theta = numpyro.sample("theta", dist.Beta(1, 1).expand([2]))
        numpyro.sample("y", dist.Binomial(context, theta[arm]))

    agent = bb.Agent(bb.Problem(model, ARMS, contexts=np.array([5, 9])), bb.Thompson())
    agent.update_from(log, action="arm", y="k", context="n")
    assert agent.posterior.mean()["theta"] == pytest.approx([1201 / 24_002, 241 / 12_002])


def test_evaluation_from_a_log_of_counts(log):
    even = {"a": 0.5, "b": 0.5}
    table = bb.offline.evaluate(log, even, action="arm", y="k", propensity="p", trials="n")
    assert table.iloc[0, 0] == pytest.approx(1440 / 36_000)
