"""Small tables for notebooks. All text is escaped."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any


def card(title: str, rows: Iterable[Sequence[Any]] = (), notes: Iterable[str] = ()) -> str:
    """A title, rows that each begin with their name, and notes."""

    def cell(tag: str, value: Any) -> str:
        # A dollar sign in a span of its own cannot open a formula.
        text = escape(str(value)).replace("$", "<span>$</span>").replace("\n", "<br>")
        return f'<{tag} style="text-align: left; vertical-align: top">{text}</{tag}>'

    lines = (cell("th", name) + "".join(cell("td", x) for x in rest) for name, *rest in rows)
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    paragraphs = "".join(cell("p", note) for note in notes)
    return f"<div>{cell('h4', title)}<table>{table}</table>{paragraphs}</div>"
