"""Events as plain values in users' terms, and back under a problem that may have changed."""

import json
import math
from typing import Any

import jax
import numpy as np

from bayesbandit.core.casting import as_numbers, cast
from bayesbandit.core.errors import DataError, StoreError
from bayesbandit.core.lazy import pd
from bayesbandit.data.features.columns import recorded
from bayesbandit.data.tables import InputTable
from bayesbandit.problem import Problem
from bayesbandit.store.base import Record, frozen, to_json
from bayesbandit.store.events import (
    Amended,
    Batch,
    Decided,
    Event,
    Notice,
    Outcome,
    Retired,
    address,
)

_PLAIN = frozenset([str, int, float, bool])


def check_labels(problem: Problem) -> None:
    """Refuse labels that would not come back from JSON as they are."""
    for label in problem.actions.labels:
        try:
            kept = frozen(json.loads(to_json(label))) == label
        except (AttributeError, TypeError, ValueError):
            kept = False
        if not kept:
            raise StoreError(
                f"A store cannot keep the label {label!r}. Use text, finite numbers, booleans, "
                "None, or tuples of those."
            )


def dump(problem: Problem, event: Event) -> Record:
    """An event as it is stored. Fields without a value are left out."""
    return Record(*address(event), {"time": event.time} | _body(problem, event))


def _body(problem: Problem, event: Event) -> dict[str, Any]:
    if isinstance(event, Notice):
        return event.body
    if isinstance(event, Retired):
        return {"labels": event.labels}
    if isinstance(event, Amended):
        return {"old": dump(problem, event.old).body, "new": dump(problem, event.new).body}
    if isinstance(event, Batch):
        return _dump_table(problem, event)
    action = event.action.tolist() if isinstance(event.action, np.ndarray) else event.action
    more = {
        "context": jax.tree.map(_listed, event.context) if event.raw is None else _cells(event.raw)
    }
    more |= {"policy": event.policy, "memo": _finite(event.memo), "holdout": event.holdout}
    if isinstance(event, Decided):
        labels, offered = problem.actions.labels, event.available
        more |= {"propensity": _finite(event.propensity), "method": event.method}
        if isinstance(offered, np.ndarray):
            offered = [labels[i] for i in np.flatnonzero(offered).tolist()]
        more |= {"available": offered, "unit": event.unit}
    else:
        y = {name: _listed(x) for name, x in event.y.items()}
        more |= {"y": y, "reward": _finite(event.reward), "source": event.source}
        more |= {
            "decided": _finite(event.decided),
            "group": event.group if event.group > 1 else None,
        }
    return {"action": action} | {name: value for name, value in more.items() if value is not None}


def load(problem: Problem, record: Record) -> Event:
    """The inverse of `dump`, or `DataError` if the event does not fit the problem."""
    kind, body, actions = record.kind, record.body, problem.actions
    id: Any = record.id
    if kind in ("setup", "window", "note", "items"):
        return Notice(kind, {name: x for name, x in body.items() if name != "time"}, body["time"])
    if kind == "retired":
        return Retired(tuple(map(frozen, body["labels"])), body["time"])
    if kind == "amendment":
        old, new = (load(problem, Record("outcome", id, body[x])) for x in ("old", "new"))
        return Amended(id, body["time"], old, new)  # type: ignore[arg-type]
    if kind == "table":
        return _load_table(problem, id, body)
    action = actions.encoding.canonical(frozen(body["action"]))
    by: tuple[Any, float]
    by = body.get("policy"), body.get("memo", math.nan)
    context, raw = problem.traced.contexts.restore(body.get("context"))
    holdout = frozen(body.get("holdout"))
    if kind == "outcome":
        y, reward = problem.admission.numbers(body["y"], action), body.get("reward", math.nan)
        how = body["source"], body["time"], reward, body.get("decided", math.nan)
        return Outcome(id, action, context, y, *by, *how, raw, body.get("group", 1), holdout)
    available: Any = frozen(body.get("available"))
    if available is not None and not actions.encoding.brings_items:
        offered = set(available)
        available = np.array([label in offered for label in actions.labels])
    propensity = body.get("propensity", math.nan)
    more: Any = propensity, body["method"], raw, holdout, body.get("unit")
    return Decided(id, body["time"], action, context, available, *by, *more)


