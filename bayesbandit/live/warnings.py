"""An agent's warnings."""

import sys
import warnings
from pathlib import Path

from bayesbandit.core.errors import BanditWarning


class Warner:
    """Gives each warning once, at the line that called the agent."""

    def __init__(self) -> None:
        self._given: set[str] = set()

    def __call__(self, message: str, category: type[Warning] = BanditWarning) -> None:
        if message not in self._given:
            level, frame = 1, sys._getframe()
            while frame.f_back and Path(frame.f_code.co_filename).parent == Path(__file__).parent:
                level, frame = level + 1, frame.f_back
            warnings.warn(message, category, stacklevel=level)
            self._given.add(message)
