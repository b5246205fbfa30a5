"""Free text as hashed words."""

import re
import unicodedata
import zlib
from typing import Any

from bayesbandit.data.features.columns import is_gap

_WORD = re.compile(r"\w+")


def hashed(column: str, text: Any, bits: int) -> set[int]:
    """The places of a cell's words, whatever their case. They differ from column to column."""
    if is_gap(text):
        return set()
    words = _WORD.findall(unicodedata.normalize("NFKC", str(text)).casefold())
    start = zlib.crc32(f"{column}\0".encode())
    # A checksum is linear in its input, and the multiplication spreads like words apart.
    return {zlib.crc32(word.encode(), start) * 0x9E3779B1 % 2**32 >> (32 - bits) for word in words}
