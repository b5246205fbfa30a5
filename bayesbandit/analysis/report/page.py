"""The report's numbers, as the text and the shapes that its template takes."""

import math
import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from bayesbandit.analysis.diagnostics.checking import check_latest
from bayesbandit.analysis.plots.style import COLOURS
from bayesbandit.analysis.report.beliefs import beliefs
from bayesbandit.analysis.report.traffic import MADE, PAID, PENDING, TOTAL, Traffic
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.progress import showing
from bayesbandit.data import match_labels
from bayesbandit.live import inspection
from bayesbandit.live.agent import Agent
from bayesbandit.store.base import Store
from bayesbandit.store.tally import MOST_PENDING, OTHERS

CHECKED_ENTRIES = 40_000
"""The model is checked on this many of the log's latest entries."""
_MOST_ROWS, _MOST_COLOURS, _GREY = 50, 6, "#b8bec6"
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def write_report(source: Agent | Store, path: str | os.PathLike[str], control: Any = None) -> None:
    """Save what `render` gives."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise DataError("A report's file name must end in .html.")
    page = render(source, control)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(page, "utf-8", "replace")


def render(source: Agent | Store, control: Any = None) -> str:
    """The page. From a store alone, it leaves out what needs the model."""
    agent = inspection.reader(source) if isinstance(source, Agent) else None
    with showing("Writing the report"):
        traffic = _read(agent or source)
        counts = traffic.rows()
        if agent and agent.problem.actions.encoding.one_arm:
            blank = dict.fromkeys(["decisions", "outcomes", "pending"], 0)
            counts = {label: counts.get(label, blank) for label in agent.problem.actions.labels}
        elif agent and traffic.on_arms:  # No slate has been shown yet.
            counts = {}
        labels = [label for label in counts if label is not OTHERS]
        place = _place(control, labels)
        rows = [{"label": x, "retired": x in traffic.retired} | counts[x] for x in labels]
        values: Any = _timeline(traffic) | {"facts": traffic.facts(), "gain": traffic.gain()}
        values |= {"on_arms": traffic.on_arms, "control": labels[place] if labels else None}
        if agent:
            values |= _believed(agent, traffic, rows, place)
            values["facts"]["policy"] = values["facts"]["policy"] or repr(agent.policy)
    rows.sort(key=lambda x: [-x.get(name, 0) for name in ("probability_best", "mean", "outcomes")])
    shown = [x for i, x in enumerate(rows) if i < _MOST_ROWS or x["label"] == values["control"]]
    templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters |= {"number": _number, "chance": _chance, "count": "{:,.0f}".format}
    templates.filters |= {"date": _date, "span": _span}
    template = templates.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(values, rows=shown, hidden=len(rows) - len(shown), scale=_scale(shown))


def _read(source: Agent | Store) -> Traffic:
    records: Any
    if isinstance(source, Store):
        store, records, traffic = source, source.since, Traffic(source, None)
    else:
        log = inspection.log_of(source)
        store, records = log.store, log.records
        traffic = Traffic(store, partial(inspection.rewards, source))
    for seq, id in store.ids("amendment"):
        [record] = records(seq - 1, 1)
        traffic.amended[id] = record.body["new"] | {"y": None, "context": None}
    for record in records(0):
        traffic.add(record)
    return traffic


def _place(control: Any, labels: list[Any]) -> int:
    if control is None or control in labels:
        return 0 if control is None else labels.index(control)
    if (place := match_labels([str(control)], labels)[0]) is None:
        raise DataError(f"The control {control!r:.80} is not one of {labels!r:.200}.")
    return place


def _believed(agent: Agent, traffic: Traffic, rows: list[Any], control: int) -> dict[str, Any]:
    """Adds the posterior to the rows, and gives the rest that needs the model."""
    found: dict[str, Any] = {"modelled": True, "contexts": bool(agent.problem.traced.contexts)}
    found["limited"] = bool(agent.policy.held_to())
    found["partial"] = traffic.seq > CHECKED_ENTRIES
    if inspection.improper(agent):
        return found | {"unchecked": "a prior is flat, and the data are too few to settle it."}
    try:
        if rows:
            table = beliefs(agent, traffic, [row["label"] for row in rows], control)
            for row, more in zip(rows, table.to_dict("records"), strict=True):
                row |= more
            found["base"] = table["mean"][control] if table["lower"][control] > 0 else None
        found["check"] = check_latest(agent, 0, 0.05, CHECKED_ENTRIES)
    except ModelError as error:
        found["unchecked"] = str(error)
    return found


def _timeline(traffic: Traffic) -> dict[str, Any]:
    starts, sums = traffic.periods()
    if not sums:
        return {}
    order, totals = sorted(sums, key=lambda x: -sums[x][:, MADE].sum()), np.sum([*sums.values()], 0)
    series: list[Any] = [
        (x, COLOURS[i], sums[x][:, MADE]) for i, x in enumerate(order[:_MOST_COLOURS])
    ]
    if rest := order[_MOST_COLOURS:]:
        series.append((OTHERS, _GREY, sum(sums[x][:, MADE] for x in rest)))
    fair = (totals[:, PAID] > 0.5) & (totals[:, PENDING] <= 5 * MOST_PENDING * totals[:, MADE])
    means = {int(i): totals[i, TOTAL] / totals[i, PAID] for i in np.flatnonzero(fair)}
    low, high = min([0, *means.values()]), max([0, *means.values()])
    return {
        "starts": starts.tolist(),
        "width": traffic.width,
        "series": series,
        "rewarded": totals[:, PAID].any(),
        "busiest": totals[:, MADE].max(),
        "means": means,
        "lowest": low,
        "highest": high if high > low else low + 1,
    }


def _scale(rows: list[dict[str, Any]]) -> Any:
    """From a reward to its place, in per cent, on an axis that all the intervals share."""
    ends = [x for row in rows for x in (row.get("lower"), row.get("upper")) if x is not None]
    low, high = min(ends, default=0), max(ends, default=1)
    return lambda x: round(
        float(np.nan_to_num(100 * (x - low) / (high - low or 1)).clip(0, 100)), 1
    )


def _number(value: float, sign: str = "", within: float = math.inf) -> str:
    """Three digits, or as many more as tell the ends of an interval of the width `within` apart."""
    if not math.isfinite(value):
        return "none"
    size = min(abs(value) / 10, within) if within > 0 else abs(value) / 10
    with suppress(ValueError):
        return f"{value:{sign},.{np.clip(1 - math.floor(math.log10(size)), 0, 8)}f}".replace(
            "-", "−"
        )
    return "0"


def _chance(share: float) -> str:
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"


def _date(time: float, width: float) -> str:
    form = "%Y-%m-%d" + " %H:%M" * (width < 86_400) + ":%S" * (width < 60)
    return datetime.fromtimestamp(time, UTC).strftime(form)


def _span(seconds: float) -> str:
    unit = next((name for name, length in _UNITS.items() if seconds >= length), "second")
    return f"{seconds / _UNITS[unit]:.3g} {unit}{'s' * (seconds != _UNITS[unit])}"
