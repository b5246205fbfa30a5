"""From raw rows to vectors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from hypothesis import given
from hypothesis import strategies as st

import bayesbandit as bb

RNG = np.random.default_rng(0)
USERS = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, 200),
        "home country": RNG.choice(["NO", "SE", "DK", None], 200),
        "income": np.where(RNG.random(200) < 0.1, np.nan, RNG.lognormal(10, 1, 200)),
        "member": RNG.random(200) < 0.3,
        "joined": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 10**8, 200), "s"),
        "query": RNG.choice(["red shoes", "Blue SHOES, cheap", ""], 200),
    }
)
ENCODINGS = [
    bb.Features(USERS),
    bb.Features(
        USERS, "`home country` * bs(age, df=4) + log(income):member + joined + C(age > 40)"
    ),
    bb.Features(USERS, "poly(age, 2) + cr(income, df=3) + I(`home country` == 'NO')"),
    bb.Features(USERS, text=["query"], bits=8),
]
ROW = USERS.iloc[0].to_dict() | {"income": 30_000.0}


def dense(x):
    if isinstance(x, np.ndarray):
        return x
    return (x.values[..., None] * (x.indices[..., None] == np.arange(x.size))).sum(-2)


def named(features, row):
    return pd.Series(dense(features.encode(row)), features.names)


def test_columns_are_standardised_split_and_flagged():
    x = pd.DataFrame(ENCODINGS[0].encode(USERS), columns=ENCODINGS[0].names)
    np.testing.assert_allclose(x["age"], (USERS.age - USERS.age.mean()) / USERS.age.std(ddof=0))
    assert (x["income[gap]"] == USERS.income.isna()).all() and (x.member == USERS.member).all()
    assert (x["income"][USERS.income.isna()] == 0).all()
    assert (x["home country[SE]"] == (USERS["home country"] == "SE")).all()
    assert (x["home country[gap]"] == USERS["home country"].isna()).all()
    assert (x["joined[Mon]"] == (USERS.joined.dt.day_of_week == 0)).all()


def test_a_formula_gives_formulaics_own_matrix():
    table, formula = USERS.dropna(), "0 + bs(age, df=5):member:`home country`"
    theirs = model_matrix(formula, table.astype({"member": float, "home country": object}))
    features = bb.Features(table, formula)
    ours = pd.DataFrame(features.encode(table), columns=features.names)
    assert {*ours} == {*theirs}
    np.testing.assert_allclose(ours[theirs.columns], theirs, atol=1e-12)


@given(
    st.sampled_from(ENCODINGS),
    st.integers(0, 199),
    st.sampled_from([3.5, 200, None, np.nan, "41", np.int32(7)]),
    st.sampled_from(["no ", "FI", None, "", 7]),
)
def test_one_row_is_encoded_as_in_a_table_and_as_after_a_log(features, place, age, country):
    row = USERS.iloc[place].to_dict() | {"age": age, "home country": country}
    together = dense(features.encode(pd.DataFrame([ROW, row])))[1]
    np.testing.assert_allclose(dense(features.encode(row)), together, atol=1e-12)
    assert np.isfinite(together).all()


def test_new_values_are_taken_as_they_come():
    x = named(ENCODINGS[0], ROW | {"home country": "FI", "age": 3.5, "joined": "2040-01-01"})
    assert not x.filter(like="home country").any() and x["joined"] < 2
    assert x["age"] == pytest.approx((3.5 - USERS.age.mean()) / USERS.age.std(ddof=0))
    assert named(ENCODINGS[0], ROW | {"home country": " se"})["home country[SE]"] == 1


def test_text_that_spells_numbers_or_dates_is_read_so():
    typed = pd.DataFrame({"spend": ["$1,200", "$30", ""], "day": ["2024-01-31", "", "2024-02-05"]})
    features = bb.Features(typed.assign(zip=["007", "7", "1"], answer=["y", "n", "f"]))
    assert {"spend", "day[Mon]", "zip[007]", "zip[7]", "answer[n]", "answer[f]"} <= {
        *features.names
    }
    assert features.encode({"spend": 1200, "day": None, "zip": 7, "answer": "y"})[0] == 1


def test_words_are_hashed_whatever_their_case_and_order():
    def words(text):
        return named(ENCODINGS[3], ROW | {"query": text}).filter(like="word")

    assert words("Red shoes!").equals(words("shoes red red")) and words(None).sum() == 0
    assert words("red").sum() == 1 and words("red shoes").equals(words("red") + words("shoes"))


def test_it_survives_pickling():
    for features in ENCODINGS:
        again = pickle.loads(pickle.dumps(features))
        assert again.fingerprint == features.fingerprint
        assert named(again, ROW).equals(named(features, ROW))
    assert bb.Features(USERS).fingerprint == ENCODINGS[0].fingerprint
    assert bb.Features(USERS.assign(age=USERS.age + 1)).fingerprint != ENCODINGS[0].fingerprint


@pytest.mark.parametrize(
    ("place", "change", "cause"),
    [
        (0, {"age": "old"}, "'age' holds 'old'"),
        (0, {"age": np.inf}, "'age' is infinite"),
        (0, {"home country": ["NO"]}, "several values"),
        (0, {"joined": "03/04/2024"}, "day or the month"),
        (1, {"income": 0}, "log.income. is infinite"),
        (3, {"query": " ".join(map(str, range(500)))}, "different words"),
    ],
)
def test_a_bad_cell_is_named(place, change, cause):
    with pytest.raises(bb.DataError, match=cause):
        ENCODINGS[place].encode(ROW | change)
    with pytest.raises(bb.DataError, match=f"row 'b'.*{cause}"):
        ENCODINGS[place].encode(pd.DataFrame([ROW, ROW | change], ["a", "b"]))


def test_mistakes_in_setting_up_are_named():
    for formula, cause in {"agee": "'agee'", "y ~ age": "~", "age +* (": "cannot be read"}.items():
        with pytest.raises(bb.ModelError, match=cause):
            bb.Features(USERS, formula)
    with pytest.raises(bb.DataError, match="identifies rows"):
        bb.Features(pd.DataFrame({"user": [f"u{i}" for i in range(2000)]}))
    with pytest.raises(bb.DataError, match="no column 'age'"):
        ENCODINGS[0].encode({"agee": 3})


@pytest.mark.parametrize(
    "term", ["I(age > np.median(age))", "I(age - np.mean(age))", "I(age / age.max())"]
)
def test_a_term_that_looks_at_other_rows_is_refused(term):
    with pytest.raises(bb.ModelError, match="depends on other rows"):
        bb.Features(USERS, term)


@pytest.mark.parametrize(
    ("cells", "meant"),
    [
        (["13/01/2024", "01/02/2024", "25/03/2024"], pd.Timestamp("2024-02-01")),
        (["01/13/2024", "01/02/2024", "03/25/2024"], pd.Timestamp("2024-01-02")),
        (["13,250.5", "1,500", "950"], 1500),
        (pd.to_timedelta([1, 2, 7], "h"), 7200),
    ],
)
def test_one_row_is_read_as_the_examples_were(cells, meant):
    features = bb.Features(table := pd.DataFrame({"x": cells}))
    for row in (table.iloc[1], {"x": meant}):
        np.testing.assert_allclose(features.encode(row), features.encode(table)[1])


def test_a_later_date_in_the_other_order_is_refused():
    features = bb.Features(pd.DataFrame({"x": ["13/01/2024", "01/02/2024"]}))
    with pytest.raises(bb.DataError, match="another order"):
        features.encode({"x": "02/13/2024"})


@pytest.mark.parametrize(
    ("cells", "cause"),
    [([*map(str, range(1, 200)), "?"], r"row 199.*'\?'"), (["1,500", "2,500", "950"], "ambiguous")],
)
def test_numbers_with_a_slip_do_not_become_categories(cells, cause):
    with pytest.raises(bb.DataError, match=cause):
        bb.Features(pd.DataFrame({"x": cells}))


@pytest.mark.parametrize(
    ("cells", "later"),
    [
        *((["No", "Yes"], x) for x in (True, 1, 1.0, "1", "Y", "t")),
        (["N", "Y"], True),
        (["no", "Y", "N", "TRUE"], 1),
        (["01002", "02139"], 2139),
    ],
)
def test_a_category_is_known_in_another_type(cells, later):
    assert bb.Features(pd.DataFrame({"x": cells})).encode({"x": later}).tolist() == [0, 1]


def test_an_absurd_number_is_refused():
    features = bb.Features(USERS[["age"]])
    for rows in ({"age": 1e200}, pd.DataFrame({"age": [30, 1e200]})):
        with pytest.raises(bb.DataError, match=r"age is 1e\+200"):
            features.encode(rows)


def test_letters_that_are_codes_are_not_answers():
    assert bb.Features(pd.DataFrame({"x": [" F", "F", "N", "T"]})).names == ["x[F]", "x[N]", "x[T]"]
