"""What every layer needs: errors, checks of arguments, precision and the cache of compiled code."""

import os

IMPORTED_IN = os.getpid()
"""In any other process, this one is a fork's parent."""
