"""Items that arrive with each request, such as today's articles."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.actions.base import ActionSpace
from bayesbandit.actions.choices import Choice, Request, leaders, random_true
from bayesbandit.actions.encodings import Encoding, Feature
from bayesbandit.core.errors import DataError, ModelError
from bayesbandit.core.lazy import pd
from bayesbandit.data.features.encoder import Features
from bayesbandit.data.tables import InputTable

MOST_ITEMS = 1000
_ROOMS = (32, 1024)
"""Requests are padded to one of these sizes, so that a new count needs no compilation."""


class Item(NamedTuple):
    """An action as an event keeps it."""

    id: Hashable
    cells: tuple[tuple[str, Any], ...]


class Offer(NamedTuple):
    """The items of one request."""

    ids: tuple[Hashable, ...]
    rows: list[tuple[Any, ...]]
    columns: tuple[str, ...]
    encoded: np.ndarray
    """Padded with copies of the first item, whose position is -1."""

    def item(self, place: int) -> Item:
        """One of them."""
        return Item(self.ids[place], tuple(zip(self.columns, self.rows[place], strict=True)))


class Candidates(ActionSpace):
    """1 to 1,000 items a request: `agent.select(context, available=items)`.

    `items` is a DataFrame that is indexed by id, and the action is an id. The model gets the item's
    encoded features, so a new item needs no rebuild. `item_features` are `Features`, or example
    rows to learn them from. A simulation offers the first 1,000 examples in every round.
    """

    def __init__(self, item_features: "Features | pd.DataFrame") -> None:
        given = isinstance(item_features, Features)
        self.features: Features = item_features if given else Features(item_features)
        if self.features.text:
            raise ModelError("Items cannot have text= columns. Give their topics as categories.")
        self._examples = _numbered(self.features.examples[:MOST_ITEMS])
        self.size = len(self._examples)

    def __repr__(self) -> str:
        return f"Candidates({self.features!r})"

    @cached_property
    def encoding(self) -> "Items":
        return Items(self)

    @property
    def fingerprint(self) -> str:
        return self.features.fingerprint

    def contents(self) -> Any:
        return [self.features.fingerprint, self._examples]

    def maximise(self, key: jax.Array, objective: jax.Array, request: Request) -> Choice:
        scores = request.restrict(objective)
        action = jnp.asarray(self.encoding.each(request.items))[random_true(key, leaders(scores))]
        return Choice(action, failed=~(scores.max() > -jnp.inf))

    def best(self, key: jax.Array, scores: jax.Array, warm: Any = ()) -> Choice:
        return self.maximise(key, scores, Request())

    def random(self, key: jax.Array) -> jax.Array:
        return self.best(key, jnp.zeros(self.size)).action

    def examples(self) -> np.ndarray:
        return self._examples[np.unique(np.linspace(0, self.size - 1, 8).astype(int))]

    def candidates(self) -> np.ndarray:
        """The example items."""
        return self._examples

    def encode(self, action: Any) -> np.ndarray:
        """An item's position among those on offer, here 0, and then its features."""
        cells = dict.fromkeys(self.features.needed) | dict(self.encoding.canonical(action).cells)
        return np.append(0, self.features.encode(cells))

    def decode(self, action: np.ndarray) -> int:
        """The item's position."""
        return int(action[0])