def window(seconds: float, y: dict[str, np.ndarray] | None) -> dict[str, Any]:
    """The settings of a `window` event."""
    return {"seconds": seconds} | ({"y": jax.tree.map(_listed, y)} if y and seconds else {})


def _dump_table(problem: Problem, batch: Batch) -> dict[str, Any]:
    model, actions = problem.traced, problem.actions
    if batch.items is None:
        axis = 0 if batch.actions.ndim > 1 else None
        distinct, codes = np.unique(batch.actions, axis=axis, return_inverse=True)
        named = [*map(actions.encoding.recorded, distinct)]
    else:
        code_of = {item: code for code, item in enumerate(dict.fromkeys(batch.items))}
        named, codes = [*code_of], np.array([*map(code_of.get, batch.items)])
    y = {name: _listed(x) for name, x in batch.y.items() if not model.edgewise(name)}
    for name in filter(model.edgewise, batch.y):
        places = [*map(actions.places, named)]
        y[name] = [_listed(x[places[code]]) for x, code in zip(batch.y[name], codes, strict=True)]
    body = {"actions": named, "action": codes.tolist(), "y": y}
    if model.contexts:
        body["context"] = batch.raw or jax.tree.map(_listed, batch.contexts)
    if batch.totals:
        body["count"] = batch.counts.tolist()
    if batch.times is not None:
        body["times"] = _listed(batch.times)
    if batch.places is not None:
        body["index"] = batch.places.tolist()
    return body | ({} if batch.key is None else {"key": batch.key})


def _load_table(problem: Problem, id: int, body: dict[str, Any]) -> Batch:
    model, actions = problem.traced, problem.actions
    named, codes = [*map(frozen, body["actions"])], np.array(body["action"])
    chosen = np.array([*map(actions.encode, named)], model.example.action.dtype)[codes]
    y = {name: np.full((len(codes), *model.sites[name].shape), np.nan) for name in model.outcomes}
    for name, values in body["y"].items():
        if name not in y:
            raise DataError(f"{name!r} is not one of the outcomes {[*y]}.")
        if not model.edgewise(name):
            y[name] = as_numbers(values, name, y[name].shape)
            continue
        places = [*map(actions.places, named)]
        for row, code, value in zip(y[name], codes, values, strict=True):
            row[places[code]] = as_numbers(value, name, places[code].shape)
    contexts, raw = _load_contexts(model.contexts, body.get("context"), len(codes))
    items = None
    if actions.encoding.brings_items:
        items = [actions.encoding.canonical(named[code]) for code in codes]
    counts = np.array(body["count"]) if "count" in body else np.ones(len(codes), int)
    times = np.array(body["times"], float) if "times" in body else None
    index = np.array(body["index"]) if "index" in body else None
    more = body["time"], times, "count" in body, body.get("key"), index, raw, items
    return Batch(id, chosen, contexts, y, counts, *more)


def _load_contexts(contexts: Any, given: Any, count: int) -> tuple[Any, Any]:
    if (features := contexts.features) is not None:
        if not isinstance(given or {}, dict):
            raise DataError("Its contexts have no column names.")
        frame = pd.DataFrame(dict.fromkeys(features.needed) | (given or {}), range(count))
        return features.read(InputTable("A table", frame, features.needed))[0], given
    given, columns = given if isinstance(given, dict) else {"context": given}, {}
    for name, spec in contexts.specs.items():
        if given.get(name) is None:
            raise DataError(f"The context has no {name!r}.")
        columns[name] = cast(given[name], spec.dtype, name, (count, *spec.shape))
    return contexts.pack(columns), None


def _cells(raw: dict[str, Any]) -> dict[str, Any]:
    return {name: x if type(x) in _PLAIN and x == x else recorded(x) for name, x in raw.items()}


def _listed(array: np.ndarray) -> Any:
    """Nested lists, with None for what is not finite, and whole numbers without a point."""
    if array.dtype.kind != "f":
        return array.tolist()
    if not (finite := np.isfinite(array)).all():
        return np.where(finite, array.astype(object), None).tolist()  # type: ignore[call-overload]
    plain = (array == np.rint(array)) & (np.abs(array) < 2**53)
    return (array.astype(np.int64) if plain.all() else array).tolist()


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None
