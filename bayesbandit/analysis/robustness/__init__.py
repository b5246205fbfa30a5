"""What a wrong model costs. `bb.robustness` is the function, with the others as attributes."""

from bayesbandit.analysis.robustness.crossing import robustness, sweep
from bayesbandit.analysis.robustness.hostile import worst_case
from bayesbandit.analysis.robustness.summaries import summary

vars(robustness).update(summary=summary, sweep=sweep, worst_case=worst_case)

__all__ = ["robustness", "summary", "sweep", "worst_case"]
