"""What another policy would have earned, estimated from logged decisions."""

from bayesbandit.analysis.offline.estimates import evaluate
from bayesbandit.analysis.offline.replaying import replay
from bayesbandit.analysis.offline.stores import decisions, items

__all__ = ["decisions", "evaluate", "items", "replay"]
