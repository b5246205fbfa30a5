"""Many outcomes at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbandit.core.errors import DataError
from bayesbandit.core.lazy import pd


def paired(ids: Any, y: Any) -> tuple[list[Any], list[Any]]:
    """Decisions' ids, and an outcome for each. pandas objects are matched by their index."""
    if isinstance(ids, str | Mapping | pd.DataFrame) or not hasattr(ids, "__iter__"):
        raise DataError(
            f"ids must list the decisions' ids, such as made.id, not {type(ids).__name__}."
        )
    if isinstance(y, Mapping):
        if not all(isinstance(name, str) for name in y):
            raise DataError("y lists an outcome for each id, in order. A dict is by outcome site.")
        columns = {name: paired(ids, values)[1] for name, values in y.items()}
        y = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    indexed = isinstance(ids, pd.Series) and isinstance(y, pd.Series | pd.DataFrame)
    if indexed and not y.index.equals(ids.index):
        if not (y.index.is_unique and ids.index.is_unique and ids.index.isin(y.index).all()):
            raise DataError(
                "The ids and the outcomes have different indexes. Give both the same index, "
                "or to match them by position, pass y.to_numpy()."
            )
        y = y.loc[ids.index]
    listed = ids.tolist() if hasattr(ids, "tolist") else [*ids]
    if isinstance(y, pd.DataFrame):
        y = y.to_dict("records")
    elif isinstance(y, str) or not hasattr(y, "__iter__") or getattr(y, "ndim", 1) == 0:
        y = [y] * len(listed)
    outcomes = y.tolist() if isinstance(y, pd.Series | np.ndarray) else [*y]
    if len(outcomes) != len(listed):
        raise DataError(f"There are {len(listed):,} ids, and {len(outcomes):,} outcomes.")
    return listed, outcomes
