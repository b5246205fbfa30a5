"""A connection to PostgreSQL that comes back when it is lost, and never shows its password."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict

from bayesbandit.core.errors import StoreError

_SETTINGS = """
    SELECT set_config('lock_timeout', %(wait)s, false),
        set_config('idle_in_transaction_session_timeout', %(idle)s, false),
        set_config('default_transaction_isolation', 'read committed', false),
        CASE current_setting('synchronous_commit') WHEN 'off'
            THEN set_config('synchronous_commit', 'on', false) END"""
_PATIENCE = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5}
_PATIENCE |= {"keepalives_count": 3, "tcp_user_timeout": 25_000}
"""So that a server which has vanished is noticed within half a minute."""


class Lost(StoreError):
    """The connection broke, so the last statement may or may not have run."""


class Connection:
    """`address` is a URL without its scheme. `greet` is called on each new connection."""

    def __init__(self, address: str, timeout: float, greet: Callable[[], None]) -> None:
        try:
            options = conninfo_to_dict(f"postgresql://{address}")
        except (psycopg.Error, ValueError):  # Its message would quote the URL.
            options = None
        # A raw @ or / in a password would put part of it in the host's or the database's name.
        stray = not re.fullmatch(r"([^@/]*@)?[^@]*", address)
        if options is None or stray or not re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            raise StoreError(
                "The store's URL is not like postgresql://user:password@host:5432/database, or has "
                "an unknown option after ?. In a password, write @ as %40, / as %2F and % as %25."
            )
        self._options: Any = _PATIENCE | options | {"client_encoding": "utf8"}
        port = f":{options['port']}" if "port" in options else ""
        self.name = f"postgresql://{options.get('host', '')}{port}/{options.get('dbname', '')}"
        self.lock, self._pid, self._timeout = threading.RLock(), os.getpid(), timeout
        self._greet, self._closed, self.in_transaction = greet, False, False
        self._cursor: Any = None

    def query(self, sql: str, values: Any = None) -> list[Any]:
        """A statement that is safe to repeat. Outside a transaction it outlasts one break."""
        with self.lock:
            try:
                return self.once(sql, values)
            except Lost:
                if self.in_transaction:
                    raise
            return self.once(sql, values)

    def once(self, sql: str, values: Any = None) -> list[Any]:
        """The rows of a statement that is sent once."""
        if self._pid != os.getpid():
            raise StoreError(f"{self.name} was opened before a fork. Open it in each process.")
        with self.lock:
            if self._cursor is None:
                self._connect()
            try:
                cursor = self._cursor.execute(sql, values)
                return cursor.fetchall() if cursor.rownumber is not None else []
            except errors.LockNotAvailable:
                raise StoreError(
                    f"{self.name} is locked by another writer. Try again, or raise timeout=. "
                    "Nothing was changed."
                ) from None
            except psycopg.Error as error:
                cause = str(error).partition("\n")[0]
                if not self._cursor.connection.closed:
                    raise StoreError(f"{self.name}: {cause}. Nothing was changed.") from None
                self.drop()
                raise Lost(f"The connection to {self.name} was lost: {cause}") from None
            except BaseException:  # After Ctrl-C, the connection's state is not known.
                self.drop()
                raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The caller commits, as its last statement. Otherwise all is rolled back."""
        with self.lock:
            self.query("BEGIN")
            try:
                self.in_transaction = True
                yield
            except BaseException:
                self.drop()
                raise
            finally:
                self.in_transaction = False

    def drop(self) -> None:
        """End this connection, and with it any transaction. The next statement makes another."""
        cursor, self._cursor = self._cursor, None
        if cursor is not None and self._pid == os.getpid():
            cursor.connection.close()

    def close(self) -> None:
        """For good."""
        with self.lock:
            self._closed = True
            self.drop()

    def _connect(self) -> None:
        if self._closed or self.in_transaction:
            raise StoreError(f"{self.name} is closed.")
        try:
            self._cursor = psycopg.connect(autocommit=True, **self._options).cursor()
        except psycopg.Error as error:
            cause = " ".join(str(error).partition("\n")[0].split())
            raise StoreError(f"{self.name} cannot be reached: {cause}") from None
        try:
            wait = max(1, int(1000 * self._timeout))
            self.once(_SETTINGS, {"wait": str(wait), "idle": str(max(wait, 30_000))})
            self._greet()
        except BaseException:
            self.drop()
            raise
