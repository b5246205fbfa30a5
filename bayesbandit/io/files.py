"""Opening files, with each failure as a one-line `DataError`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesbandit.errors import DataError

FilePath = str | os.PathLike[str]
# Makes the error for a column's cell from its row, counted from 0, and the cause.
Fault = Callable[[int, str], DataError]


@contextmanager
def opening(path: FilePath) -> Iterator[Path]:
    """Report what the operating system refuses while `path` is being read."""
    try:
        yield Path(path)
    except FileNotFoundError:
        raise DataError(f"{path}: no such file.") from None
    except OSError as error:
        cause = "this is a directory, not a file" if os.path.isdir(path) else error.strerror
        raise DataError(f"{path}: {cause or one_line(error)}.") from None


def read_text(path: FilePath) -> str:
    """The file's text, with every line ending turned into a line feed."""
    try:
        with opening(path) as file:
            return file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        row = len(error.object[: error.start + 1].splitlines())
        raise DataError(
            f"{path}, row {row}: this is not UTF-8 text. Save the file as text in UTF-8."
        ) from None


def one_line(error: Exception) -> str:
    """Another library's message, fit to be quoted in ours."""
    return " ".join(str(error).split()).rstrip(".")


def quoted(value: object) -> str:
    """A user's value for a message: on one line, and cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
