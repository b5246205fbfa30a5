from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest

from bayesbandit.core.errors import DataError
from bayesbandit.data import read_table

MOMENTS = [datetime(2024, 2, 1, 15, 4, tzinfo=UTC), datetime(2024, 3, 25, 9, 0, tzinfo=UTC)]
SECONDS = [moment.timestamp() for moment in MOMENTS]


def seconds(column):
    return read_table(column.to_frame("time"), ["time"]).seconds("time")


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%SZ",
        " %Y/%m/%d %I:%M %p ",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M:%S",
        "%H:%M %d-%m-%Y",
        "%d %b %Y %H:%M",
        "%B %d, %Y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
    ],
)
def test_dates_as_people_spell_them(spelling):
    assert seconds(pd.Series([x.strftime(spelling) for x in MOMENTS], [5, 5])).tolist() == SECONDS


def test_numbers_datetimes_and_zones():
    east = [x.astimezone(timezone(timedelta(hours=i + 1))) for i, x in enumerate(MOMENTS)]
    for column in [
        SECONDS,
        [str(int(x)) for x in SECONDS],
        MOMENTS,
        east,
        pd.Series(MOMENTS).dt.tz_localize(None).dt.as_unit("ns"),
        pd.Series(MOMENTS).dt.tz_convert("Asia/Tokyo"),
        ["2024-02-01 17:04 GMT+2", "25/03/2024 09:00"],
    ]:
        assert seconds(pd.Series(column)).tolist() == SECONDS
    for column in [[date(1970, 1, 3)], [19700103], ["3 Jan 1970"]]:
        assert seconds(pd.Series(column)).tolist() == [2 * 86_400]
    assert seconds(pd.Series([0, 1_700_000_000.123456])).tolist() == [0, 1_700_000_000.123456]
    assert seconds(pd.Series([], dtype=str)).dtype == np.float64


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "'01/02/2024', which may have the day or the month first"),
        (["13/01/2024", "01/13/2024"], "another order"),
        (["2024-01-01", "2024-02-30"], "'2024-02-30', which is not a date"),
        (["2024-01-01", "10:30"], "not a date"),
        (["2024-01-01", "now"], "not a date"),
        (["2024-01-01", "Jan 12"], "not a date"),
        (["2024-01-01", " "], "is blank"),
        ([MOMENTS[0], pd.NaT], "is blank"),
        ([1.0, np.nan], "is blank"),
        ([1.0, np.inf], "inf"),
        ([1, 1_700_000_000_000], "milliseconds"),
    ],
)
def test_the_row_and_value_are_named(cells, message):
    with pytest.raises(DataError, match=f"row 'b': .*{message}"):
        seconds(pd.Series(cells, ["a", "b"]))


def test_a_spreadsheets_day_numbers_are_not_taken_for_seconds():
    with pytest.raises(DataError, match=r"'45322', which may count days"):
        seconds(pd.Series(["45322", "45323.5"]))
    assert seconds(pd.Series([45322, 45323.5])).tolist() == [45322, 45323.5]
    assert seconds(pd.Series(["0", "45322"])).tolist() == [0, 45322]