class Items(Encoding):
    """An item's position among those on offer, and then its features, which the model gets."""

    one_score = brings_items = True
    entry, shape_advice = "item", "reduce it to one number, as in item @ weights"

    def for_model(self, action: jax.Array) -> jax.Array:
        return action[1:]

    def each(self, items: Any = None) -> Any:
        return self.space.candidates() if items is None else items

    def position(self, action: Any) -> Any:
        return action[..., 0].astype(int)

    def total(self, scores: jax.Array, action: jax.Array) -> jax.Array:
        return scores[self.position(action)]

    def random(self, key: jax.Array, request: Request) -> Choice:
        return self.space.maximise(key, jnp.zeros(len(self.each(request.items))), request)

    def playable(self, action: jax.Array, available: jax.Array | None) -> jax.Array:
        return jnp.isfinite(action).all() & (action[0] >= 0)

    def listing(self, most: int) -> None:
        return None

    def alone(self, entry: jax.Array, like: np.ndarray) -> jax.Array:
        return jnp.asarray(self.each())[entry]

    def mask(self, available: Any, retired: Iterable[Hashable] = ()) -> Any:
        if not isinstance(available, pd.DataFrame):
            raise DataError(
                "Give the items on offer as available=, a DataFrame indexed by their ids."
            )
        if not 0 < (count := len(available)) <= MOST_ITEMS:
            raise DataError(f"A request has 1 to {MOST_ITEMS:,} items, not {count:,}.")
        if not available.index.is_unique:
            twice = available.index[available.index.duplicated()].tolist()[0]
            raise DataError(f"Two of the items have the id {twice!r}.")
        features, ids = self.space.features, tuple(map(_checked_id, available.index.tolist()))
        x, raw = features.read(
            InputTable("The items", available, features.needed, features.columns)
        )
        padding = np.tile(np.append(-1, x[0]), (next(n for n in _ROOMS if n >= count) - count, 1))
        rows = [*zip(*raw.values(), strict=True)]
        return Offer(ids, rows, tuple(raw), np.vstack([_numbered(x), padding]))

    def indices(self, labels: Iterable[Any]) -> list[int]:
        raise DataError("Items are not retired. Leave them out of available=.")

    def example_masks(self) -> list[Offer]:
        first = self.space.candidates()[:1]
        return [Offer((0,), [()], (), first.repeat(room, 0)) for room in _ROOMS]

    def pack(self, mask: Offer) -> bytes:
        return mask.encoded.tobytes()

    def unpack(self, words: jax.Array) -> Request:
        items = jax.lax.bitcast_convert_type(
            words.reshape(-1, self.space.features.size + 1, 2), float
        )
        return Request(items[:, 0] >= 0, items=items)

    def offered(self, mask: Offer) -> tuple[Sequence[Hashable], np.ndarray]:
        return mask.ids, np.ones(len(mask.ids), bool)

    def chosen(self, encoded: np.ndarray, mask: Offer) -> Item:
        return mask.item(int(encoded[0]))

    def accepted(self, action: Any) -> Item:
        if isinstance(action, pd.Series):
            action = action.to_frame().T
        if not isinstance(action, pd.DataFrame) or len(action) != 1:
            raise DataError("Give the item with its features, as its row: items.loc[id].")
        return self.mask(action).item(0)

    def canonical(self, action: Any) -> Item:
        if isinstance(action, tuple) and len(action) == 2 and isinstance(action[1], tuple):
            return Item(*action)
        return self.accepted(action)

    def shown(self, action: Item) -> Hashable:
        return action.id

    def features(self, encoded: np.ndarray) -> list[Feature]:
        pairs = zip(self.space.features.names, encoded.T[1:], strict=True)
        return [Feature(f"the item's {name}", x) for name, x in pairs]

    def columns(self) -> list[str]:
        return self.space.features.needed

    def read(self, table: InputTable, columns: Any) -> tuple[np.ndarray, list[Any]]:
        (codes, ids), raw = table.labels(columns), self.space.features.read(table)[1]
        rows, places = zip(codes.tolist(), *raw.values(), strict=True), dict[Any, int]()
        found = np.array([places.setdefault(row, len(places)) for row in rows], int)
        return found, [
            Item(_checked_id(ids[x[0]]), tuple(zip(raw, x[1:], strict=True))) for x in places
        ]


def _numbered(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.arange(len(x)), x])


def _checked_id(id: Any) -> Hashable:
    if not isinstance(id, str | int):
        raise DataError(f"An item's id must be text or a whole number, not {id!r}.")
    return id
