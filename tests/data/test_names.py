import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb
from bayesbandit.core.errors import DataError
from bayesbandit.data import match_labels, read_table
from bayesbandit.data.names import arm_labels, refuse_totals


@pytest.mark.parametrize(
    ("cells", "arms"),
    [
        (["14.99", "9.99", "100"], [9.99, 14.99, 100]),
        (["10", "-2", "2.0", "2"], [-2, 2, 10]),
        (["14.50", "9.50"], ["9.50", "14.50"]),
        (["14,99", "9,99"], ["9,99", "14,99"]),
        (["$1,200", "$950"], ["$950", "$1,200"]),
        (["5%", "-10%", "-5%"], ["-10%", "-5%", "5%"]),
        (["10 mg", "2.5 mg", "placebo"], ["2.5 mg", "10 mg", "placebo"]),
        (["none", "-5", "10", "-10"], ["-10", "-5", "10", "none"]),
        (["7", "010", "007"], ["7", "007", "010"]),
        (["$1,200/yr", "$950/yr"], ["$950/yr", "$1,200/yr"]),
        (["9,5 mg", "9,25 mg"], ["9,25 mg", "9,5 mg"]),
        (["1.250 mg", "5 mg"], ["1.250 mg", "5 mg"]),
        (["v1.10.0", "v1.9.2"], ["v1.9.2", "v1.10.0"]),
        (["yes", "no"], ["no", "yes"]),
        (["dark  red", "dark red "], ["dark red"]),
        ([14.99, 9.99], [9.99, 14.99]),
    ],
)
def test_arms_come_in_natural_order_and_every_cell_finds_its_own(cells, arms):
    assert arm_labels(read_table(pd.DataFrame({"arm": cells}), ["arm"]), "arm") == arms
    assert None not in match_labels(cells, arms)


@pytest.mark.parametrize("cells", [["Red", "red"], ["Plan A", "PlanA"], ["1.1", "1.10"]])
def test_labels_that_may_be_one_or_two_are_refused(cells):
    with pytest.raises(DataError, match=f"row 1: '{cells[1]}' .* spelling of '{cells[0]}'"):
        arm_labels(read_table(pd.DataFrame({"arm": cells}), ["arm"]), "arm")


def test_an_order_that_turns_on_a_mark_is_refused_only_where_it_matters():
    def arms(cells, ordered):
        return arm_labels(read_table(pd.DataFrame({"arm": cells}), ["arm"]), "arm", ordered)

    assert arms(["2,000", "1,000"], ordered=True) == ["1,000", "2,000"]
    assert arms(["1,000", "500"], ordered=False) == ["500", "1,000"]
    with pytest.raises(DataError, match="row 0: '1,000' may have thousands or decimals"):
        arms(["1,000", "500"], ordered=True)


def check_totals(text):
    frame = pd.DataFrame([row.split(",") for row in text.split("/")])
    table = read_table(frame, [*frame])
    refuse_totals(table, 0, [table.numbers(column) for column in frame.columns[1:]])


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("a,12,100/b,18,100/合計,30,200", 2),
        ("a,12,100/Σ,30,200/b,18,100", 1),
        ("a,1,10/b,2,10/*,3,20/a,4,10/b,0,10/*,4,20", 2),
        ("a,1,10/a,2,10/a Total,3,20/b,4,30/b Total,4,30", 2),
        ("All,3,20/a,1,10/b,2,10/Overall,3,20", 0),
        ("a,12.5/b,18.1/Both,30.6", 2),
        ("a,1/b,2/All,3", 2),
        ("a,4/b,2/Total,6/a,1/b,2/Total,3/a,1", 2),
        ("Overall,29,193/a,12,100/b,18,100", 0),
        ("a,1/b,1/b,0/a,1/Alle,3", 4),
        ("a,12,100/b,18,100/Average,15,100", 2),
        ("a,1,10/b,2,20/Σ,3,30/a,2,10/b,3,20/Σ,5,30/Yhteensä,8,60", 6),
        ("Tous,30,200/a,12,100/b,18,100/Ensemble,30,200", 0),
    ],
)
def test_totals_are_found_under_any_name(text, row):
    with pytest.raises(DataError, match=f"row {row}: .* a row of totals"):
        check_totals(text)


@pytest.mark.parametrize(
    "text",
    [
        "a,12,100/b,12,100",
        "control,31,200/a,12,100/b,18,100",
        "All,14,100/New,12,100/Total Care,18,100",
        "a,1/b,2/c,3",
        "a,12,100/b,10,100/c,14,100",
        "control,30,200/a,15,100/b,14,100/c,17,100/d,14,100",
        "all,1/b,0/b,1",
        "a,0,0/b,0,0/c,0,0",
    ],
)
def test_arms_are_not_taken_for_totals(text):
    check_totals(text)


def test_no_log_of_single_clicks_is_taken_for_totals():
    rng = np.random.default_rng(0)
    for _ in range(100):
        arms = rng.choice(["all", "a", "b"], rng.integers(2, 200), p=[0.5, 0.25, 0.25])
        check_totals("/".join(f"{arm},{rng.integers(2)}" for arm in arms))


@pytest.mark.parametrize(
    ("arms", "p", "message"),
    [
        (["a", "b", "Both"], [0.5, 0.5, 1], "row 2: 'Both' looks like a row of totals"),
        (["a", "b", "A"], [0.25, 0.25, 0.5], "row 2: 'A' looks like another spelling of 'a'"),
    ],
)
def test_evaluation_takes_no_extra_arm_that_the_target_does_not_list(arms, p, message):
    log = pd.DataFrame({"arm": arms, "k": [12, 18, 30], "n": [100, 100, 200], "p": p})
    names = {"action": "arm", "y": "k", "trials": "n", "propensity": "p"}
    with pytest.raises(DataError, match=message):
        bb.offline.evaluate(log, {"a": 0.5, "b": 0.5}, **names)
    log["p"] = [0.25, 0.25, 0.5]
    table = bb.offline.evaluate(log, {"a": 0.5, "b": 0.5, arms[2]: 0}, **names)
    assert table.iloc[0, 0] == pytest.approx(0.15)
