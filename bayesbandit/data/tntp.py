"""The TNTP format of Transportation Networks for Research: links, nodes and flows."""

import re
import warnings
from collections import Counter

import numpy as np
import pandas as pd

from bayesbandit.core.errors import BanditWarning, DataError
from bayesbandit.data.files import FilePath, read_text
from bayesbandit.data.headers import fold
from bayesbandit.data.links import Links, link_times
from bayesbandit.data.tables import InputTable

_NUMERIC = re.compile(r"(?<!\S)[-+\d.,]+(?!\S)")


def is_tntp(path: FilePath) -> bool:
    """Whether the name ends in `.tntp`, or in the `.tntp.txt` that browsers make of it."""
    return str(path).lower().endswith((".tntp", ".tntp.txt"))


class File:
    """A file's metadata, the words of the lines above its data, and its rows by line."""

    def __init__(self, path: FilePath) -> None:
        self.name, self.metadata, self.headings, texts = str(path), {}, [], dict[int, str]()
        for line, whole in enumerate(read_text(path).split("\n"), start=1):
            text = whole.split("~")[0].split("#")[0].replace(";", " ").replace(":", " ").strip()
            if "<" in whole and (match := re.match(r"\s*<([^>]*)>([^~;]*)", whole)):
                self.metadata[fold(match[1])] = line, match[2].strip()
            # A first row with a slip is still mostly numbers, as a title or header is not.
            elif not texts and 2 * len(_NUMERIC.findall(text)) <= len(text.split()):
                self.headings.append(re.findall(r"[^\s~#;:]+", whole.lower()))
            elif text:
                texts[line] = text

        # An empty cell between tabs must not let the later values slide into its place.
        self.rows = {line: text.split() for line, text in texts.items()}
        tabbed = {line: text.split("\t") for line, text in texts.items()}
        widths, by_tabs = (Counter(map(len, rows.values())) for rows in (self.rows, tabbed))
        gaps = len(widths) > 1 or any(len(words) in by_tabs for words in self.headings)
        if gaps and len(by_tabs) == 1 and min(by_tabs) > 2:
            widths = by_tabs
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        self.rows |= {line: row for line, row in tabbed.items() if len(row) == self.width}

    def table(self, *fields: str) -> InputTable:
        """The first values of each row, under these names."""
        for line, row in self.rows.items():
            if len(row) != (width := max(self.width, len(fields))):
                raise DataError(
                    f"{self.name}, row {line}: expected {width} values separated by spaces or "
                    f"tabs, starting with {', '.join(fields)}; found {len(row)}."
                )
        rows = [row[: len(fields)] for row in self.rows.values()]
        return InputTable(self.name, pd.DataFrame(rows, [*self.rows], [*fields], dtype=str), fields)

    def setting(self, key: str, default: int) -> int:
        """The whole number that the metadata gives for `key`."""
        line, text = self.metadata.get(fold(key), (0, str(default)))
        if not re.fullmatch(r"[+-]?[0-9]{1,15}(\.0*)?", text):
            raise DataError(f"{self.name}, row {line}: <{key}> {text!r} is not a whole number.")
        return int(float(text))

    def links(self) -> Links:
        """A `_net` file's links with their free-flow times."""
        width = max(self.width, 5)
        for row in self.rows.values():
            # Between spaces a missing time leaves no gap, but a link with no capacity needs none.
            if 3 <= len(row) < width and re.fullmatch(r" *0[.,]?0* *", row[2]):
                row[3:] = [""] * (width - 3)
        table = self.table("from", "to", "capacity", "length", "time")
        if 0 <= (declared := self.setting("NUMBER OF LINKS", len(table))) != len(table):
            facts = f"{self.name}: <NUMBER OF LINKS> is {declared} but the file has {len(table)}"
            if declared > len(table):
                raise DataError(f"{facts}, so it may be cut short. If not, correct that line.")
            warnings.warn(f"{facts}. All were read.", BanditWarning, stacklevel=3)
        return _links(table, link_times(table))

    def costs(self) -> Links:
        """A `_flow` file's links with their congested costs."""
        named = [row for row in self.headings if len(row) == self.width and "cost" in row[2:]]
        if not named and self.width > 4:
            raise DataError(f"{self.name}: rows have {self.width} values, and none is named Cost.")
        between = named[-1][2 : named[-1].index("cost", 2)] if named else ["volume"]
        table = self.table("from", "to", *between, "cost")
        return _links(table, table.numbers("cost", allow_blank=True))


def _links(table: InputTable, values: np.ndarray) -> Links:
    sides = {side: table.numbers(side, count=True) for side in ("from", "to")}
    for side, nodes in sides.items():
        if (wrong := (nodes != np.rint(nodes)) | (abs(nodes) >= 2**53)).any():
            raise table.fault(side)(int(wrong.argmax()), "is not a whole number below 2**53")
    ends = zip(*(nodes.astype(int).tolist() for nodes in sides.values()), strict=True)
    return Links([*ends], values.tolist(), table.where)
