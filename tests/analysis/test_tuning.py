from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bayesbandit as bb

PROBLEM = bb.Problem(bb.models.beta_bernoulli(4), bb.Arms(4))
SIZE = {"horizon": 300, "runs": 512}


@pytest.fixture(scope="module")
def tuned():
    return bb.tune(PROBLEM, bb.PosteriorUCB, np.array([0, 0.75, 6]), **SIZE)


@pytest.mark.slow
def test_the_sweep_is_on_common_runs(tuned):
    assert (tuned.best, tuned.policy) == (0.75, bb.PosteriorUCB(0.75))
    alone = bb.simulate(PROBLEM, bb.PosteriorUCB(6), **SIZE)["total_regret"][0].to_pandas()
    assert tuned.table.loc[6.0, "regret"] == pytest.approx(alone.mean())
    excess = alone - tuned.sweep["total_regret"].sel(policy="0.75").values
    assert tuned.table.loc[6.0, "excess_se"] == pytest.approx(excess.sem())


def test_the_winner_is_measured_on_fresh_runs(tuned):
    old, new = tuned.sweep["total_regret"].sel(policy="0.75"), tuned.fresh["total_regret"][0]
    assert abs(np.corrcoef(old.argsort().argsort(), new.argsort().argsort())[0, 1]) < 4 / 512**0.5
    assert tuned.regret == pytest.approx(float(new.mean()))


def test_the_executor_is_used_and_changes_nothing(tuned):
    class Counting(ThreadPoolExecutor):
        calls = 0

        def submit(self, *args, **kwargs):
            self.calls += 1
            return super().submit(*args, **kwargs)

    with Counting(2) as pool:
        again = bb.tune(PROBLEM, bb.PosteriorUCB, [0.75], executor=pool, **SIZE)
    assert pool.calls >= 2
    assert again.regret == tuned.regret


@pytest.mark.parametrize(
    ("policy", "values"),
    [(bb.PosteriorUCB(1), [1]), (bb.PosteriorUCB, []), (bb.PosteriorUCB, [1, 1]), (bb.KLUCB, 3)],
)
def test_bad_sweeps_are_refused(policy, values):
    with pytest.raises(bb.ModelError, match="tune"):
        bb.tune(PROBLEM, policy, values, **SIZE)


def test_a_checkpoint_keeps_the_sweep_and_the_fresh_runs(tmp_path):
    problem = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(2))
    first, again = (
        bb.tune(problem, bb.EpsilonGreedy, [0.1, 1], horizon=5, runs=4, checkpoint=tmp_path)
        for _ in range(2)
    )
    assert first.fresh.identical(again.fresh) and len([*tmp_path.rglob("block-*")]) == 3
