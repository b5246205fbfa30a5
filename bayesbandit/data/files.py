"""Opening files, with each failure as a one-line `DataError`."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesbandit.core.errors import DataError

FilePath = str | os.PathLike[str]
# Makes the error for a column's cell from its row, counted from 0, and the cause.
Fault = Callable[[int, str], DataError]

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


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
    from charset_normalizer import from_bytes

    with opening(path) as file:
        # A sample of one byte leaves the choice to what decodes. Judged as prose, a short table
        # in UTF-8 can lose to its own misreading in cp1252.
        match = from_bytes(file.read_bytes(), steps=1, chunk_size=1, cp_isolation=_ENCODINGS).best()
    text = "\0" if match is None else str(match)
    if "\0" in text[:20]:
        raise DataError(f"{path}: this is not text in UTF-8, UTF-16 or Windows-1252. Save it so.")
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    return text.replace("\0", "") if "\0" in text else text


def one_line(error: Exception) -> str:
    """Another library's message, fit to be quoted in ours."""
    return " ".join(str(error).split()).rstrip(".")


def quoted(value: object) -> str:
    """A user's value for a message: on one line, and cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
