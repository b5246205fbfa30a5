"""A log as DataFrames."""

from collections.abc import Callable, Iterable
from copy import copy
from itertools import groupby
from typing import Any

import jax
import numpy as np

from bayesbandit.core.lazy import pd
from bayesbandit.modeling.model import Model
from bayesbandit.store.base import Record, frozen
from bayesbandit.store.events import Batch, Decided, Event, Outcome

_DECISION = ["id", "time", "action", "context", "available", "propensity", "propensity_method"]
_OUTCOME = ["unit", "holdout", "status", "y", "reward", "corrected_context"]
_OPTIONAL = ("context", "available", "unit", "holdout", "corrected_context")
_STATUS = {"observe": "observed", "expire": "expired"}


def decisions_frame(records: Iterable[Record]) -> "pd.DataFrame":
    """One row for each decision, with its outcome if it has one. This needs no model."""
    rows: dict[Any, dict[str, Any]] = {}
    brings_items = False
    for kind, id, body in records:
        brings_items |= kind == "items"
        if kind == "decision":
            plain = {name: frozen(body.get(name)) for name in _DECISION[1:-1]}
            if brings_items:
                plain["action"] = plain["action"][0]
            rows[id] = plain | {"id": id, "propensity_method": body["method"], "status": "pending"}
            rows[id] |= {"unit": body.get("unit"), "holdout": body.get("holdout", [None])[-1]}
        elif kind in ("outcome", "amendment") and id in rows:
            status = _STATUS[body["source"]] if kind == "outcome" else "amended"
            y = frozen((body := body.get("new", body))["y"])
            y = next(iter(y.values())) if len(y) == 1 else y
            rows[id] |= {"status": status, "y": y, "reward": body.get("reward")}
            context = frozen(body.get("context"))
            rows[id]["corrected_context"] = context if context != rows[id]["context"] else None
    columns: dict[str, Any] = {
        name: [row.get(name) for row in rows.values()] for name in _DECISION + _OUTCOME
    }
    unused = [n for n in _OPTIONAL if all(x is None for x in columns[n])]
    if len(set(map(type, columns["action"]))) > 1:  # Or pandas would make 1 and 2.5 both floats.
        columns["action"] = pd.Series(columns["action"], dtype=object)
    frame = pd.DataFrame(columns).astype({"id": int, "propensity": float, "reward": float})
    frame["time"] = pd.to_datetime(frame["time"].astype(float), unit="s", utc=True).dt.round("us")
    return frame.drop(columns=unused)


def made_frame(made: list[Decided], shown: Callable[[Any], Any], index: Any) -> "pd.DataFrame":
    """What `select_for` returns."""
    actions = [shown(x.action) for x in made]
    mixed = len(set(map(type, actions))) != 1
    columns = {
        "id": np.array([x.id for x in made], int),
        "action": pd.Series(actions, index, object if mixed else None),
        "propensity": np.array([x.propensity for x in made], float),
    }
    if any(x.holdout for x in made):
        columns["holdout"] = np.array([bool(x.holdout and x.holdout[1]) for x in made])
    return pd.DataFrame(columns, index)


def items_frame(records: Iterable[Record]) -> "pd.DataFrame":
    """Each version of each item's features, by id. It holds from the decision `since`."""
    ids, rows, following = [], [], 0
    for kind, id, body in reversed([*records]):
        following = id if kind == "decision" else following
        for item, *cells in reversed(body["rows"]) if kind == "items" else ():
            ids.append(item)
            rows.append({"since": following} | dict(zip(body["columns"], cells, strict=True)))
    return pd.DataFrame(rows[::-1], pd.Index(ids[::-1], name="item"))


def offers(records: Iterable[Record]) -> dict[int, frozenset[Any]]:
    """The arms that each decision chose among, by its id. Other actions are left out."""
    found: dict[Any, frozenset[Any]] = {}
    arms = retired = in_play = frozenset[Any]()
    for kind, id, body in records:
        if kind in ("setup", "retired"):
            labels = frozenset(map(frozen, body.get("arms" if kind == "setup" else "labels", ())))
            arms, retired = (labels, retired) if kind == "setup" else (arms, labels)
            in_play = arms - retired
        elif kind == "decision" and frozen(body["action"]) in in_play:
            named = body.get("available")
            found[id] = in_play if named is None else frozenset(map(frozen, named))
    return found


def history_frame(model: Model, events: Iterable[Event]) -> "pd.DataFrame":
    """One row for each outcome, in the order of arrival."""
    parts = []
    outcomes = (event for event in events if isinstance(event, Outcome | Batch))
    for single, group in groupby(outcomes, lambda event: isinstance(event, Outcome)):
        some = [*group]
        parts += [_singles(model, some)] if single else [_table(model, x) for x in some]
    frames = [pd.DataFrame(part) for part in parts or [_singles(model, [])]]
    frame = pd.concat(frames, ignore_index=True)
    unused = ["context"] * (not model.contexts) + ["count"] * bool((frame["count"] == 1).all())
    return frame.drop(columns=unused)


def _singles(model: Model, outcomes: list[Any]) -> dict[str, Any]:
    return _columns(
        np.array([outcome.id for outcome in outcomes], int),
        [model.actions.encoding.shown(outcome.action) for outcome in outcomes],
        {name: [_plain(outcome.y[name]) for outcome in outcomes] for name in model.outcomes},
        [copy(x.raw) or jax.tree.map(_plain, x.context) for x in outcomes],
        np.ones(len(outcomes), int),
    )


def _table(model: Model, batch: Any) -> dict[str, Any]:
    count = len(batch.counts)
    actions, contexts = [*map(model.actions.decode, batch.actions)], list[Any]([None] * count)
    actions = actions if batch.items is None else [item.id for item in batch.items]
    y = {name: [*map(_plain, x)] if x.ndim > 1 else x for name, x in batch.y.items()}
    for name in filter(model.edgewise, y):
        places = map(model.actions.places, actions)
        y[name] = [_plain(x[own]) for x, own in zip(batch.y[name], places, strict=True)]
    if batch.raw:
        contexts = [
            dict(zip(batch.raw, x, strict=True)) for x in zip(*batch.raw.values(), strict=True)
        ]
    elif model.contexts:
        contexts = [jax.tree.map(lambda x, i=i: _plain(x[i]), batch.contexts) for i in range(count)]
    return _columns(batch.id + np.arange(count), actions, y, contexts, batch.counts)


def _columns(ids: Any, actions: Any, y: dict[str, Any], contexts: Any, counts: Any) -> Any:
    if len(y) > 1:
        y = {"y": [dict(zip(y, row, strict=True)) for row in zip(*y.values(), strict=True)]} | y
    elif "y" not in y:
        y = {"y": next(iter(y.values()))} | y
    return {"id": ids, "action": actions, **y, "context": contexts, "count": counts}


def _plain(array: np.ndarray) -> Any:
    """A Python number, or nested tuples of them."""
    return tuple(map(_plain, array)) if array.ndim else array.item()
