import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesbandit.analysis.offline import evaluate
from bayesbandit.core.errors import BanditWarning, DataError

NAMES = {"action": "arm", "y": "y", "propensity": "p"}
TARGET = {0: 0.2, 1: 0.3, 2: 0.5}
RATES = np.array([0.2, 0.4, 0.6])


def clicks(seed, n=1000, logger=(0.5, 0.3, 0.2)):
    """TARGET is worth 0.46 here."""
    rng = np.random.default_rng(seed)
    arm = rng.choice(3, n, p=logger)
    return pd.DataFrame({"arm": arm, "y": rng.binomial(1, RATES[arm]), "p": np.take(logger, arm)})


def contextual(seed, n=1000):
    """A log, a target that depends on x, and its value: 3 + 0.6 E|x|, as b adds 2 half the time."""
    rng = np.random.default_rng(seed)
    x, group = rng.normal(size=n), rng.choice(["a", "b"], n)
    logger, target = np.where(x > 0, 0.3, 0.6), np.where(x > 0, 0.8, 0.2)
    arm = rng.binomial(1, logger)
    y = 2 + (2 * arm - 1) * x + 2 * (group == "b") + rng.normal(0, 0.5, n)
    log = pd.DataFrame({"arm": arm, "y": y, "p": np.where(arm, logger, 1 - logger)})
    log = log.assign(x=x, group=group, new=np.where(arm, target, 1 - target))
    return log, pd.DataFrame({1: target, 0: 1 - target}), 3 + 0.6 * np.sqrt(2 / np.pi)


def width(result):
    return result.upper - result.lower


def test_the_uniform_policy_on_the_thompson_click_log(shared):
    result = evaluate(
        shared / "data/logs/bts_men.csv",
        dict.fromkeys(range(34), 1 / 34),
        action="item_id",
        y="click",
        propensity="propensity_score",
        context=["user_feature_0", "position"],
    )
    assert list(result.index) == ["ipw", "snipw", "dr"]
    assert list(result.columns) == ["value", "lower", "upper", "ess"]
    assert result.value["ipw"] == pytest.approx(0.00300863, abs=5e-9)
    assert result.value["snipw"] == pytest.approx(0.00318942, abs=5e-9)
    assert result.ess["dr"] == pytest.approx(655.71, abs=5e-3)
    assert (result.lower < 0.0046).all() and (result.upper > 0.0046).all()  # As in random_men.csv.
    assert result.lower["ipw"] < result.value["dr"] < result.upper["ipw"]


@pytest.mark.parametrize("form", ["mapping", "every action", "logged action"])
@pytest.mark.slow
def test_intervals_cover(form):
    runs, covered = 500, 0  # 92% and 98% are three standard errors from 95%.
    for seed in range(runs):
        if form == "mapping":
            result, truth = evaluate(clicks(seed, 500), TARGET, **NAMES), 0.46
        else:
            log, every, truth = contextual(seed, 500)
            target = every if form == "every action" else "new"
            result = evaluate(log, target, context=["x", "group"], **NAMES)
        covered += (result.lower < truth) & (truth < result.upper)
    assert (covered / runs).between(0.92, 0.98).all(), covered / runs


@pytest.mark.parametrize(("k", "n"), [(1, 2000), (4, 2000), (17, 40), (39, 40), (30, 10**9)])
def test_on_policy_it_is_clopper_and_pearsons_interval(k, n):
    exact = stats.beta.ppf([0.025, 0.975], [k, k + 1], [n - k + 1, n - k])
    result = evaluate(
        pd.DataFrame([{"arm": 0, "y": k, "n": n, "p": 1}]), {0: 1}, trials="n", **NAMES
    )
    ends = result.loc[["ipw", "snipw"], ["lower", "upper"]]
    np.testing.assert_allclose(ends, [exact] * 2, atol=0.002 * np.ptp(exact))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Every reward", "ignore:Poor overlap")
