"""Which back end a `store=` argument names."""

from typing import Any

from bayesbandit.store.base import Record, Store
from bayesbandit.store.memory import MemoryStore
from bayesbandit.store.sqlite import SqliteStore, is_database


def open_store(where: Any, timeout: float = 30, first: Record | None = None) -> Store:
    """`first` is the record that a missing store is created with. Without it, it only reads."""
    if where is None and first is not None:
        return MemoryStore([first])
    return SqliteStore(where, timeout, first)


def is_store(where: Any) -> bool:
    """Whether this names a store, and not a table."""
    return is_database(where)
