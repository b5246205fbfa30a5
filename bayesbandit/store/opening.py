"""Which back end a `store=` argument names."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

from bayesbandit.core.errors import StoreError
from bayesbandit.store.base import Record, Store
from bayesbandit.store.memory import MemoryStore
from bayesbandit.store.sqlite import SqliteStore, is_database

_NO_PATH = re.compile(r"\s*\w[\w+.:-]+:/|.*\bpassword\s*=", re.IGNORECASE | re.DOTALL)
_POSTGRES = re.compile(r"\s*postgres(ql)?(\+\w+)?://(.*?)\s*", re.IGNORECASE)


def open_store(
    where: Any,
    timeout: float = 30,
    first: Record | None = None,
    name: str | None = None,
    rest: Iterable[Record] = (),
) -> Store:
    """A missing store is created with `first` and the `rest`. Without `first`, it only reads."""
    start = None if first is None else chain([first], rest)
    if is_url(where):
        if not (found := _POSTGRES.fullmatch(os.fspath(where))):  # It may hold a password.
            raise StoreError("A store's URL is text like postgresql://user@host:5432/database.")
        try:
            from bayesbandit.store.postgres import PostgresStore
        except ImportError as error:
            raise StoreError(f"PostgreSQL needs the extra `postgres` ({error}).") from None
        return PostgresStore(found[3], "default" if name is None else name, timeout, start)
    if name is not None:
        raise StoreError("A name is for a store in PostgreSQL. A file holds one experiment.")
    if where is None and start is not None:
        return MemoryStore(start)
    return SqliteStore(where, timeout, start)


def is_url(where: Any) -> bool:
    """Whether this is meant for a server, and so must never be shown or taken for a path."""
    return isinstance(where, str | os.PathLike) and bool(_NO_PATH.match(os.fspath(where)))


def is_store(where: Any) -> bool:
    """Whether this names a store, and not a table."""
    return is_url(where) or is_database(where)


def copy_store(source: Store, where: Any, name: str | None) -> int:
    """Copy a log in one transaction, or bring an earlier copy up to date. Gives its length."""
    records = iter(source.since(0))
    with open_store(where, first=next(records), name=name, rest=records) as copy:
        if (length := copy.length()) > source.length() or any(
            ours != theirs for ours, theirs in zip(source.since(0), copy.since(0), strict=False)
        ):
            raise StoreError(f"{copy.name} holds entries that {source.name} does not.")
        with copy.writing():
            if copy.length() != length:
                raise StoreError(f"{copy.name} is in use. Stop its writers first.")
            copy.append(source.since(length))
        return copy.length()
