"""The checkpoints in format_1/ were made by the first release, and must never be made again."""

import json
import shutil
from contextlib import nullcontext
from pathlib import Path

import jax
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from live.experiments import slates, square

import bayesbandit as bb
from bayesbandit.simulation.job import Job

SAVED = Path(__file__).parent / "format_1"


def arms():
    problem = bb.Problem(bb.models.beta_bernoulli(3), bb.Arms([*"abc"]), half_life=50)
    policies = {"ts": bb.Thompson(), "eps": bb.EpsilonGreedy(0.1)}
    return problem, policies, {"params": {"theta": [0.1, 0.2, 0.3]}, "trajectories": True}


def truth():
    model = bb.models.beta_bernoulli(3)
    world = bb.worlds.abrupt_change(model, after=3)
    return bb.Problem(model, bb.Arms(3)), bb.Thompson(), {"truth": world, "delay": 2}


def contexts():
    def model(arm, context):
        slope = numpyro.sample("slope", dist.Normal(0, 1).expand([2]))
        numpyro.sample("y", dist.Normal(slope[arm] * context["x"] + context["day"], 1))

    given = {"x": dist.Normal(0.1, 2), "day": np.arange(7)}
    return bb.Problem(model, bb.Arms(2), contexts=given), bb.Thompson(), {}


def paths():
    graph = bb.Paths(nx.grid_2d_graph(3, 3), (0, 0), (2, 2))
    return bb.Problem(bb.models.lognormal_delays(graph), graph), bb.Thompson(), {}


def sampled():
    model = bb.models.logistic(np.array([[1.0, 0.3], [0.1, 1.0]]))
    return bb.Problem(model, bb.Arms(2), inference=bb.SMC(particles=64)), bb.Thompson(), {}


def region():
    return square(), bb.Thompson(), {}


def slate():
    return slates(), bb.Thompson(), {}


def own_contexts():
    problem = contexts()[0]
    wide = problem.contexts | {"x": dist.Normal(0, 100)}
    return problem, bb.Thompson(), {"truth": bb.Problem(problem.model, bb.Arms(2), contexts=wide)}


def discrete():
    def model(arm):
        used = numpyro.sample("used", dist.Bernoulli(0.5))
        numpyro.sample("y", dist.Normal(used * arm * numpyro.sample("gain", dist.Normal()), 1))

    sampler = bb.NUTS(chains=2, warmup=50, draws=50)
    return bb.Problem(model, bb.Arms(2), inference=sampler), bb.Thompson(), {}


OUTDATED = {own_contexts: "without the truth's own contexts", discrete: "by NUTS"}
STUDIES = [arms, truth, contexts, paths, sampled, region, slate, *OUTDATED]


def run(study, folder):
    problem, policies, settings = study()
    return bb.simulate(problem, policies, horizon=6, runs=4, seed=1, checkpoint=folder, **settings)


@pytest.mark.parametrize(
    "study", [arms, *(pytest.param(x, marks=pytest.mark.slow) for x in STUDIES[1:])]
)
def test_a_released_checkpoint_opens_whole(study, tmp_path, monkeypatch):
    folder = shutil.copytree(SAVED / study.__name__, tmp_path / "copy")
    if json.loads((folder / "settings.json").read_text())["jax"] != jax.__version__:
        pytest.skip("A checkpoint belongs to the version of JAX that traced its model.")
    monkeypatch.delattr(Job, "run")
    with np.load(folder / "block-0-0.npz") as block:
        expected = block["run.total_regret"]
    with pytest.warns(bb.BanditWarning) if study in OUTDATED else nullcontext() as caught:
        np.testing.assert_equal(run(study, folder).total_regret.values[0], expected)
    assert study not in OUTDATED or any(OUTDATED[study] in str(x.message) for x in caught)