@pytest.mark.parametrize("kind", ["rare clicks", "rare failures", "rare sales", "skewed logger"])
def test_intervals_cover_rare_rewards(kind):
    runs, covered, rate = 150, 0, 0.002
    logger = (0.9, 0.08, 0.02) if kind == "skewed logger" else (0.5, 0.3, 0.2)
    for seed in range(runs):
        log, rng = clicks(seed, 2000, logger), np.random.default_rng([1, seed])
        y = 1.0 * (rng.random(2000) < rate)
        y, truth = (1 - y, 1 - rate) if kind == "rare failures" else (y, rate)
        y, truth = (
            (y * rng.uniform(10, 50, 2000), 30 * rate) if kind == "rare sales" else (y, truth)
        )
        result = evaluate(log.assign(y=y), TARGET, **NAMES)
        covered += (result.lower <= truth) & (truth <= result.upper)
    assert (covered / runs >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / runs)).all(), covered / runs


@pytest.mark.filterwarnings("ignore:Every reward", "ignore:Poor overlap")
@given(st.integers(0, 10**6), st.integers(10, 200), st.floats(0, 1), st.sampled_from([-3, 0, 100]))
def test_results_are_ordered_and_within_the_rewards_range(seed, n, rate, low):
    y = low + np.r_[0, 1, np.random.default_rng([1, seed]).random(n - 2) < rate]
    result = evaluate(clicks(seed, n).assign(y=y), TARGET, **NAMES)
    steps = np.diff(result[["lower", "value", "upper"]], prepend=low, append=low + 1)
    assert (steps >= 0).all() and (width(result) > 0).any()


def test_an_action_that_was_never_logged_may_earn_anything():
    with pytest.warns(BanditWarning, match="never logged"):
        result = evaluate(clicks(0, 20_000), {0: 0.7, "new": 0.3}, **NAMES)
    np.testing.assert_allclose(result[["lower", "upper"]], [[0.14, 0.44]] * 3, atol=0.02)


def test_context_narrows_dr():
    log, every, _ = contextual(0, 5000)
    blind = width(evaluate(log, every, **NAMES))["dr"]
    full = width(evaluate(log, every, context=["x", "group"], **NAMES))["dr"]
    partial = width(evaluate(log, "new", context=["x", "group"], **NAMES))["dr"]
    assert full < partial < blind


def test_dr_survives_wrong_propensities():
    log, every, truth = contextual(0, 20_000)
    with pytest.warns(BanditWarning, match="propensities are wrong"):
        result = evaluate(log.assign(p=0.5), every, context=["x", "group"], **NAMES)
    right = evaluate(log, every, context=["x", "group"], **NAMES)
    errors = abs(result.value - truth) / (width(right) / 3.92)
    assert errors["dr"] < 4 < min(errors["ipw"], errors["snipw"])


def test_dr_cannot_learn_noise_by_heart():
    log = clicks(0, 300)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(300, 100))).add_prefix("x")
    fitted = evaluate(log.join(noise), TARGET, context=noise.columns, **NAMES)
    assert width(fitted)["dr"] > width(evaluate(log, TARGET, **NAMES))["dr"]


def test_every_form_of_log_and_target_agrees(tmp_path):
    log = clicks(0)
    expected = evaluate(log, TARGET, **NAMES)
    log.to_csv(tmp_path / "log.csv", sep=";", decimal=",")
    log.to_parquet(tmp_path / "log.parquet")
    for source, target in [
        (tmp_path / "log.csv", TARGET),
        (tmp_path / "log.parquet", {str(arm): p for arm, p in TARGET.items()}),
        (log, pd.Series(TARGET)[::-1]),
        (log.assign(arm=log.arm.astype(str) + np.where(log.y, ".0", "")), TARGET),
        (log, pd.DataFrame([TARGET] * len(log))[[2, 0, 1]]),
        (log.set_axis(log.index * 2), pd.DataFrame([TARGET] * len(log))),
    ]:
        pd.testing.assert_frame_equal(evaluate(source, target, **NAMES), expected)
    by_row = log.arm.map(TARGET)
    for target in (by_row, by_row.tolist(), "new"):
        result = evaluate(log.assign(new=by_row), target, **NAMES)
        pd.testing.assert_frame_equal(result[:2], expected[:2])


