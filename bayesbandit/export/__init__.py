"""An agent's posterior and log, for ArviZ."""

from bayesbandit.export.groups import to_arviz

__all__ = ["to_arviz"]
