"""What a cell or an argument spells, and which of a user's own labels that is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from decimal import Decimal
from typing import Any

_INVISIBLE = dict.fromkeys(map(ord, "\0\xad\u200b\u200e\u200f\u2060\ufeff"))
TRUTH = {x: str(i) for i, word in enumerate(["false f no n", "true t yes y"]) for x in word.split()}
UNIT = r"(?:[a-z]{0,2}[$¢-¥₠-₿฿￥]|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|kr\.?|zł|kč|%)"
SPACE = "[ \xa0\u2009\u202f]"
OTHER = {".": ",", ",": "."}


def _number(mark: str) -> str:
    """A number with this decimal mark. Digits group in threes, or in twos as in India."""
    groups = (f"[{OTHER[mark]}]", "['\u2019]", SPACE)
    whole = "|".join(rf"[1-9]\d{{0,2}}(?:{x}\d{{2,3}})*{x}\d{{3}}" for x in groups)
    digits = rf"(?:\d+|{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"[+-]?(?:(?:{digits})(?:e[+-]?\d{{1,4}})?|inf|infinity)".replace(r"\d", "[0-9]")


NUMBER = {mark: _number(mark) for mark in ".,"}


def match_labels(distinct: Iterable[Any], labels: Iterable[Any]) -> list[int | None]:
    """The place of each value among `labels`; None if there is none, or more than one.

    An equal label wins. Otherwise text matches text in another case or spacing, or the number or
    other object that it spells. Two texts are never compared as numbers, so "007" is not "7".

    >>> match_labels([1.0, 0, 7, "dark  RED"], ["0", "1", "Dark red"])
    [1, 0, None, 2]
    >>> match_labels(["1.0", "$1,200"], [1200, 1])
    [1, 0]
    """
    labels = list(labels)
    equal = defaultdict(set)
    for place, label in enumerate(labels):
        equal[label].add(place)

    spelled: dict[Hashable, set[int]] = defaultdict(set)
    matches = []
    for value in distinct:
        try:
            places = equal.get(value)
        except TypeError:  # Unhashable, so equal to no label.
            places = None
        if places is None:
            for place, label in enumerate(() if spelled else labels):
                for key in _keys(label, isinstance(label, str)):
                    spelled[key].add(place)
            keys = _keys(value, not isinstance(value, str))
            found = [(key[0], spelled[key]) for key in keys if key in spelled]
            places = {place for rank, some in found if rank == found[0][0] for place in some}
        matches.append(next(iter(places)) if len(places) == 1 else None)
    return matches


def tidy(text: str) -> str:
    """Text without the differences that nobody can see, in spaces and in how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def plain(text: str) -> str:
    """Text without its case, its spaces, the width of its letters and a final full stop."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold().replace(" ", "").removesuffix(".")


def as_number(numeral: str, mark: str) -> Decimal:
    """The value under this decimal mark. Decimal keeps long ids exact."""
    return Decimal(re.sub(rf"[^\w{mark}+-]", "", numeral).replace(",", "."))


def _meanings(value: Any) -> set[Hashable]:
    """The numbers that a value may spell, or else its text."""
    text = tidy(str(value)).lower()
    bare = re.sub(rf"^{UNIT} ?| ?{UNIT}$", "", text.replace("−", "-"))
    # A number's own point is a decimal point.
    marks = [x for x in (".," if isinstance(value, str) else ".") if re.fullmatch(NUMBER[x], bare)]
    return {as_number(bare, mark) for mark in marks} or {TRUTH.get(text, text)}


def _keys(value: Any, side: bool) -> Iterator[tuple[Any, ...]]:
    """What a value may share with a label, by rank. `side` says whether the label is text."""
    if isinstance(value, str):
        yield 0, tidy(value)
        yield 1, plain(value)
    for meaning in _meanings(value):
        yield 2, side, meaning