def test_successes_and_trials_stand_for_their_rows():
    log = clicks(0, 20_000)
    summary = log.groupby(["arm", "p"]).y.agg(y="sum", n="size").reset_index()
    result, expected = (
        evaluate(summary, TARGET, trials="n", **NAMES),
        evaluate(log, TARGET, **NAMES),
    )
    pd.testing.assert_frame_equal(result[:2], expected[:2])
    np.testing.assert_allclose(result.loc["dr"], expected.loc["dr"], atol=width(result)["dr"] / 40)
    with pytest.raises(DataError, match="row 0: column 'y' must be a whole number from 0 to 'n'"):
        evaluate(summary.assign(n=1), TARGET, trials="n", **NAMES)


@given(st.floats(0.01, 100), st.floats(-1000, 1000))
def test_snipw_and_dr_follow_a_change_of_units(scale, shift):
    log, every, _ = contextual(0, 300)
    before = evaluate(log, every, context="x", **NAMES)
    log = log.assign(y=log.y * scale + shift, x=log.x * scale + shift)
    after = evaluate(log, every, context="x", **NAMES)
    np.testing.assert_allclose((after.iloc[1:, :3] - shift) / scale, before.iloc[1:, :3])


@pytest.mark.parametrize(
    ("log", "target", "message"),
    [
        (clicks(0, logger=(0.9, 0.09, 0.01)), {2: 1}, "Poor overlap.*effective sample size"),
        (clicks(0), {0: 0.9, "blue": 0.1}, r"Poor overlap.*0.1 to .* never logged \('blue'\)"),
        (clicks(0, logger=(0.5, 0.5, 0)), np.full(1000, 1 / 3), "Poor overlap.*average 0.667"),
        (clicks(0).assign(y=0), TARGET, "Every reward .* is 0"),
    ],
)
def test_doubtful_estimates_warn(log, target, message):
    with pytest.warns(BanditWarning, match=message) as caught:
        evaluate(log, target, **NAMES)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("column", "value"), [("p", 0), ("p", 1.5), ("p", np.nan), ("y", np.inf), ("new", -0.1)]
)
def test_a_bad_cell_is_named(tmp_path, column, value):
    log = clicks(0).assign(new=0.3).astype({"y": float})
    log.loc[7, column] = value
    log.to_csv(tmp_path / "log.csv")
    with pytest.raises(DataError, match=f"log.csv, row 9: column '{column}'"):
        evaluate(tmp_path / "log.csv", "new", **NAMES)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({0: 0.5, 1: 0.4}, "sum to 1; got 0.9"),
        ({0: 1.5, 1: -0.5}, "one is -0.5"),
        ({0: np.nan}, "got nan"),
        ({}, "got 0"),
        ({0: "all"}, "must hold probabilities"),
        ({"red": 1}, "no overlap"),
        ([0.2, 0.3, 0.5], "3 rows but the log has 1000"),
        (np.full((1000, 3), 1 / 3), "a column for each action"),
        (np.full(1000, 2), "row 0: .* from 0 to 1"),
        (pd.DataFrame([TARGET] * 999 + [dict.fromkeys(TARGET, 1)]), "row 999: .* got 3"),
        (clicks(0).p[::-1], "out of step"),
    ],
)
def test_bad_targets(target, message):
    with pytest.raises(DataError, match=message):
        evaluate(clicks(0), target, **NAMES)


def test_bad_logs_and_contexts():
    log = clicks(0)
    with pytest.raises(DataError, match="at least 2 decisions"):
        evaluate(log[:0], TARGET, **NAMES)
    with pytest.raises(DataError, match="cannot be a context"):
        evaluate(log, TARGET, context="y", **NAMES)
    named = log.assign(user=log.index.map("u{}".format))  # Ids say nothing of the reward.
    assert str(evaluate(named, TARGET, context="user", **NAMES)) == str(
        evaluate(log, TARGET, **NAMES)
    )
