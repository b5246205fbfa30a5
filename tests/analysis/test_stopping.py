import numpy as np
import pytest
from scipy import stats

import bayesbandit as bb

PROBLEM = bb.Problem(bb.models.beta_bernoulli(2), bb.Arms(["a", "b"]))
PLAN = {"horizon": 2000, "batch_size": 100}


def peeking(runs):
    """Rounds until P(best) > 0.95 on two arms at 10%, by quadrature; infinite if never."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 0.6, 241)
    first = rng.binomial(100, 0.5, (runs, 20))
    trials = np.stack([first, 100 - first])
    wins = rng.binomial(trials, 0.1).cumsum(-1)[..., None]
    cdf = stats.beta.cdf(grid, 1 + wins, 1 + trials.cumsum(-1)[..., None] - wins)
    best = (np.diff(cdf[0]) * (cdf[1][..., 1:] + cdf[1][..., :-1]) / 2).sum(-1)
    fired = np.abs(best - 0.5) > 0.45
    return np.where(fired.any(1), 100 * (1 + fired.argmax(1)), np.inf)


@pytest.mark.slow
def test_peeking_at_equal_arms_names_false_winners():
    result = bb.simulate_stopping(PROBLEM, **PLAN, params={"theta": 0.1}, runs=500)
    rounds = peeking(500)
    for name, sample in [("stop_rate", rounds < np.inf), ("mean_rounds", np.minimum(rounds, 2000))]:
        error = np.hypot(result[f"{name}_se"], stats.sem(sample))
        assert abs(result[name] - sample.mean()) < 4 * error
    assert result.false_winner_rate == result.stop_rate == result.stopped_by[-1]
    assert set(result.winner.values[result.stopped]) == {"a", "b"}
    assert (result.winner.isnull() == ~result.stopped).all()
    assert result.mean_regret == result.mean_winner_loss == 0


@pytest.mark.slow
def test_under_the_prior_the_winners_loss_is_below_the_threshold():
    result = bb.simulate_stopping(
        PROBLEM, bb.Thompson(), horizon=200, batch_size=10, loss=0.01, min_rounds=20, floor=0.1
    )
    assert 0 < result.mean_winner_loss < 0.01 + 3 * result.mean_winner_loss_se
    assert 0 < result.false_winner_rate < result.stop_rate / 2
    assert result.rounds.min() == 20
    assert (result.false_winner == (result.winner_loss > 0)).all()


@pytest.mark.parametrize(
    "bad", [{"batch_size": 3000}, {"batch_size": 7}, {"probability": 1}, {"loss": -1}, {"runs": 0}]
)
def test_bad_settings(bad):
    with pytest.raises(bb.ModelError):
        bb.simulate_stopping(PROBLEM, **PLAN | bad)
